#include "passes/support.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

using Pass = Stmt (*)(const Stmt&);

Kernel parse(const std::string& body) {
  return parse_kernel(fmt::format(
      "kernel f(x: input float32[64], n: input int64[4], y: output float32[64]) {{ {} }}", body));
}

void expect_rewrite(Pass pass, const std::string& before, const std::string& after) {
  const Kernel kernel = parse(before);
  Kernel result = kernel;
  result.body = pass(kernel.body);
  EXPECT_EQ(to_string(result), to_string(parse(after)));
  expect_equal(run(result), run(kernel));
}

void expect_kept(Pass pass, const std::string& text) { expect_rewrite(pass, text, text); }

TEST(PartitionLoops, PeelsTheEdgesOfAWindow) {
  expect_rewrite(partition_loops, R"(
      for i in 0..8 { for k in 0..3 unrolled {
        if i + k >= 1 and i + k < 9 { y[i] += x[i + k - 1] } } })",
                 R"(
      for k in 0..3 unrolled { if k >= 1 { y[0] += x[k - 1] } }
      for i in 0..6 { for k in 0..3 unrolled { y[i + 1] += x[i + k] } }
      for k in 0..3 unrolled { if k < 2 { y[7] += x[k + 6] } })");
}

TEST(PartitionLoops, SetsAVectorTailApart) {
  expect_rewrite(partition_loops, R"(
      for i in 0..4 parallel { for l in 0..8 vector { if 8*i + l < 27 { y[8*i + l] = 1.0 } } })",
                 R"(
      for i in 0..3 parallel { for l in 0..8 vector { y[8*i + l] = 1.0 } }
      for i in 0..1 parallel { for l in 0..8 vector { if l < 3 { y[l + 24] = 1.0 } } })");
}

TEST(PartitionLoops, CutsAtPiecesAndFactors) {
  expect_rewrite(partition_loops, "for i in 0..9 { y[0] += if i < 4 then x[i] else x[i + 20] }",
                 "for i in 0..4 { y[0] += x[i] }  for i in 0..5 { y[0] += x[i + 24] }");
  expect_rewrite(partition_loops, "for i in 0..12 { y[i] = x[2*(i % 6) + i / 6] }",
                 "for i in 0..2 { for i_1 in 0..6 { y[6*i + i_1] = x[i + 2*i_1] } }");
}

TEST(PartitionLoops, KeepsTheOrderOfAnOrderedLoop) {
  expect_kept(partition_loops, R"(
      for i in 0..8 ordered { y[checked(n[i / 2], 3)] = if i % 2 < 1 then x[i] else x[i + 9] })");
}

TEST(PartitionLoops, LeavesAGuardOnOrdinaryLoopsToClipping) {
  expect_kept(partition_loops,
              "for i in 0..8 { for k in 0..3 { if i + k >= 1 { y[i] += x[i + k - 1] } } }");
}

TEST(PartitionLoops, BoundsTheCopiesOfAStatement) {
  std::string text = "y[0] += x[k]";
  for (const char name : std::string_view("abcdef")) {
    text = fmt::format("if {0} + k >= 1 and {0} + k < 4 {{ {1} }}", name, text);
  }
  text = "for k in 0..3 unrolled { " + text + " }";
  for (const char name : std::string_view("abcdef")) {
    text = fmt::format("for {} in 0..3 {{ {} }}", name, text);
  }
  const Kernel kernel = parse(text);
  Kernel result = kernel;
  result.body = partition_loops(kernel.body);
  int stores = 0;
  visit(result.body, [&](const Stmt& stmt) { stores += stmt->kind == StmtKind::Store ? 1 : 0; });
  EXPECT_LE(stores, 128);
  expect_equal(run(result), run(kernel));
}

std::string with_prefetches(int sharers) {
  Kernel kernel = parse_kernel(fmt::format(
      R"(kernel f(x: input float32[8192], w: constant float32[2048], y: output float32[8192]) {{
           for j in 0..2 {{ for i in 0..{} {{ for k in 0..64 {{ for l in 0..16 vector {{
             prefetch w[1024*j + 16*k + l]
             y[32*i + 16*j + l] += x[64*i + k] * w[1024*j + 16*k + l] }} }} }} }} }})",
      sharers));
  kernel.body = place_prefetches(kernel.body, {});
  return to_string(parse_kernel(to_string(kernel)));
}

TEST(PlacePrefetches, SpreadsTheNextPanelOverTheTilesThatShareThisOne) {
  EXPECT_THAT(with_prefetches(4), testing::HasSubstr("prefetch w[1024*j + 256*i + 4*k + 1024]"));
  EXPECT_THAT(with_prefetches(128), testing::Not(testing::HasSubstr("prefetch")));
}

TEST(PlacePrefetches, LeavesOneHintForEachLineOfATile) {
  expect_rewrite([](const Stmt& body) { return place_prefetches(body, {}); }, R"(
      for i in 0..2 { for v in 0..4 unrolled { for l in 0..8 vector {
        prefetch x[32*i + 8*v + l + 32]  y[32*i + 8*v + l] = x[32*i + 8*v + l] } } })",
                 R"(
      for i in 0..2 { prefetch x[32*i + 32]  prefetch x[32*i + 48]
        for v in 0..4 unrolled { for l in 0..8 vector {
          y[32*i + 8*v + l] = x[32*i + 8*v + l] } } })");
}

TEST(DistributeTasks, NumbersTheWavesAndSpreadsTheTasksOfEach) {
  const Kernel kernel = parse(R"(
      for t in 0..3 wave {
        for a in 0..1 wave { for i in 0..8 parallel { y[8*t + i + 8] = y[8*t + 7 - i] + x[i] } }
        for b in 0..1 wave { y[8*t + 8] = y[8*t + 15] * 2.0 }
        for c in 0..1 wave { if t >= 1 { for i in 0..3 parallel { y[8*t + i + 9] += 1.0 } } } })");
  const Kernel result = parse_kernel(to_string(distribute_tasks(kernel)));
  EXPECT_EQ(result.wave.extent(), 9);
  EXPECT_EQ(result.task.extent(), 8);
  expect_equal(run(result), run(kernel));
}

TEST(ClipLoops, TurnsAGuardIntoBounds) {
  expect_rewrite(clip_loops, R"(
      for i in 0..8 { for k in 0..3 { for c in 0..4 vector {
        if i + k >= 1 and i + k < 9 { y[4*i + c] += x[i + k - 1] } } } })",
                 R"(
      for i in 0..8 { for k: 3 in max(0, 1 - i)..min(3, 9 - i) { for c in 0..4 vector {
        y[4*i + c] += x[i + k - 1] } } })");
}

TEST(ClipLoops, RoundsBoundsInwardForAnyStride) {
  for (int stride = -3; stride <= 3; ++stride) {
    for (int offset = -9; offset <= 9; offset += 2) {
      const Kernel kernel = parse(fmt::format(
          "for i in 0..9 {{ for k in 0..4 {{ if {}*k + 2*i >= {} {{ y[4*i + k] = 9.0 }} }} }}",
          stride, offset));
      Kernel result = kernel;
      result.body = clip_loops(kernel.body);
      EXPECT_THAT(to_string(result), testing::Not(testing::HasSubstr("if")));
      expect_equal(run(result), run(kernel));
    }
  }
}

TEST(ClipLoops, KeepsWhatCannotBeABound) {
  expect_kept(clip_loops, "for i in 0..8 vector { if i < 5 { y[i] = 1.0 } }");
  expect_kept(clip_loops, "for i in 0..8 parallel { if i < 5 { y[i] = 1.0 } }");
  expect_kept(clip_loops, "for i in 0..8 { if i % 3 < 1 { y[i] = 1.0 } }");
  expect_kept(clip_loops, "for i in 0..8 { if i < checked(n[0], 3) { y[i] = 1.0 } }");
  expect_kept(clip_loops, "for i in 0..8 { y[i] = 2.0  if i < 5 { y[i + 8] = 1.0 } }");
}

TEST(UnrollLoops, WritesOutOnlyTheMarkedLoop) {
  expect_rewrite(unroll_loops,
                 "for i in 0..4 { for k in 0..3 unrolled { if k < 2 { y[i] += x[i + k] } } }",
                 "for i in 0..4 { y[i] += x[i]  y[i] += x[i + 1] }");
}

TEST(UnrollLoops, KeepsVariableBounds) {
  expect_rewrite(unroll_loops, "for i in 0..3 { for k: 2 in 0..i unrolled { y[i] += x[k] } }",
                 "for i in 0..3 { if i >= 1 { y[i] += x[0] }  if i >= 2 { y[i] += x[1] } }");
}

TEST(ShortenTails, DropsLanesThatAreAlwaysOff) {
  expect_rewrite(shorten_tails, "for l in 0..16 vector { if 2*l < 9 { y[l] = x[l] } }",
                 "for l in 0..5 vector { y[l] = x[l] }");
}

TEST(ShortenTails, KeepsLanesThatMayBeOn) {
  expect_kept(shorten_tails, "for l in 0..16 vector { if l >= 3 { y[l] = 9.0 } }");
  expect_kept(shorten_tails, "for i in 0..9 { for l in 0..8 vector { if l < i { y[l] += 1.0 } } }");
  expect_kept(shorten_tails,
              "for l in 0..8 vector { if l <= 2*checked(n[0], 3) + 1 { y[l] = 9.0 } }");
}

TEST(ShortenTails, KeepsAnAccumulatorInOneRegister) {
  expect_kept(shorten_tails, R"(
      local acc: float32[8]
      for l in 0..8 vector { acc[l] = 0.0 }
      for l in 0..8 vector { if l < 3 { acc[l] += x[l] } }
      for l in 0..8 vector { y[l] = acc[l] })");
}

TEST(DistributeTasks, NumbersNestedAndConsecutiveLoops) {
  const Kernel kernel = parse(R"(
      for i in 0..4 parallel { for j in 0..3 parallel { y[3*i + j] += 1.0 } }
      for k in 0..5 parallel { for l in 0..2 { y[2*k + l + 12] += 2.0 } })");
  const Kernel result = distribute_tasks(kernel);
  EXPECT_EQ(result.task.extent(), 17);
  EXPECT_THAT(to_string(result), testing::Not(testing::HasSubstr("parallel")));
  expect_equal(run(result), run(kernel));
}

TEST(DistributeTasks, KeepsSerialWorkInOneTask) {
  const Kernel kernel = parse("y[0] = 1.0  for i in 0..4 { y[0] += x[i] }");
  EXPECT_EQ(to_string(distribute_tasks(kernel)), to_string(kernel));
}

TEST(DistributeTasks, MakesOneTaskOfASerialNestBesideAParallelOne) {
  Kernel kernel = parse(R"(
      for i in 0..4 parallel { y[i] = x[i] }
      y[9] = 0.0
      for i in 0..4 { y[9] += x[i] })");
  const std::vector<Array> expected = run(kernel);
  const std::vector<Stmt> parts = kernel.body->children;
  kernel.body = join_independent({parts[0], block({parts[1], parts[2]})});
  kernel = distribute_tasks(kernel);
  EXPECT_EQ(kernel.task.extent(), 5);
  expect_equal(run(kernel), expected);
}

// Each body as a group over the same buffers, of which w holds 0, 1, 2, ...
struct Groups {
  Groups(const std::vector<std::string>& bodies, int64_t weights = 6) {
    Numbers values;
    while (std::ssize(values) < weights) values.push_back(static_cast<double>(values.size()));
    std::map<std::string, Buffer> buffers{{"w", constant_buffer("w", array_of(values))}};
    for (const std::string& body : bodies) {
      const Kernel kernel = parse_kernel(
          fmt::format("kernel f(x: input float32[64], n: input int64[4], w: constant float32[{}], "
                      "y: output float32[64]) {{ {} }}",
                      weights, body));
      lowered.push_back(
          {.body = redirect(kernel.body, [&](const Address& address) {
             const Buffer& shared =
                 buffers.try_emplace(address.buffer->name, address.buffer).first->second;
             return Address{shared, address.offset};
           })});
    }
  }

  std::vector<LoweredGroup> lowered;
};

Address weights_of(const LoweredGroup& group) {
  Address found;
  visit_accesses(group.body, [&](const Address& address, bool) {
    if (address.buffer->space == Space::Constant) found = address;
  });
  return found;
}

TEST(PackWeights, PutsElementsInTheOrderOfTheLoops) {
  const std::string body = "for k in 0..3 { for l in 0..2 vector { y[l] += x[k] * w[3*l + k] } }";
  const std::vector<LoweredGroup> packed =
      pack_weights(Groups({body, body}).lowered, interpret_constants).groups;
  const auto [buffer, offset] = weights_of(packed[0]);
  EXPECT_EQ(to_string(offset), "2*k + l");
  EXPECT_THAT(numbers_of(buffer->data), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_EQ(weights_of(packed[1]).buffer, buffer);
}

TEST(PackWeights, FillsTheLanesPastTheEnd) {
  const Groups groups({R"(
      for k in 0..2 { for l in 0..4 vector { if l < 3 { y[l] += x[k] * w[2*l + k] } } })"});
  EXPECT_THAT(
      numbers_of(
          weights_of(pack_weights(groups.lowered, interpret_constants).groups[0]).buffer->data),
      ElementsAre(0, 2, 4, 0, 1, 3, 5, 0));
}

TEST(PackWeights, SaysWhereEachElementWentIfItHasThemAll) {
  const Groups whole({R"(
      for k in 0..2 { for l in 0..4 vector { if l < 3 { y[l] += x[k] * w[2*l + k] } } })"});
  const std::vector<Packing> packings = pack_weights(whole.lowered, interpret_constants).packings;
  ASSERT_EQ(packings.size(), 1);
  const auto& [original, packed, element, offset] = packings[0];
  for (int64_t i = 0; i < element.extent(); ++i)
    EXPECT_EQ(packed->data.get(substitute(offset, {{element, i}}).constant()).as_float(), i);

  const Groups part({"for k in 0..2 { for l in 0..2 vector { y[l] += x[k] * w[3*l + k] } }"});
  EXPECT_TRUE(pack_weights(part.lowered, interpret_constants).packings.empty());
}

TEST(PackWeights, KeepsWhatIsInOrderOrLoadedOrWouldGrow) {
  for (const char* body : {
           "for k in 0..3 { for l in 0..2 vector { y[l] += w[2*k + l] } }",
           "for k in 0..3 { for l in 0..2 vector { y[l] += w[2*k] } }",
           "for k in 0..3 { for l in 0..2 { y[l] += w[3*l + k] } }",
           "for l in 0..2 vector { y[l] += w[3*l + checked(n[0], 3)] }",
           "for k in 0..500 { for l in 0..16 vector { y[l] += w[k + l] } }",
       }) {
    const Groups groups({body}, 515);
    EXPECT_EQ(weights_of(pack_weights(groups.lowered, interpret_constants).groups[0]).buffer,
              weights_of(groups.lowered[0]).buffer)
        << body;
  }
}

TEST(OutlineKernels, SharesAKernelBetweenRanges) {
  const Program program = outline_kernels(
      Groups({"for i in 0..8 { y[i + 24] = -x[i] }", "for i in 0..8 { y[i] = -x[i + 40] }",
              "for i in 0..8 { y[i + 8] = -x[7 - i] }"})
          .lowered,
      {}, 1);
  ASSERT_THAT(program.kernels, SizeIs(2));
  EXPECT_EQ(to_string(program.kernels[0]), to_string(parse_kernel(R"(
      kernel kernel0(in0: input float32[8], out1: output float32[8]) {
        for i in 0..8 { out1[i] = -in0[i] } })")));
  std::vector<std::vector<int64_t>> calls;
  for (const Call& call : program.calls) {
    calls.push_back(
        {static_cast<int64_t>(call.kernel), call.arguments[0].offset, call.arguments[1].offset});
  }
  EXPECT_THAT(calls,
              ElementsAre(ElementsAre(0, 0, 24), ElementsAre(0, 40, 0), ElementsAre(1, 0, 8)));
}

TEST(OutlineKernels, SharesAKernelWhateverItsLocalsAreCalled) {
  const auto body = [](const char* first, const char* second, const char* read) {
    return fmt::format(R"(
        local {0}: float32[1]
        local {1}: float32[1]
        {0}[0] = x[0]
        {1}[0] = x[1]
        y[0] = {2}[0])",
                       first, second, read);
  };
  const Groups groups({body("a", "b", "a"), body("c", "d", "c"), body("b", "a", "a")});
  const Program program = outline_kernels(groups.lowered, {}, 1);
  EXPECT_THAT(program.kernels, SizeIs(2));
  EXPECT_EQ(program.calls[1].kernel, program.calls[0].kernel);
}

TEST(OutlineKernels, TellsInPlaceWorkApart) {
  const Groups groups({"for i in 0..8 { y[i] = -x[i] }", "for i in 0..8 { y[i] = -y[i] }"});
  EXPECT_THAT(outline_kernels(groups.lowered, {}, 1).kernels, SizeIs(2));
}

TEST(OutlineKernels, GivesEachWorkerItsOwnLinesOfScratch) {
  const auto outline = [](int size, const char* kind) {
    const Groups groups({fmt::format(R"(
        for t in 0..8 {1} {{
          local s: float32[{0}]
          for i in 0..{0} {{ s[i] = x[t] }}
          y[t] = s[3] }})",
                                     size, kind)});
    return outline_kernels(groups.lowered, {.vector_bytes = 16, .vector_registers = 16}, 3);
  };
  const Program shared = outline(65, "parallel");
  EXPECT_EQ(shared.kernels[0].worker.extent(), 3);
  const Buffer& scratch = shared.calls[0].arguments[1].buffer;
  EXPECT_EQ(scratch->space, Space::Arena);
  EXPECT_EQ(scratch->size, 3 * 80);
  EXPECT_EQ(outline(65, "serial").calls[0].arguments[1].buffer->size, 65);
  EXPECT_THAT(outline(64, "parallel").calls[0].arguments, SizeIs(2));
}

}  // namespace
}  // namespace plait
