// Turns a 3x3 convolution into Winograd's F(m, 3), which takes (m + 2)^2 products for m^2 results.
//
//   y[k, h, w] = sum(r, s, c: x[c, h + r, w + s] * g[k, c, r, s])
//   =>  v[a, b, p, q, c] = sum(j: B[b, j] * sum(i: B[a, i] * x[c, m*p + i, m*q + j]))
//       z[a, b, p, q, k] = sum(c: v[a, b, p, q, c] * u[a, b, k, c])
//       y[k, h, w] = sum(b: A[w % m, b] * sum(a: A[h % m, a] * z[a, b, h / m, w / m, k]))
//
// `u` is `g` transformed, once. On floats, a tile that winograd_guard.h does not find safe keeps
// the convolution as it was.
//
// On integers it is exact. The matrices are whole and the transforms fit halfwords; the sums wrap,
// and give a multiple of the result, which is divided out modulo 2^32.
#include <unordered_map>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/winograd_match.h"
#include "graph/winograd_matrices.h"
#include "graph/winograd_sizes.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// The sum over a tile of `element(i, j)`, weighted by two rows of `matrix`.
Expr transform(const Tensor& matrix, const Index& row, const Index& column,
               const std::function<Expr(const Var& i, const Var& j)>& element) {
  const Var i("i", matrix->shape[1]);
  const Var j("j", matrix->shape[1]);
  const Expr down = reduce(Op::Add, {i}, read(matrix, {row, i}) * element(i, j));
  return reduce(Op::Add, {j}, read(matrix, {column, j}) * down);
}

Tensor transformed_weights(const Convolution& conv, const WinogradMatrices& matrices) {
  const Var point("point", matrices.weights->shape[0]);
  const Var& r = conv.slides[0].tap;
  const Var& s = conv.slides[1].tap;
  return compute(
      "winograd.weights", {point, conv.filter, conv.channel},
      reduce(Op::Add, {r, s},
             read(matrices.weights, {point, r, s}) * cast(conv.input->dtype, conv.weights)),
      {"constant"});
}

// The axes that count the tiles. Free rows are spaced at their bound, so a register tile cannot run
// on from one to the next. Short ones are numbered as one axis instead.
struct Tiles {
  explicit Tiles(const std::vector<Var>& grid) : axes(grid) {
    constexpr int64_t kLongRow = 16;
    if (!grid.back().is_free() || usual_extent(grid.back()) >= kLongRow) return;
    const Dims lengths = lengths_of(grid);
    axes = {Var("tile", lengths.count())};
    to_axes = pair_up(grid, unflatten(axes[0], lengths));
    to_grid = {{axes[0], flatten(as_indices(grid), lengths)}};
  }

  std::vector<Var> axes;
  Substitution to_axes, to_grid;
};

Tensor rewritten(const Tensor& tensor, const Convolution& conv, const WinogradMatrices& matrices,
                 const Tensor& weights, const std::optional<ChannelWeights>& guard) {
  const int64_t m = matrices.output->shape[0];
  const DType type = conv.sum->dtype;
  const Slide& down = conv.slides[0];
  const Slide& across = conv.slides[1];
  const Var a("a", m + 2);
  const Var b("b", m + 2);
  const Var p("p", ceil_div(down.axis.length(), m));
  const Var q("q", ceil_div(across.axis.length(), m));
  std::vector<Var> grid = conv.batch;
  grid.insert(grid.end(), {p, q});
  const Tiles tiles(grid);
  const auto axes_with = [&](const Var& last) {
    std::vector<Var> axes{a, b};
    axes.insert(axes.end(), tiles.axes.begin(), tiles.axes.end());
    axes.push_back(last);
    return axes;
  };

  const Expr tile = transform(matrices.input, a, b, [&](const Var& i, const Var& j) {
    return substitute(padded_input(conv, Index(p) * m + i, Index(q) * m + j), tiles.to_axes);
  });
  const Tensor input =
      compute(tensor->name + ".input", axes_with(conv.channel), tile, {"winograd_input"});
  const Expr product =
      cast(type, read(input, as_indices(input->axes))) *
      cast(type, read(weights, {Index(a) * (m + 2) + b, conv.filter, conv.channel}));
  const Tensor products = compute(tensor->name + ".products", axes_with(conv.filter),
                                  reduce(Op::Add, {conv.channel}, product), {"winograd_product"});
  const Expr element = substitute(read(products, as_indices(products->axes)), tiles.to_grid);
  Expr result = transform(
      matrices.output, floor_mod(down.axis, m), floor_mod(across.axis, m),
      [&](const Var& i, const Var& j) {
        return substitute(
            element,
            {{a, i}, {b, j}, {p, floor_div(down.axis, m)}, {q, floor_div(across.axis, m)}});
      });
  if (matrices.inverse != 1) result = result * literal(Scalar::from_int(type, matrices.inverse));
  if (matrices.shift > 0) result = apply(Op::ShiftRight, result, literal(type, matrices.shift));
  TensorNode node = *tensor;
  node.body = replaced(node.body, conv.sum, result);
  if (guard) {
    std::vector<Index> own_tile = as_indices(conv.batch);
    own_tile.insert(own_tile.end(), {floor_div(down.axis, m), floor_div(across.axis, m)});
    const Expr is_safe = read(safe_tiles(tensor->name, conv, *guard, m), own_tile);
    node.body =
        if_then_else({to_index(cast(DType::Int64, is_safe), 2) - 1}, node.body, tensor->body);
  }
  node.merged.emplace_back("winograd_output");
  return make_tensor(std::move(node));
}

}  // namespace

Graph winograd(const Graph& graph, const Machine& machine, int64_t model_bytes,
               const Evaluator& evaluate) {
  const std::unordered_map<Tensor, WinogradChoice> sizes =
      choose_winograd_sizes(graph, machine, model_bytes);
  if (sizes.empty()) return graph;
  const auto matrices_for = [](const Convolution& conv, int64_t m) {
    return winograd_matrices(m, is_integer(conv.sum->dtype));
  };
  Graph pending;
  std::unordered_map<Tensor, size_t> positions;
  for (const Tensor& tensor : topological_order(graph)) {
    const std::optional<Convolution> conv =
        sizes.contains(tensor) ? match_convolution(tensor) : std::nullopt;
    if (!conv) continue;
    positions[tensor] = pending.outputs.size();
    pending.outputs.push_back(
        {std::to_string(positions.size()),
         transformed_weights(*conv, matrices_for(*conv, sizes.at(tensor).m))});
  }
  const std::vector<Array> weights = evaluate(pending);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    const std::optional<Convolution> conv =
        sizes.contains(original) ? match_convolution(tensor) : std::nullopt;
    if (!conv) return tensor;
    const auto& [m, guard] = sizes.at(original);
    return rewritten(tensor, *conv, matrices_for(*conv, m),
                     constant(tensor->name + ".weights", weights[positions.at(original)]), guard);
  });
}

}  // namespace plait
