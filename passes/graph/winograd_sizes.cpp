// Transformed weights are four times as large for m = 4, so the layers that gain most for each byte
// go first, until the budget is spent.
#include "graph/winograd_sizes.h"

#include <algorithm>
#include <limits>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/winograd_match.h"
#include "graph/winograd_matrices.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// The weights that every run reads may grow to this many times the memory that the model needs
// anyway. Floats also keep the ones that they had, for the tiles that are computed directly.
constexpr double kMaxGrowth = 2.3;
// Cycles for one vector of channels, over the elements of a tile.
constexpr double kInputCycles = 6;
constexpr double kOutputCycles = 5;
constexpr double kMinGain = 1.2;
constexpr double kAlongPixels = 1.5;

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
  auto tiles = static_cast<double>(usual_points(conv.batch));
  for (const Slide& slide : conv.slides) {
    tiles *= static_cast<double>(ceil_div(usual_extent(slide.axis), m));
  }
  const auto points = static_cast<double>((m + 2) * (m + 2));
  const auto channels = static_cast<double>(conv.channel.extent());
  const auto inputs = static_cast<double>(ceil_div(conv.channel.extent(), lanes));
  auto outputs = static_cast<double>(ceil_div(conv.filter.extent(), lanes));
  // With few filters, a direct sum has its vectors along the pixels.
  if (m == 1)
    outputs = std::min(outputs, kAlongPixels * static_cast<double>(conv.filter.extent()) /
                                    static_cast<double>(lanes));
  const double bytes = byte_size((m == 1 ? conv.weights : conv.input)->dtype) * points * channels *
                       static_cast<double>(conv.filter.extent());
  const double products = tiles * points * channels * outputs / machine.costs.issue_width;
  const double transforms =
      m == 1 ? 0 : tiles * points * ((inputs * kInputCycles) + (outputs * kOutputCycles));
  // Such thin layers gain too little for the scratch that their tiles take.
  if (transforms > products) return {std::numeric_limits<double>::infinity(), bytes};
  return {std::max(products, bytes / machine.costs.memory_bytes_in_cycle) + transforms, bytes};
}

}  // namespace

int64_t constant_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->kind == TensorKind::Constant) bytes += tensor->bytes();
  }
  return bytes;
}

std::unordered_map<Tensor, WinogradChoice> choose_winograd_sizes(const Graph& graph,
                                                                 const Machine& machine,
                                                                 int64_t model_bytes) {
  struct Upgrade {
    Tensor tensor;
    WinogradChoice choice;
    double growth;  // In bytes, over the weights as they stand.
    double gain;    // In cycles for each byte, over the next smaller size.
  };
  std::vector<Upgrade> upgrades;
  int64_t largest_result = 0;
  for (const Tensor& tensor : topological_order(graph)) {
    const std::optional<Convolution> conv = match_convolution(tensor);
    if (!conv) continue;
    largest_result = std::max(largest_result, usual_bytes(tensor));
    const Estimate direct = estimate(*conv, 1, machine);
    Estimate best = direct;
    std::optional<ChannelWeights> guard;
    for (const int64_t m : {2, 4}) {
      const Estimate next = estimate(*conv, m, machine);
      if (next.cycles * kMinGain > best.cycles) continue;
      if (is_integer(conv->sum->dtype)) {
        if (!stays_exact(*conv, winograd_matrices(m, true))) continue;
      } else if (!guard) {
        guard = weigh_learned_channels(*conv);
        if (!guard) break;
      }
      upgrades.push_back({tensor,
                          {m, guard},
                          next.weight_bytes - direct.weight_bytes,
                          (best.cycles - next.cycles) / (next.weight_bytes - best.weight_bytes)});
      best = next;
    }
  }
  std::ranges::stable_sort(upgrades, std::greater{}, &Upgrade::gain);
  double budget = (kMaxGrowth * static_cast<double>(model_bytes + largest_result)) -
                  static_cast<double>(constant_bytes(graph) + largest_result);
  std::unordered_map<Tensor, WinogradChoice> sizes;
  std::unordered_map<Tensor, double> spent;
  for (const Upgrade& upgrade : upgrades) {
    const double bytes = upgrade.growth - spent[upgrade.tensor];
    if (bytes <= 0 || bytes > budget) continue;
    budget -= bytes;
    spent[upgrade.tensor] = upgrade.growth;
    sizes[upgrade.tensor] = upgrade.choice;
  }
  return sizes;
}

}  // namespace plait
