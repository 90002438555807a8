// Turns a 3x3 convolution into Winograd's F(m, 3), which takes (m + 2)^2 products for m^2 results.
//
//   y[k, h, w] = sum(r, s, c: x[c, h + r, w + s] * g[k, c, r, s])
//   =>  v[a, b, p, q, c] = sum(j: B[b, j] * sum(i: B[a, i] * x[c, m*p + i, m*q + j]))
//       z[a, b, p, q, k] = sum(c: v[a, b, p, q, c] * u[a, b, k, c])
//       y[k, h, w] = sum(b: A[w % m, b] * sum(a: A[h % m, a] * z[a, b, h / m, w / m, k]))
//
// `u` is `g` transformed, once. It is four times as large for m = 4, so the layers that gain most
// for each byte go first, until the budget is spent.
//
// On integers it is exact. The matrices are whole and the transforms fit halfwords; the sums wrap,
// and give a multiple of the result, which is divided out modulo 2^32.
#include <algorithm>
#include <limits>
#include <unordered_map>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/shifted_input.h"
#include "graph/winograd_matrices.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// The weights may grow to this many times the memory that the model needs anyway.
constexpr double kMaxGrowth = 2.3;
// Cycles for one vector of channels, over the elements of a tile.
constexpr double kInputCycles = 6;
constexpr double kOutputCycles = 5;
// Between what one core gets from memory on a server and on a desktop.
constexpr double kWeightBytesInCycle = 6;
constexpr double kMinGain = 1.2;

// The input at a position of the padded image, along one of its axes.
struct Slide {
  Var axis, tap, position;
};

struct Convolution {
  Expr sum;
  Expr weights;
  Expr input;  // In terms of the slides' positions.
  std::vector<Slide> slides;
  Var channel, filter;
  std::vector<Var> batch;
};

// Finds the axis whose sum with `tap` is all that `input` needs of either.
std::optional<Slide> find_slide(Expr& input, const std::vector<Var>& axes, const Var& tap) {
  for (const Var& axis : axes) {
    if (!depends_on(input, axis) || !depends_on(input, tap)) continue;
    const Var position("position", axis.extent() + 2);
    const Expr padded = substitute(input, {{axis, position}, {tap, 0}});
    if (substitute(padded, {{position, Index(axis) + tap}}) != input) continue;
    input = padded;
    return Slide{axis, tap, position};
  }
  return std::nullopt;
}

// Takes the widening off both factors, if the input is a halfword that holds a byte less its zero
// point.
bool narrow(Operands& product) {
  if (product.varying->kind != ExprKind::Cast || product.constant->kind != ExprKind::Cast)
    return false;
  product = {product.varying->operands[0], product.constant->operands[0]};
  Expr element = term_of(Op::Add, product.varying).value;
  if (element->dtype != DType::Int16) return false;
  if (element->tensor && element->tensor->kind == TensorKind::Compute)
    element = Expr(element->tensor->body);
  const std::optional<ShiftedInput> input = match_shifted_input(element);
  return input && byte_size(input->element->dtype) == 1;
}

std::optional<Convolution> match(const Tensor& tensor) {
  const Expr sum = tensor->kind == TensorKind::Compute ? find_reduction(tensor->body) : Expr();
  if (!sum || sum->op != Op::Add || sum->axes.size() != 3) return {};
  std::optional<Operands> product = split_constant(sum->operands[0], Op::Mul);
  if (!product || std::ranges::any_of(indices_in(sum), &Index::is_checked)) return {};
  if (sum->dtype != DType::Float32 && !(sum->dtype == DType::Int32 && narrow(*product))) return {};
  Convolution conv{sum, product->constant, product->varying};
  for (const Var& axis : sum->axes) {
    const auto slide =
        axis.extent() == 3 ? find_slide(conv.input, tensor->axes, axis) : std::nullopt;
    if (slide) {
      conv.slides.push_back(*slide);
    } else {
      conv.channel = axis;
    }
  }
  VarSet filters = conv.weights->vars;
  std::erase_if(filters, [&](const Var& var) { return contains(sum->axes, var); });
  if (conv.slides.size() != 2 || filters.size() != 1 || depends_on(product->varying, filters[0]))
    return {};
  conv.filter = filters[0];
  std::ranges::copy_if(tensor->axes, std::back_inserter(conv.batch),
                       [&](const Var& axis) { return depends_on(conv.input, axis); });
  return conv;
}

// Whether the transformed weights fit halfwords, and no result loses its top bits to the multiple.
bool stays_exact(const Convolution& conv, const WinogradMatrices& matrices) {
  const std::optional<Interval> range = range_of_weights(conv.weights);
  if (!range || std::max(-range->min, range->max) * matrices.weight_growth > INT16_MAX)
    return false;
  const Array& weights = conv.weights->tensor->data;
  const std::vector<Index>& indices = conv.weights->indices;
  const auto axis = std::ranges::find(indices, Index(conv.filter)) - indices.begin();
  const Index position = flatten(indices, weights.shape);
  if (axis == std::ssize(indices) || !is_injective(position) || position.vars().size() < 4)
    return false;
  const int64_t run = element_count({weights.shape.begin() + axis + 1, weights.shape.end()});
  const int64_t size = weights.size();
  std::vector<int64_t> totals(weights.shape[axis]);
  for (int64_t start = 0; start < size; start += run) {
    int64_t& total = totals[start / run % std::ssize(totals)];
    for (int64_t i = start; i < start + run; ++i) total += std::abs(weights.get(i).as_int());
  }
  return std::ranges::max(totals) * UINT8_MAX <= INT32_MAX >> matrices.shift;
}

struct Estimate {
  double cycles = 0;
  double weight_bytes = 0;
};

// An `m` of 1 is the convolution as it stands.
Estimate estimate(const Convolution& conv, int64_t m, const Machine& machine) {
  const int64_t lanes = machine.vector_bytes / 4;
  auto tiles = static_cast<double>(element_count(extents_of(conv.batch)));
  for (const Slide& slide : conv.slides) {
    tiles *= static_cast<double>(ceil_div(slide.axis.extent(), m));
  }
  const auto points = static_cast<double>((m + 2) * (m + 2));
  const auto channels = static_cast<double>(conv.channel.extent());
  const auto inputs = static_cast<double>(ceil_div(conv.channel.extent(), lanes));
  const auto outputs = static_cast<double>(ceil_div(conv.filter.extent(), lanes));
  const double bytes = byte_size((m == 1 ? conv.weights : conv.input)->dtype) * points * channels *
                       static_cast<double>(conv.filter.extent());
  const double products = tiles * points * channels * outputs / 2;
  const double transforms =
      m == 1 ? 0 : tiles * points * ((inputs * kInputCycles) + (outputs * kOutputCycles));
  // Such thin layers gain too little for the scratch that their tiles take.
  if (transforms > products) return {std::numeric_limits<double>::infinity(), bytes};
  return {std::max(products, bytes / kWeightBytesInCycle) + transforms, bytes};
}

// The `m` of each convolution that is worth rewriting.
std::unordered_map<Tensor, int64_t> choose_sizes(const Graph& graph, const Machine& machine,
                                                 int64_t model_bytes) {
  struct Upgrade {
    Tensor tensor;
    int64_t m;
    double growth;  // In bytes, over the weights as they stand.
    double gain;    // In cycles for each byte, over the next smaller size.
  };
  std::vector<Upgrade> upgrades;
  int64_t largest_result = 0;
  for (const Tensor& tensor : topological_order(graph)) {
    const std::optional<Convolution> conv = match(tensor);
    if (!conv) continue;
    largest_result = std::max(largest_result, tensor->bytes());
    const Estimate direct = estimate(*conv, 1, machine);
    Estimate best = direct;
    for (const int64_t m : {2, 4}) {
      const Estimate next = estimate(*conv, m, machine);
      if (next.cycles * kMinGain > best.cycles) continue;
      if (is_integer(conv->sum->dtype) && !stays_exact(*conv, winograd_matrices(m, true))) continue;
      upgrades.push_back({tensor, m, next.weight_bytes - direct.weight_bytes,
                          (best.cycles - next.cycles) / (next.weight_bytes - best.weight_bytes)});
      best = next;
    }
  }
  std::ranges::stable_sort(upgrades, std::greater{}, &Upgrade::gain);
  double budget = (kMaxGrowth * static_cast<double>(model_bytes + largest_result)) -
                  static_cast<double>(constant_bytes(graph) + largest_result);
  std::unordered_map<Tensor, int64_t> sizes;
  std::unordered_map<Tensor, double> spent;
  for (const Upgrade& upgrade : upgrades) {
    const double bytes = upgrade.growth - spent[upgrade.tensor];
    if (bytes <= 0 || bytes > budget) continue;
    budget -= bytes;
    spent[upgrade.tensor] = upgrade.growth;
    sizes[upgrade.tensor] = upgrade.m;
  }
  return sizes;
}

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

Tensor rewritten(const Tensor& tensor, const Convolution& conv, const WinogradMatrices& matrices,
                 const Tensor& weights) {
  const int64_t m = matrices.output->shape[0];
  const DType type = conv.sum->dtype;
  const Slide& down = conv.slides[0];
  const Slide& across = conv.slides[1];
  const Var a("a", m + 2);
  const Var b("b", m + 2);
  const Var p("p", ceil_div(down.axis.extent(), m));
  const Var q("q", ceil_div(across.axis.extent(), m));
  const auto axes_with = [&](const Var& last) {
    std::vector<Var> axes{a, b};
    axes.insert(axes.end(), conv.batch.begin(), conv.batch.end());
    axes.insert(axes.end(), {p, q, last});
    return axes;
  };

  const Expr tile = transform(matrices.input, a, b, [&](const Var& i, const Var& j) {
    const Index h = Index(p) * m + i;
    const Index w = Index(q) * m + j;
    return if_then_else({below(h, down.position.extent()), below(w, across.position.extent())},
                        substitute(conv.input, {{down.position, h}, {across.position, w}}),
                        literal(conv.input->dtype, 0));
  });
  const Tensor input =
      compute(tensor->name + ".input", axes_with(conv.channel), tile, {"winograd_input"});
  const Expr product =
      cast(type, read(input, as_indices(input->axes))) *
      cast(type, read(weights, {Index(a) * (m + 2) + b, conv.filter, conv.channel}));
  const Tensor products = compute(tensor->name + ".products", axes_with(conv.filter),
                                  reduce(Op::Add, {conv.channel}, product), {"winograd_product"});
  const Expr element = read(products, as_indices(products->axes));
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
  node.body =
      rewrite(node.body, [&](const Expr& part) { return part == conv.sum ? result : part; });
  node.merged.emplace_back("winograd_output");
  return make_tensor(std::move(node));
}

}  // namespace

int64_t constant_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->kind == TensorKind::Constant) bytes += tensor->bytes();
  }
  return bytes;
}

Graph winograd(const Graph& graph, const Machine& machine, int64_t model_bytes,
               const Evaluator& evaluate) {
  const std::unordered_map<Tensor, int64_t> sizes = choose_sizes(graph, machine, model_bytes);
  if (sizes.empty()) return graph;
  const auto matrices_for = [](const Convolution& conv, int64_t m) {
    return winograd_matrices(m, is_integer(conv.sum->dtype));
  };
  Graph pending;
  std::unordered_map<Tensor, size_t> positions;
  for (const Tensor& tensor : topological_order(graph)) {
    const std::optional<Convolution> conv = sizes.contains(tensor) ? match(tensor) : std::nullopt;
    if (!conv) continue;
    positions[tensor] = pending.outputs.size();
    pending.outputs.push_back({std::to_string(positions.size()),
                               transformed_weights(*conv, matrices_for(*conv, sizes.at(tensor)))});
  }
  const std::vector<Array> weights = evaluate(pending);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    const std::optional<Convolution> conv = sizes.contains(original) ? match(tensor) : std::nullopt;
    if (!conv) return tensor;
    return rewritten(tensor, *conv, matrices_for(*conv, sizes.at(original)),
                     constant(tensor->name + ".weights", weights[positions.at(original)]));
  });
}

}  // namespace plait
