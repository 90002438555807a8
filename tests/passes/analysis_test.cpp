#include <set>

#include "analysis/decompose.h"
#include "analysis/subexpressions.h"
#include "passes/support.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/footprint.h"

namespace plait {
namespace {

using testing::ElementsAre;

// The box of x that y reads for `rows` rows from row `rows * t`, as "first:extent" for each axis.
std::vector<std::string> footprint_of(const std::string& body, int64_t rows = 2) {
  const Graph graph = parse_graph(
      "input x: float32[20, 9]  input n: int64[8]  y[i: 8, j: 3] = " + body + " output y");
  const Tensor& y = graph.outputs[0].tensor;
  const Var t("t", 8 / rows);
  const Expr tile = substitute(y->body, {{y->axes[0], Index(t) * rows + Var("row", rows)}});
  std::vector<std::string> spans;
  for (const Span& span : footprint(reads_of(tile, graph.inputs[0]), {&t, 1})) {
    spans.push_back(fmt::format("{}:{}", to_string(span.min), span.extent));
  }
  return spans;
}

TEST(Footprint, FollowsWindowsStridesAndFlips) {
  EXPECT_THAT(footprint_of("x[i, j]"), ElementsAre("2*t:2", "0:3"));
  EXPECT_THAT(footprint_of("sum(k: 3, x[2*i + k, j + 4])"), ElementsAre("4*t:5", "4:3"));
  EXPECT_THAT(footprint_of("x[j, 7 - i]"), ElementsAre("0:3", "-2*t + 6:2"));
  EXPECT_THAT(footprint_of("x[i / 2, 0]", 4), ElementsAre("2*t:2", "0:1"));
}

TEST(Footprint, CoversEveryRead) {
  EXPECT_THAT(footprint_of("x[i + 5, j] + x[i + 1, 2*j]"), ElementsAre("2*t + 1:6", "0:5"));
  EXPECT_THAT(footprint_of("x[i, j] + x[7 - i, j]"), ElementsAre("0:20", "0:3"));
  EXPECT_THAT(footprint_of("x[checked(n[i], 20), j]"), ElementsAre("0:20", "0:3"));
}

TEST(Footprint, ReachesIntoPadding) {
  EXPECT_THAT(footprint_of("if i >= 1 then x[i - 1, j] else 0.0"), ElementsAre("2*t - 1:2", "0:3"));
}

std::vector<std::string> pieces_of(const std::string& tensor, size_t limit = 32) {
  const Tensor y = parse_graph("input x: float32[99]  " + tensor + " output y").outputs[0].tensor;
  std::vector<std::string> pieces;
  for (const Piece& piece : decompose(y->axes, {y->body}, limit)) {
    pieces.push_back(to_string(extents_of(piece.vars)) + ' ' + to_string(piece.exprs[0]));
  }
  return pieces;
}

TEST(Decompose, RemovesConditionsDivisionsAndClamps) {
  EXPECT_THAT(pieces_of("y[c: 7] = if c % 2 == 0 then x[c / 2] else x[c / 2 + 10]"),
              ElementsAre("(4,) x[c]", "(3,) x[c + 10]"));
  EXPECT_THAT(pieces_of("y[c: 15] = x[(c + 3) % 5]"),
              ElementsAre("(2,) x[c + 3]", "(2, 5) x[c]", "(3,) x[c]"));
  EXPECT_THAT(pieces_of("y[c: 8] = x[max(c - 2, 0)]"), ElementsAre("(3,) x[0]", "(5,) x[c + 1]"));
}

TEST(Decompose, KeepsWhatIsOverTheLimitOrOnTwoVariables) {
  EXPECT_THAT(pieces_of("y[c: 8] = x[max(c - 2, 0)]", 1), testing::SizeIs(1));
  EXPECT_THAT(pieces_of("y[i: 4, j: 4] = if i < j then x[i] else x[j]"), testing::SizeIs(1));
}

// Calls `visit` with each assignment of values to `vars`.
void for_each_point(const std::vector<Var>& vars,
                    const std::function<void(const Substitution&)>& visit) {
  const Shape shape = extents_of(vars);
  for (int64_t i = 0; i < element_count(shape); ++i) visit(pair_up(vars, unflatten(i, shape)));
}

TEST(Decompose, CoversRandomDomainsExactlyOnce) {
  for (unsigned seed = 1; seed <= 120; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&](int64_t low, int64_t high) {
      return low + static_cast<int64_t>(random() % (high - low + 1));
    };
    const std::vector<Var> domain = make_axes({draw(1, 19), draw(1, 4)});
    const auto index = [&] {
      Index result = Index(domain[draw(0, 3) / 3]) * draw(-3, 3);
      for (int64_t level = draw(0, 2); level > 0; --level) {
        result = result + draw(-9, 9);
        const int64_t bound = draw(2, 7);
        const std::vector<Index> choices{floor_div(result, bound), floor_mod(result, bound),
                                         min(result, bound), max(result, -bound)};
        result = choices[draw(0, 3)];
      }
      return result + draw(-4, 4);
    };
    const std::vector<Index> indices{index(), index(), index(), index()};
    const Expr expr =
        if_then_else({indices[0], indices[1]}, index_value(indices[2]), index_value(indices[3]));
    const size_t limit = draw(1, 24);
    SCOPED_TRACE(to_string(extents_of(domain)) + ' ' + to_string(expr));

    const std::vector<Piece> pieces = decompose(domain, {expr}, limit);
    EXPECT_LE(pieces.size(), limit);
    std::multiset<std::pair<int64_t, int64_t>> covered;
    for (const Piece& piece : pieces) {
      for_each_point(piece.vars, [&](const Substitution& values) {
        const std::vector<Index> point{substitute(piece.point[0], values),
                                       substitute(piece.point[1], values)};
        covered.emplace(point[0].constant(), point[1].constant());
        EXPECT_TRUE(substitute(piece.exprs[0], values) == substitute(expr, pair_up(domain, point)));
      });
    }
    std::multiset<std::pair<int64_t, int64_t>> all;
    for_each_point(domain, [&](const Substitution& values) {
      all.emplace(values[0].second.constant(), values[1].second.constant());
    });
    EXPECT_EQ(covered, all);
  }
}

}  // namespace
}  // namespace plait
