// The order that strips run in. tests/driver/ram_test.cpp checks what they compute and save.
#include "plait/passes/strips.h"

#include "passes/support.h"

namespace plait {
namespace {

GroupedProgram groups_of(const std::string& text) {
  const Graph graph = parse_graph("input x: float32[6, 4]\n" + text + "\noutput y");
  return form_groups(graph, place_tensors(graph, {}, true));
}

// Each group's tensor and first row.
std::string order_of(const std::string& text, const Strips& strips) {
  std::string order;
  for (const Group& group : interleave_strips(groups_of(text), strips).groups) {
    order += fmt::format("{}{} ", group.tensor, group.nests[0].target.offset.constant() / 4);
  }
  return order;
}

constexpr const char* kWindow = R"(
    b[i: 6, j: 4] = -x[i, j]
    y[i: 6, j: 4] = sum(r: 3, if i + r >= 1 and i + r < 7 then b[i + r - 1, j] else 0.0))";

TEST(InterleaveStrips, RunsEachStripJustBeforeItIsNeeded) {
  EXPECT_EQ(order_of(kWindow, {{0, 1}, 3}), "b0 b2 y0 b4 y2 y4 ");
}

TEST(InterleaveStrips, LeavesOtherGroupsWhole) {
  EXPECT_EQ(order_of(kWindow, {{1}, 2}), "b0 y0 y3 ");
  EXPECT_EQ(order_of(kWindow, {}), "b0 y0 ");
}

TEST(InterleaveStrips, WaitsForRowsThatAreReadOutOfOrder) {
  EXPECT_EQ(order_of("b[i: 6, j: 4] = -x[i, j]  y[i: 6, j: 4] = -b[5 - i, j]", {{0, 1}, 3}),
            "b0 b2 b4 y0 y2 y4 ");
}

TEST(InterleaveStrips, KeepsBranchesInStep) {
  EXPECT_EQ(order_of(R"(a[i: 6, j: 4] = -x[i, j]
                        b[i: 6, j: 4] = abs(x[i, j])
                        y[i: 6, j: 4] = a[i, j] * b[i, j])",
                     {{0, 1}, 2}),
            "a0 b0 a3 b3 y0 ");
}

TEST(CountRows, IsOneWhereCuttingCannotHelp) {
  const auto rows = [](const std::string& text) { return count_rows(groups_of(text).groups[0]); };
  EXPECT_EQ(rows("y[i: 6, j: 4] = -x[i, j]"), 6);
  EXPECT_EQ(rows("y[i: 5] = sum(k: 6, x[k, 0]) * float32(index(i))"), 1);
}

}  // namespace
}  // namespace plait
