// The planner, its verifier, and the copies that a finished program makes.
#include "passes/support.h"
#include "plait/passes/copies.h"
#include "plait/passes/memory.h"

namespace plait {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kUnit = 64;  // The bytes of one operand of the kernel `step`.
constexpr ArenaOptions kApart{.overlap = false};

// Calls from the input x to the output y, with `rest` for the other buffers and the calls.
Program program_of(const std::string& rest, int64_t arena = 0) {
  return parse_program(fmt::format(R"(
      kernel step(a: input float32[16], b: input float32[16], y: output float32[16]) {{
        for i in 0..16 {{ y[i] = a[15 - i] - b[i] }} }}
      kernel halve(a: input float32[32], y: output float32[16]) {{
        for i in 0..16 {{ y[i] = a[31 - i] - a[i] }} }}
      arena {}
      buffer x: input float32[16]
      buffer y: output float32[16]
      {}
      output y: float32[16] = y)",
                                   arena, rest));
}

std::string buffers(const std::vector<std::tuple<std::string, int, int>>& list) {
  std::string text;
  for (const auto& [name, units, at] : list) {
    text += fmt::format("buffer {}: arena float32[{}] at {}\n", name, 16 * units, kUnit * at);
  }
  return text + "input x: float32[16] = x\n";
}

// The size in units, once the plan has given what separate buffers do.
int64_t planned_units(const Program& unplanned) {
  const Program program = plan_arena(unplanned, kApart);
  verify(program);
  verify_plan(program);
  const std::vector<Array> inputs{sample(DType::Float32, {16})};
  expect_equal(interpret(program, inputs),
               interpret(plan_arena(unplanned, {.reuse = false}), inputs));
  EXPECT_GE(program.arena_bytes, peak_live_bytes(program));
  return program.arena_bytes / kUnit;
}

constexpr const char* kChain = R"(
    call step(x, x, a) -> a
    call step(a, x, b) -> b
    call step(b, x, c) -> c
    call step(c, x, y) -> y)";

// The second half of `both` is written only after `t` and `u` have died.
constexpr const char* kLateHalf = R"(
    call step(x, x, t) -> t
    call step(t, x, both) -> first
    call step(both, x, both + 16) -> second
    call halve(both, y) -> y)";

TEST(PlanArena, ReusesWhatHasDied) {
  const Program chain = program_of(buffers({{"a", 1, 0}, {"b", 1, 0}, {"c", 1, 0}}) + kChain);
  EXPECT_EQ(planned_units(chain), 2);
  EXPECT_EQ(peak_live_bytes(chain), 2 * kUnit);
  EXPECT_EQ(plan_arena(chain, {.reuse = false}).arena_bytes, 3 * kUnit);
}

TEST(PlanArena, KeepsWhatALaterCallReads) {
  EXPECT_EQ(planned_units(program_of(buffers({{"a", 1, 0}, {"b", 1, 0}, {"c", 1, 0}}) + R"(
      call step(x, x, a) -> a
      call step(a, x, b) -> b
      call step(b, x, c) -> c
      call step(c, a, y) -> y)")),
            3);
}

TEST(PlanArena, LendsARegionUntilItIsWritten) {
  EXPECT_EQ(planned_units(program_of(buffers({{"t", 1, 0}, {"both", 2, 0}}) + kLateHalf)), 2);
}

TEST(PlanArena, NeedsNothingForNoCalls) {
  EXPECT_EQ(plan_arena({}, {}).arena_bytes, 0);
  EXPECT_EQ(peak_live_bytes({}), 0);
}

TEST(PlanArena, PlansRandomLifetimesSafely) {
  for (unsigned seed = 1; seed <= 25; ++seed) {
    std::minstd_rand random(seed);
    std::vector<std::tuple<std::string, int, int>> list;
    std::vector<std::string> unwritten;
    for (int i = 0; i < 8; ++i) {
      const int units = 1 + static_cast<int>(random() % 3);
      list.emplace_back(fmt::format("t{}", i), units, 0);
      for (int unit = 0; unit < units; ++unit)
        unwritten.push_back(fmt::format("t{} + {}", i, 16 * unit));
    }
    std::ranges::shuffle(unwritten, random);
    unwritten.emplace_back("y");
    std::vector<std::string> written{"x"};
    std::string calls;
    for (const std::string& target : unwritten) {
      calls += fmt::format("call step({}, {}, {}) -> t\n", written[random() % written.size()],
                           written.back(), target);
      written.push_back(target);
    }
    SCOPED_TRACE(calls);
    EXPECT_LT(planned_units(program_of(buffers(list) + calls)), std::ssize(unwritten));
  }
}

TEST(VerifyPlan, AcceptsReuseOfDeadBytes) {
  EXPECT_NO_THROW(verify_plan(
      program_of(buffers({{"a", 1, 0}, {"b", 1, 1}, {"c", 1, 0}}) + kChain, 2 * kUnit)));
  EXPECT_NO_THROW(
      verify_plan(program_of(buffers({{"t", 1, 1}, {"both", 2, 0}}) + kLateHalf, 2 * kUnit)));
}

TEST(VerifyPlan, RejectsAResultOverItsOperand) {
  EXPECT_REFUSED(
      verify_plan(program_of(buffers({{"a", 1, 0}, {"b", 1, 1}, {"c", 1, 1}}) + kChain, 2 * kUnit)),
      InternalError, "makes 'c'");
  EXPECT_REFUSED(
      verify_plan(program_of(buffers({{"t", 1, 0}, {"both", 2, 0}}) + kLateHalf, 2 * kUnit)),
      InternalError, "makes 'first'");
}

TEST(VerifyPlan, RejectsBytesOverwrittenBetweenTwoUses) {
  const Program program = program_of(buffers({{"a", 1, 0}, {"b", 1, 0}, {"c", 1, 1}}) + R"(
      call step(x, x, a) -> a
      call step(x, x, b) -> b
      call step(b, x, c) -> c
      call step(c, a, y) -> y)",
                                     2 * kUnit);
  EXPECT_REFUSED(verify_plan(program), InternalError, "bytes of 'a' that 'b' overlaps");
}

TEST(VerifyPlan, RejectsAnArenaThatIsTooSmall) {
  EXPECT_REFUSED(verify_plan(program_of(buffers({{"a", 1, 0}, {"b", 1, 1}, {"c", 1, 0}}) + kChain,
                                        (2 * kUnit) - 1)),
                 InternalError, "inside the arena");
}

// One call of `body`, from a buffer `from` to a buffer `to`, which a later call reads too.
std::vector<Copy> copies_in(const std::string& body, const std::string& from = "input",
                            const std::string& to = "output") {
  const auto declare = [](const char* name, const std::string& space) {
    const char* rest = space == "arena" ? "at 0" : "";
    return space == "constant" ? fmt::format("buffer {}: constant int16[1] = {{1}}", name)
                               : fmt::format("buffer {}: {} int16[64] {}", name, space, rest);
  };
  return find_copies(parse_program(fmt::format(R"(
      kernel f(a: input int16[64], n: input int64[8], b: output int16[64]) task t: 3 {{ {} }}
      kernel g(b: output int16[64]) {{ b[0] = -b[0] }}
      arena 128
      {}  {}  buffer n: input int64[8]
      call f(from, n, to) -> to
      call g(to) -> to)",
                                               body, declare("from", from), declare("to", to))));
}

auto is_copy(int64_t bytes, const std::string& reason = "") {
  return AllOf(Field(&Copy::call, 0), Field(&Copy::bytes, bytes),
               Field(&Copy::reason, HasSubstr(reason)));
}

constexpr const char* kMove = "for i in 0..8 { b[8*t + i] = a[3*i + t] }";

TEST(FindCopies, CountsExactlyTheBytesWritten) {
  EXPECT_THAT(copies_in(kMove), ElementsAre(is_copy(48)));
  EXPECT_THAT(copies_in("for i in 0..8 vector { if 8*t + i < 19 { b[8*t + i] = a[i] } }"),
              ElementsAre(is_copy(38)));
  EXPECT_THAT(copies_in("let u: 3 = 2 - t  for i: 8 in u..2*u + 1 { b[8*t + i] = a[i] }"),
              ElementsAre(is_copy(12)));
  EXPECT_THAT(copies_in("if t < 1 { b[0] = a[1]  b[1] = a[0]  b[2] = -a[2] }"),
              ElementsAre(is_copy(4)));
  EXPECT_THAT(copies_in("b[t] = if t >= 1 then a[t - 1] else int16(0)"), ElementsAre(is_copy(6)));
}

TEST(FindCopies, IgnoresStoresThatCompute) {
  for (const char* body : {"b[t] = -a[t]", "b[t] += a[t]", "b[t] = int16(n[t])", "b[t] = int16(1)",
                           "b[t] = if t < 1 then a[t] else -a[t]",
                           "local r: int16[1]  r[0] = a[t]  b[t] = r[0] * r[0]"}) {
    EXPECT_THAT(copies_in(body), IsEmpty()) << body;
  }
}

TEST(FindCopies, GivesTheReason) {
  EXPECT_THAT(copies_in("b[t] = a[checked(n[t], 64)]"),
              ElementsAre(is_copy(6, "indices into 'from' are loaded from a tensor")));
  EXPECT_THAT(copies_in("b[checked(n[t], 64)] = a[t]"),
              ElementsAre(is_copy(6, "'from' is written over part of 'to'")));
  EXPECT_THAT(copies_in(kMove, "input", "arena"), ElementsAre(is_copy(48, "neither folded")));
  for (const auto& [space, reason] :
       {std::pair{"input", "not a contiguous part of the input 'from'"},
        {"constant", "'from' is a constant"},
        {"output", "'from' is an output too"},
        {"arena", "'from' cannot be written straight into it"}}) {
    EXPECT_THAT(copies_in(kMove, space), ElementsAre(is_copy(48, reason)));
  }
}

TEST(FindCopies, ExcusesOnlyScratchThatStaysInCache) {
  const auto packing = [](int64_t bytes) {
    return find_copies(parse_program(fmt::format(R"(
        kernel f(a: input int8[{0}], s: output int8[{0}]) {{ for i in 0..{0} {{ s[i] = a[i] }} }}
        arena {0}
        buffer x: input int8[{0}]  buffer s: arena int8[{0}] at 0
        call f(x, s) -> y)",
                                                 bytes)));
  };
  EXPECT_THAT(packing(kMaxScratchBytes), IsEmpty());
  EXPECT_THAT(packing(kMaxScratchBytes + 1), ElementsAre(is_copy(kMaxScratchBytes + 1)));
}

TEST(FindCopies, MeetsASharedChoiceOnce) {
  const Buffer from = make_buffer("from", DType::Int8, 64, Space::Input);
  const Buffer to = make_buffer("to", DType::Int8, 64, Space::Output);
  const Var i("i", 64);
  Expr first = load(from, i);
  Expr second = load(from, 0);
  for (int64_t level = 1; level < 60; ++level) {
    const Conditions low{below(i, level)};
    std::tie(first, second) =
        std::pair(if_then_else(low, first, second), if_then_else(low, second, first));
  }
  const Kernel kernel{.parameters = {from, to},
                      .body = loop(i, LoopKind::Serial, store(to, i, second))};
  EXPECT_THAT(find_copies({.kernels = {kernel}, .calls = {{0, {{from}, {to}}}}}),
              ElementsAre(is_copy(64)));
}

}  // namespace
}  // namespace plait
