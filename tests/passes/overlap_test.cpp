// Results that overlap their operands, and inputs and outputs in the arena.
#include "passes/support.h"
#include "plait/passes/memory.h"

namespace plait {
namespace {

constexpr int64_t kTensorBytes = 400;
constexpr ArenaOptions kTight{.is_tight = true};

// One kernel from x to y, which are both in the arena.
Program with_kernel(const std::string& kernel, const std::string& more_ports = "") {
  return parse_program(fmt::format(R"(
      kernel f(a: input float32[100], y: output float32[100]) {}
      buffer x: arena float32[100]
      buffer y: arena float32[100]
      input x: float32[100] = x
      call f(x, y) -> y
      output y: float32[100] = y
      {})",
                                   kernel, more_ports));
}

std::vector<Array> run_on_samples(const Program& program) {
  std::vector<Array> inputs;
  inputs.reserve(program.inputs.size());
  for (const Port& port : program.inputs) {
    inputs.push_back(sample(port.dtype, port.shape, inputs.size()));
  }
  return interpret(program, inputs);
}

// The arena's size, once the plan has given what separate buffers do.
int64_t planned_bytes(const Program& unplanned, const ArenaOptions& options = kTight) {
  const Program program = plan_arena(unplanned, options);
  verify(program);
  verify_plan(program);
  expect_equal(run_on_samples(program), run_on_samples(plan_arena(unplanned, {.reuse = false})));
  return program.arena_bytes;
}

Program placed_at(Program program, int64_t input, int64_t output) {
  program.arena_offsets[program.inputs[0].place.buffer] = input;
  program.arena_offsets[program.outputs[0].place.buffer] = output;
  program.arena_bytes = std::max(input, output) + kTensorBytes;
  return program;
}

constexpr const char* kLookBack =
    R"({ for i in 0..7 { y[i] = -a[i] } for i in 0..93 { y[i + 7] = a[i] - a[i + 7] } })";

TEST(Overlap, LeadsByWhatTheKernelLooksBack) {
  EXPECT_EQ(planned_bytes(with_kernel(kLookBack)), kTensorBytes + 32);
  EXPECT_EQ(planned_bytes(with_kernel(kLookBack), {}), kTensorBytes + kAlignment);
  EXPECT_EQ(planned_bytes(with_kernel(kLookBack), {.overlap = false, .is_tight = true}),
            2 * kTensorBytes);
}

TEST(Overlap, SparesWhatIsReadLate) {
  for (const char* kernel : {
           "{ for i in 0..100 { y[i] = a[99 - i] } }",
           "{ for i in 0..100 { y[i] = a[i] - a[0] } }",
           "{ for i in 0..100 { y[i] = a[i] } for i in 0..100 { y[i] += a[i] } }",
           "task t: 100 { y[t] = -a[t] }",
       }) {
    EXPECT_EQ(planned_bytes(with_kernel(kernel)), 2 * kTensorBytes) << kernel;
  }
}

TEST(Overlap, SparesAnInputThatIsAnOutputToo) {
  EXPECT_EQ(planned_bytes(with_kernel(kLookBack, "output same: float32[100] = x")),
            2 * kTensorBytes);
}

TEST(Overlap, TakesAnOperandThatWasWrittenInParts) {
  EXPECT_EQ(planned_bytes(parse_program(fmt::format(R"(
      kernel half(a: input float32[50], y: output float32[50]) {{
        for i in 0..50 {{ y[i] = -a[i] }} }}
      kernel f(a: input float32[100], y: output float32[100]) {}
      buffer x: input float32[50]
      buffer t: arena float32[100]
      buffer y: arena float32[100]
      input x: float32[50] = x
      call half(x, t)
      call half(x, t + 50)
      call f(t, y)
      output y: float32[100] = y)",
                                                    kLookBack))),
            kTensorBytes + 32);
}

TEST(VerifyPlan, RejectsALeadThatIsTooSmall) {
  verify_plan(placed_at(with_kernel(kLookBack), 32, 0));
  const Program program = placed_at(with_kernel(kLookBack), 24, 0);
  EXPECT_REFUSED(verify_plan(program), InternalError, "needs bytes of 'y' that 'x' overlaps");
  EXPECT_REFUSED(run_on_samples(program), InternalError, "was overwritten by 'y'");
}

// `late` is first read by the last call, and `early` is made by the first.
Program with_idle_ports(int late_at, int early_at) {
  return parse_program(fmt::format(R"(
      kernel f(a: input float32[4], y: output float32[4]) {{ for i in 0..4 {{ y[i] = a[3 - i] }} }}
      arena 64
      buffer x: arena float32[4] at 0
      buffer late: arena float32[4] at {}
      buffer early: arena float32[4] at {}
      buffer y: arena float32[4] at 48
      input x: float32[4] = x
      input late: float32[4] = late
      call f(x, early) -> early
      call f(late, y) -> y
      output early: float32[4] = early
      output y: float32[4] = y)",
                                   late_at, early_at));
}

TEST(PortsInArena, LiveFromTheStartAndToTheEnd) {
  EXPECT_EQ(planned_bytes(with_idle_ports(16, 32)), 3 * 16);
}

TEST(VerifyPlan, RejectsPortsThatAreOverwritten) {
  verify_plan(with_idle_ports(16, 32));
  EXPECT_REFUSED(verify_plan(with_idle_ports(0, 32)), InternalError,
                 "the caller needs bytes of 'late' that 'x' overlaps");
  EXPECT_REFUSED(verify_plan(with_idle_ports(16, 16)), InternalError,
                 "needs bytes of 'late' that 'early' overlaps");
  EXPECT_REFUSED(verify_plan(with_idle_ports(16, 48)), InternalError,
                 "the caller needs bytes of 'early' that 'y' overlaps");
}

}  // namespace
}  // namespace plait
