// Copies an operand or a result of a product to another layout, where that saves more than it
// costs.
//
//   y[o, p] = sum(c: x[c, p] * w[o, c]), on a caller's channels-first arrays
//   =>  x'[p][c] = x[c, p];  y'[p][o] = sum(c: x'[p][c] * w[o, c]);  y[o, p] = y'[p][o]
//
// choose_layouts suits every intermediate to its kernel, so this is for the graph's ends, and for
// products of two computed operands. The scheduler's own estimates decide. The fusion planner then
// treats a copy like any layer, and makes a large one a few rows at a time.
#include <algorithm>

#include "analysis/access.h"

#include "graph/inlining.h"
#include "layout/estimate.h"
#include "layout/packed_operand.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/packing.h"

namespace plait {
namespace {

// A smaller layer would not win back the time that another kernel takes to compile.
constexpr int64_t kMinProducts = int64_t{1} << 17;
// The estimates are rough, so a near tie goes to the plan that moves nothing.
constexpr double kMinGain = 1.05;

// The reduction of a layer that is worth a thought, or null.
Expr product_in(const Tensor& tensor) {
  Expr sum = tensor->kind == TensorKind::Compute && tensor->sizes.empty()
                 ? find_reduction(tensor->body)
                 : Expr();
  if (!sum || is_transform(sum)) return sum;
  const bool is_large = tensor->size() * element_count(extents_of(sum->axes)) >= kMinProducts;
  return is_large && is_contraction(sum) && !sum->operands[0]->has_reduce &&
                 !is_branch(tensor->body)
             ? sum
             : Expr();
}

Tensor marked(const Tensor& tensor) {
  if (tensor->name.ends_with(kPackedSuffix)) return tensor;
  TensorNode node = *tensor;
  node.name += '.' + std::string(kPackedSuffix);
  return make_tensor(std::move(node));
}

class Packer {
 public:
  Packer(const Graph& graph, Layouts layouts, const ScheduleOptions& options)
      : layouts_(std::move(layouts)), options_(options), readers_(count_readers(graph)) {
    for (const Output& output : graph.outputs) choose_for_result(output.tensor);
  }

  LaidOutGraph pack(const Graph& graph) && {
    Graph packed = rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
      Tensor result = tensor;
      if (const auto ways =
              product_in(tensor) ? allowed_ways(tensor) : std::vector<PackedOperand>();
          !ways.empty()) {
        const auto target = targets_.find(original);
        const Choice best = choose(
            tensor, ways, target != targets_.end() ? target->second : laid_out(original, layouts_));
        if (best.way) result = marked(with_copy(tensor, *best.way));
      }
      if (unpacked_.contains(original)) result = marked(result);
      if (const auto layout = layouts_.find(original); layout != layouts_.end()) {
        const Layout same = layout->second;
        layouts_[result] = same;
      }
      if (!unpacked_.contains(original)) return result;
      TensorNode copy =
          *compute(tensor->name, tensor->axes, read(result, as_indices(tensor->axes)), {kPack});
      copy.quantization = tensor->quantization;
      return make_tensor(std::move(copy));
    });
    Layouts kept;
    for (const Tensor& tensor : topological_order(packed)) kept.insert(layouts_.extract(tensor));
    return {std::move(packed), std::move(kept)};
  }

 private:
  using Targets = std::vector<std::pair<Tensor, Place>>;
  struct Choice {
    double cycles = 0;
    std::optional<PackedOperand> way;
  };

  // An intermediate is laid out for its readers already, unless they multiply two of them, or
  // would gather its windows for a dot product.
  bool may_pack(const Tensor& layer, const PackedOperand& way) const {
    const Expr sum = find_reduction(layer->body);
    if (!layouts_.contains(way.source) || is_transform(sum)) return true;
    const Expr product = term_of(sum).value;
    return std::ranges::none_of(product->operands, is_constant) ||
           dot_terms(product, options_.machine.vector_dot) > 1;
  }

  std::vector<PackedOperand> allowed_ways(const Tensor& layer) const {
    std::vector<PackedOperand> ways = ways_to_pack(layer, layouts_, options_.machine);
    std::erase_if(ways, [&](const PackedOperand& way) { return !may_pack(layer, way); });
    return ways;
  }

  Choice choose(const Tensor& layer, const std::vector<PackedOperand>& ways, const Place& target) {
    // A transform would gather each element several times.
    if (is_transform(find_reduction(layer->body)))
      return {0, ways.empty() ? std::nullopt : std::optional(ways[0])};
    Choice best{estimate_layer(layer, layer->body, target, layouts_, options_)};
    for (const PackedOperand& way : ways) {
      layouts_[way.copy] = way.layout;
      const bool transposes = way.layout.innermost != innermost_axis(way.source, layouts_);
      double cycles = kMinGain * (estimate_layer(layer, way.body, target, layouts_, options_) +
                                  estimate_copy(way.copy, transposes, options_.machine));
      layouts_.erase(way.copy);
      if (cycles < best.cycles) best = {cycles, way};
    }
    return best;
  }

  // Layers that pack one tensor alike share the copy.
  Tensor with_copy(const Tensor& layer, const PackedOperand& way) {
    std::vector<Tensor>& known = copies_[way.source];
    auto same = std::ranges::find_if(known, [&](const Tensor& copy) {
      const Layout& layout = layouts_.at(copy);
      return copy->shape == way.copy->shape && layout.innermost == way.layout.innermost &&
             layout.block == way.layout.block &&
             substitute(copy->body, pair_up(copy->axes, as_indices(way.copy->axes))) ==
                 way.copy->body;
    });
    if (same == known.end()) {
      layouts_[way.copy] = way.layout;
      same = known.insert(known.end(), way.copy);
    }
    return with_producers(with_body(layer, way.body), {{way.copy, *same}});
  }

  // Where each product is stored that is `whole`, or a part of it.
  void find_targets(const Tensor& whole, const Place& place, Targets& found) const {
    if (product_in(whole)) found.emplace_back(whole, place);
    for (const Part& part : find_parts(whole)) {
      const Address address = place.at(part.position);
      find_targets(part.tensor, {address.buffer, part.axes, address.offset}, found);
    }
  }

  void choose_for_result(const Tensor& result) {
    if (result->kind != TensorKind::Compute || !result->sizes.empty() || result->size() == 0)
      return;
    Targets direct;
    Targets through_copy;
    find_targets(result, laid_out(result, {}), direct);
    targets_.insert(direct.begin(), direct.end());
    const std::optional<size_t> axis =
        direct.empty() ? std::nullopt : preferred_axis(result, layouts_);
    if (!axis || readers_.at(result) > 1) return;
    const Place place = laid_out(result, {{result, {*axis}}});
    if (place.offset == flatten(as_indices(place.axes), result->shape)) return;
    find_targets(result, place, through_copy);

    const auto total = [&](const Targets& targets) {
      double cycles = 0;
      for (const auto& [layer, target] : targets)
        cycles += choose(layer, allowed_ways(layer), target).cycles;
      return cycles;
    };
    const bool transforms = std::ranges::any_of(
        direct, [](const auto& each) { return is_transform(find_reduction(each.first->body)); });
    const double copy = estimate_copy(result, true, options_.machine);
    if (!transforms && total(direct) <= kMinGain * (total(through_copy) + copy)) return;
    unpacked_.insert(result);
    layouts_[result] = {*axis};
    for (const auto& [layer, target] : through_copy) targets_.insert_or_assign(layer, target);
  }

  Layouts layouts_;  // Of the old tensors and the new.
  const ScheduleOptions& options_;
  std::unordered_map<Tensor, int> readers_;
  std::unordered_map<Tensor, Place> targets_;
  std::unordered_set<Tensor> unpacked_;
  std::unordered_map<Tensor, std::vector<Tensor>> copies_;  // By their source.
};

}  // namespace

LaidOutGraph pack_operands(const Graph& graph, const Layouts& layouts,
                           const ScheduleOptions& options) {
  return Packer(graph, layouts, options).pack(graph);
}

}  // namespace plait
