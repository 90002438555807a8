// What the constructors of expressions, statements and tensors check and fold.
#include "plait/ir/rewrite.h"
#include "plait/ir/text.h"
#include "support.h"

namespace plait {
namespace {

Expr real(double value) { return literal(DType::Float32, value); }

struct Expression : testing::Test {
  Var i{"i", 8};
  Var k{"k", 4};
  Tensor x = placeholder("x", DType::Float32, {16});

  Expr at(const Index& index) const { return read(x, {index}); }
};

TEST_F(Expression, FoldsWhatIsStatic) {
  EXPECT_EQ(real(2) * real(3), real(6));
  EXPECT_EQ(to_string(index_value(i) * index_value(2) + index_value(k)), "index(2*i + k)");
  EXPECT_EQ(to_string(floor_div(index_value(i), index_value(2))), "index(i / 2)");
  EXPECT_EQ(if_then_else({below(i, 8)}, at(i), real(0)), at(i));
  EXPECT_EQ(if_then_else({i - 8}, at(i), real(0)), real(0));
  EXPECT_EQ(reduce(Op::Mul, {Var("none", 0)}, at(i)), real(1));
  EXPECT_EQ(reduce(Op::Add, {Var("one", 1)}, at(i)), at(i));
}

TEST_F(Expression, LeavesFloatArithmeticAlone) {
  EXPECT_EQ(to_string(at(i) * real(0) + real(0)), "x[i] * 0.0 + 0.0");
}

TEST_F(Expression, ComputesHalvesInFloat32) {
  const Expr half = read(placeholder("h", DType::Float16, {}), {});
  EXPECT_EQ(to_string(half + half), "float16(float32(h[]) + float32(h[]))");
}

TEST_F(Expression, ComparisonsOfIndicesGuardReads) {
  const Expr inside = apply(Op::And, apply(Op::Less, index_value(0), index_value(i)),
                            apply(Op::Less, index_value(i), index_value(7)));
  EXPECT_EQ(to_string(select(inside, at(i - 1), real(0))),
            "if i >= 1 and i < 7 then x[i - 1] else 0.0");
}

TEST_F(Expression, FloorDivisionAgreesWithPython) {
  const auto integer = [](double value) { return literal(DType::Int32, value); };
  EXPECT_EQ(floor_div(integer(-7), integer(2)), integer(-4));
  EXPECT_EQ(floor_mod(integer(7), integer(-2)), integer(-1));
  EXPECT_EQ(floor_div(real(1), real(0.1)), real(9));
  EXPECT_EQ(floor_mod(real(-5.5), real(2)), real(0.5));
}

TEST_F(Expression, RefusesWrongTypesAndRanks) {
  EXPECT_REFUSED(at(i) + index_value(i), Error, "received float32 and int64");
  EXPECT_REFUSED(apply(Op::Exp, index_value(i)), Error, "expected a float");
  EXPECT_REFUSED(select(at(i), at(i), at(k)), Error, "expected bool");
  EXPECT_REFUSED(read(x, {i, k}), Error, "received 2 indices, expected 1");
  EXPECT_REFUSED(to_index(at(i), 4), Error, "expected an integer");
  EXPECT_REFUSED(reduce(Op::Add, {k, k}, at(k)), Error, "twice");
  EXPECT_REFUSED(compute("y", {i}, at(k)), Error, "'k'");
}

TEST_F(Expression, RefusesToNestTooDeeply) {
  Expr deep = at(i);
  while (deep->depth < kMaxExprDepth) deep = -deep;
  EXPECT_REFUSED(-deep, Error, "nests more than");
}

TEST_F(Expression, SubstitutionIsSimultaneousAndAvoidsCapture) {
  EXPECT_EQ(substitute(at(i * 2) - at(k), {{i, k}, {k, 3}}), at(k * 2) - at(3));
  const Expr total = reduce(Op::Add, {k}, at(i + k * 2));
  EXPECT_EQ(substitute(total, {{k, 1}}), total);
  const Expr moved = substitute(total, {{i, k}});
  ASSERT_EQ(moved->vars, VarSet{k});
  EXPECT_EQ(moved->operands[0], at(k + moved->axes[0] * 2));
}

TEST_F(Expression, RewritingEntersCheckedIndices) {
  const Tensor ids = placeholder("ids", DType::Int64, {8});
  const Expr gather = at(to_index(read(ids, {i}), 16));
  EXPECT_EQ(to_string(substitute(gather, {{i, k}})), "x[checked(ids[k], 16)]");
  EXPECT_EQ(rewrite(gather,
                    [&](const Expr& expr) { return expr->tensor == ids ? index_value(5) : expr; }),
            at(5));
}

TEST_F(Expression, WalksMeetASharedNodeOnce) {
  Expr doubled = at(i);
  for (int level = 0; level < 100; ++level) doubled = doubled + doubled;
  EXPECT_EQ(find_all(doubled, ExprKind::Apply).size(), 100);
  EXPECT_EQ(substitute(doubled, {{i, k}})->vars, VarSet{k});
}

struct Statement : testing::Test {
  Var i{"i", 8};
  Buffer y = make_buffer("y", DType::Float32, 8, Space::Output);
  Stmt clear = store(y, i, real(0));
};

TEST_F(Statement, FlattensAndDropsWhatIsDecided) {
  EXPECT_EQ(block({block({}), block({clear})}), clear);
  EXPECT_EQ(block({clear, block({clear, clear})})->children.size(), 3);
  EXPECT_EQ(guard({i}, clear), clear);
  EXPECT_TRUE(is_empty(guard({i - 8}, clear)));
  EXPECT_TRUE(is_empty(loop(i, 3, 3, LoopKind::Serial, clear)));
  EXPECT_TRUE(is_empty(allocate(y, loop(i, LoopKind::Serial, block({})))));
  EXPECT_EQ(to_string(guard({i - 1}, guard({below(i, 5)}, clear))),
            "if i >= 1 and i < 5 {\n  y[i] = 0.0\n}\n");
}

TEST_F(Statement, ALoopOfOneIsItsBodyUnlessParallel) {
  EXPECT_EQ(loop(Var("t", 1), LoopKind::Vector, clear), clear);
  EXPECT_EQ(loop(Var("t", 1), LoopKind::Parallel, clear)->kind, StmtKind::For);
}

TEST_F(Statement, SubstitutionDecidesGuards) {
  const Stmt guarded = guard({below(i, 5)}, clear);
  EXPECT_EQ(to_string(substitute(guarded, {{i, 4}})), "y[4] = 0.0\n");
  EXPECT_TRUE(is_empty(substitute(guarded, {{i, 5}})));
}

TEST_F(Statement, RedirectsLoadsAndStores) {
  const Buffer z = make_buffer("z", DType::Float32, 16, Space::Arena);
  const Stmt moved = redirect(store(y, i, load(y, 0), Op::Max), [&](const Address& address) {
    return Address{z, address.offset + 8};
  });
  EXPECT_EQ(to_string(moved), "z[i + 8] max= z[8]\n");
}

TEST(Graph, OrdersProducersFirstAndLeavesOutDeadTensors) {
  const Graph graph = parse_graph(R"(
      input x: float32[]
      input unused: float32[]
      a[] = -x[]
      dead[] = a[]
      b[] = a[] + x[]
      output b
      output a)");
  std::vector<std::string> names;
  for (const Tensor& tensor : topological_order(graph)) names.push_back(tensor->name);
  EXPECT_EQ(names, (std::vector<std::string>{"x", "unused", "a", "b"}));
}

TEST(Graph, RewritingRedirectsReadersAndUpdates) {
  const Graph graph = parse_graph(R"(
      input x: float32[2]
      copy[i: 2] = x[i]
      u = copy with () [0] = copy[1]
      output u)");
  const Graph direct = rewrite(graph, [&](const Tensor& current, const Tensor&) {
    return current->name == "copy" ? graph.inputs[0] : current;
  });
  EXPECT_EQ(to_string(direct), "input x: float32[2]\nu = x with () [0] = x[1]\noutput u\n");
}

}  // namespace
}  // namespace plait
