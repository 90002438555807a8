// Makes one Extern of each run of layers that is cheaper together.
//
//   a = extern(x);  b = extern(a);  y = extern(a, b)   =>   y = extern(x)
//
// The layers are put in order, and any stretch of them may be a run. What one costs does not depend
// on the others, so the cheapest plan is a shortest path, as for the RAM of chains. Each of
// its runs is then cut so that the most transfers have a call to run beside.
#include <algorithm>
#include <map>

#include "analysis/access.h"
#include "fusion/planning.h"
#include "graph/inlining.h"
#include "offload/calls.h"
#include "offload/run.h"
#include "offload/tiling.h"

namespace plait::accelerator {
namespace {

constexpr size_t kMaxLayers = 12;
constexpr std::array<int64_t, 10> kBands{1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
// More bands than the first few that fit only repeat more rows.
constexpr int kBandCountsTried = 3;

// An operand that two layouts have made the same as another call's result is that result.
Tensor source_of(const Tensor& operand) {
  if (operand->kind != TensorKind::Compute || operand->body->kind != ExprKind::Read) return operand;
  const Tensor& source = operand->body->tensor;
  const bool is_same = source->kernel && source->size() == operand->size() &&
                       flatten(operand->body->indices, source->shape) ==
                           flatten(as_indices(operand->axes), operand->shape);
  return is_same ? source : operand;
}

Graph with_direct_operands(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) {
    if (!tensor->kernel) return tensor;
    TensorNode node = *tensor;
    for (Tensor& operand : node.operands) operand = source_of(operand);
    return node.operands == tensor->operands ? tensor : make_tensor(std::move(node));
  });
}

class Joiner {
 public:
  Joiner(const Graph& graph, const std::unordered_map<const Kernel*, DeviceLayer>& known)
      : graph_(with_direct_operands(graph)), readers_(graph_) {
    // Branches that start from one tensor come side by side, and can then share its rows.
    std::unordered_map<Tensor, int> depths;
    for (const Tensor& tensor : readers_.order()) {
      const bool is_layer = known.contains(tensor->kernel.get());
      int depth = 0;
      for (const Tensor& producer : tensor->producers) depth = std::max(depth, depths[producer]);
      depths[tensor] = depth + (is_layer ? 1 : 0);
      if (is_layer) tensors_.push_back(tensor);
    }
    std::ranges::stable_sort(tensors_, {}, [&](const Tensor& tensor) { return depths.at(tensor); });
    for (const Tensor& tensor : tensors_) {
      positions_[tensor] = layers_.size();
      layers_.push_back(on_shared_buffers(known.at(tensor->kernel.get()), tensor));
    }
    for (const Tensor& tensor : readers_.order()) {
      size_t after = positions_.contains(tensor) ? positions_.at(tensor) + 1 : 0;
      for (const Tensor& producer : tensor->producers)
        after = std::max(after, needs_layers_[producer]);
      needs_layers_[tensor] = after;
    }
  }

  Graph join(bool saves_ram, ScratchpadPlan& plan) && {
    for (const Stretch& stretch : cheapest(saves_ram)) {
      if (!stretch.run) {
        add_to_plan(layers_[stretch.first].match, tensors_[stretch.first]->name, plan);
        continue;
      }
      stretch.run->add_to(plan);
      const auto shared = std::make_shared<const Stretch>(stretch);
      for (size_t i = stretch.first; i < stretch.end; ++i) stretches_[tensors_[i]] = shared;
    }
    for (const Tensor& tensor : readers_.order()) {
      if (!stretches_.contains(tensor)) rebuild(tensor);
    }
    Graph result = graph_;
    for (Output& output : result.outputs) output.tensor = rebuild(output.tensor);
    return result;
  }

 private:
  struct Stretch {
    size_t first = 0, end = 0;
    std::optional<Run> run;  // None for a layer on its own.
    int64_t cost = 0;
  };

  const Buffer& buffer_of(const Tensor& tensor) {
    Buffer& buffer = buffers_[tensor];
    if (!buffer) {
      buffer = tensor->kind == TensorKind::Constant
                   ? constant_buffer(tensor->name, tensor->data)
                   : make_buffer(tensor->name, tensor->dtype, tensor->size(), Space::Arena);
      in_buffer_[buffer] = tensor;
    }
    return buffer;
  }

  DeviceLayer on_shared_buffers(DeviceLayer layer, const Tensor& tensor) {
    const std::vector<Buffer>& parameters = tensor->kernel->parameters;
    for (auto& [symbol, home] : layer.homes) {
      const size_t i = std::ranges::find(parameters, home.start.buffer) - parameters.begin();
      home.start.buffer = buffer_of(i < tensor->operands.size() ? tensor->operands[i] : tensor);
    }
    return layer;
  }

  bool is_within(const Tensor& tensor, size_t first, size_t end) const {
    const auto position = positions_.find(tensor);
    return position != positions_.end() && position->second >= first && position->second < end;
  }

  // The CPU cannot work in the middle of a run.
  bool can_run(size_t first, size_t end) const {
    for (size_t i = first; i < end; ++i) {
      const auto is_ready = [&](const Tensor& operand) {
        return is_within(operand, first, end) || needs_layers_.at(operand) <= first;
      };
      if (!can_join(layers_[i].match) || !std::ranges::all_of(tensors_[i]->operands, is_ready))
        return false;
    }
    return true;
  }

  std::vector<Tensor> results_of(size_t first, size_t end) const {
    std::vector<Tensor> results;
    const auto is_inside = [&](const Tensor& reader) { return is_within(reader, first, end); };
    for (const Tensor& tensor : std::span(tensors_).subspan(first, end - first)) {
      if (readers_.is_output(tensor) || !std::ranges::all_of(readers_.of(tensor), is_inside))
        results.push_back(tensor);
    }
    return results;
  }

  // More bands cost more bytes, but may hide more of them.
  std::optional<Run> cheapest_run(size_t first, size_t end,
                                  int64_t (Traffic::*price)() const = &Traffic::cost) const {
    const std::span<const DeviceLayer> layers = std::span(layers_).subspan(first, end - first);
    std::unordered_set<Buffer> stored;
    for (const Tensor& result : results_of(first, end)) {
      // They share one tensor.
      if (result->dtype != tensors_[end - 1]->dtype) return std::nullopt;
      stored.insert(buffers_.at(result));
    }
    int64_t room = 0;
    for (const Operand& operand : layers[0].match.primitive->operands)
      room = std::max(room, operand.memory ? operand.memory->bytes : 0);
    std::optional<Run> best;
    int tried = 0;
    for (const int64_t bands : kBands) {
      bool fits = false;
      for (const RunShape& shape :
           {RunShape{bands, INT64_MAX, true}, RunShape{bands, room / 4}, RunShape{bands, room / 8},
            RunShape{bands, room / 16}, RunShape{bands, room / 16, true}}) {
        std::optional<RunSteps> steps = list_steps(layers, stored, shape);
        std::optional<Run> run = steps ? place_blocks(std::move(*steps)) : std::nullopt;
        fits |= run.has_value();
        if (run && (!best || (run->traffic.*price)() < (best->traffic.*price)()))
          best = std::move(run);
      }
      if (price == &Traffic::cost && fits && (bands == 1 || ++tried == kBandCountsTried)) break;
    }
    return best;
  }

  // In the order of their first layers.
  std::vector<Stretch> list_stretches() const {
    std::vector<Stretch> stretches;
    for (size_t first = 0; first < layers_.size(); ++first) {
      stretches.push_back(
          {first, first + 1, std::nullopt, traffic_of(layers_[first].match).cost()});
      // A run that does not fit may with one more layer, which ends a branch.
      int misses = 0;
      const size_t most = std::min(first + kMaxLayers, layers_.size());
      for (size_t end = first + 2; end <= most && misses < 3 && can_run(first, end); ++end) {
        const std::optional<Run> run = cheapest_run(first, end);
        misses = run ? 0 : misses + 1;
        if (run) stretches.push_back({first, end, run, run->traffic.cost()});
      }
    }
    return stretches;
  }

  // What it reads and writes in the arena, and what waits there for later layers.
  int64_t ram_of(const Stretch& stretch) const {
    const std::vector<Tensor> results = results_of(stretch.first, stretch.end);
    std::unordered_set<Tensor> held(results.begin(), results.end());
    for (size_t i = stretch.first; i < tensors_.size(); ++i) {
      for (const Tensor& operand : tensors_[i]->operands) {
        const bool is_made_by_cpu = operand->depends_on_input && operand->body;
        if (is_within(operand, 0, stretch.first) || (i < stretch.end && is_made_by_cpu))
          held.insert(operand);
      }
    }
    int64_t bytes = 0;
    for (const Tensor& tensor : held) bytes += usual_bytes(tensor);
    return bytes;
  }

  // Drops those that need more than some plan does throughout.
  void keep_smallest(std::vector<Stretch>& stretches) const {
    std::vector<int64_t> peaks(layers_.size() + 1, INT64_MAX);
    peaks[0] = 0;
    for (const Stretch& each : stretches)
      peaks[each.end] = std::min(peaks[each.end], std::max(peaks[each.first], ram_of(each)));
    std::erase_if(stretches, [&](const Stretch& each) { return ram_of(each) > peaks.back(); });
  }

  std::vector<Stretch> cheapest(bool saves_ram) const {
    std::vector<Stretch> offered = list_stretches();
    if (saves_ram) keep_smallest(offered);
    std::vector<int64_t> costs(layers_.size() + 1, INT64_MAX);
    std::vector<Stretch> ending(layers_.size() + 1);
    costs[0] = 0;
    for (Stretch& stretch : offered) {
      // The costs are never negative, so this also skips what no plan reaches.
      if (stretch.cost >= costs[stretch.end] - costs[stretch.first]) continue;
      costs[stretch.end] = costs[stretch.first] + stretch.cost;
      ending[stretch.end] = std::move(stretch);
    }
    std::vector<Stretch> stretches;
    for (size_t end = layers_.size(); end > 0; end = ending[end].first)
      stretches.push_back(ending[end]);
    std::ranges::reverse(stretches);
    for (Stretch& stretch : stretches) {
      if (!can_run(stretch.first, stretch.end)) continue;
      const Match& match = layers_[stretch.first].match;
      const Traffic before = stretch.run ? stretch.run->traffic : traffic_of(match);
      std::optional<Run> quickest = cheapest_run(stretch.first, stretch.end, &Traffic::delay);
      if (quickest && quickest->traffic.delay() < before.delay()) stretch.run = std::move(quickest);
    }
    return stretches;
  }

  // Several results lie end to end in the Extern, and each becomes a view of it.
  void add_extern(const Stretch& stretch, const Run& run) {
    const std::vector<Tensor> results = results_of(stretch.first, stretch.end);
    const Tensor& last = results.back();
    std::unordered_map<Buffer, int64_t> starts;
    int64_t size = 0;
    for (const Tensor& result : results)
      size = (starts[buffers_.at(result)] = round_up(size, kAlignment)) + result->size();
    const Buffer whole = make_buffer(last->name, last->dtype, size, Space::Output);
    Kernel kernel{.name = "run", .body = redirect(run.build(), [&](const Address& address) {
                                   const auto start = starts.find(address.buffer);
                                   return start == starts.end()
                                              ? address
                                              : Address{whole, address.offset + start->second};
                                 })};
    TensorNode node{.kind = TensorKind::Extern,
                    .name = last->name,
                    .dtype = last->dtype,
                    .shape = results.size() == 1 ? last->shape : Shape{size}};
    visit_accesses(kernel.body, [&](const Address& address, bool) {
      if (address.buffer == whole || std::ranges::count(kernel.parameters, address.buffer) > 0)
        return;
      kernel.parameters.push_back(address.buffer);
      node.operands.push_back(rebuild(in_buffer_.at(address.buffer)));
    });
    kernel.parameters.push_back(whole);
    node.kernel = std::make_shared<const Kernel>(std::move(kernel));
    for (size_t i = stretch.first; i < stretch.end; ++i) add_ops(tensors_[i], node.merged);
    node.tag.op = node.merged.back();
    node.merged.pop_back();
    const Tensor joined = make_tensor(std::move(node));
    for (const Tensor& result : results) {
      const auto element = [&](const std::vector<Index>& at) {
        return read(joined, {flatten(at, result->shape) + starts.at(buffers_.at(result))});
      };
      rebuilt_[result] =
          results.size() == 1 ? joined : compute(result->name, result->dims, element, {"slice"});
    }
  }

  Tensor rebuild(const Tensor& tensor) {
    if (rebuilt_.contains(tensor)) return rebuilt_.at(tensor);
    if (const auto found = stretches_.find(tensor); found != stretches_.end()) {
      if (const std::optional<Run>& run = found->second->run) add_extern(*found->second, *run);
      return rebuilt_.at(tensor);
    }
    for (const Tensor& producer : tensor->producers) rebuild(producer);
    return rebuilt_[tensor] = with_producers(tensor, rebuilt_);
  }

  Graph graph_;
  Readers readers_;
  std::vector<Tensor> tensors_;  // Those of `layers_`.
  std::vector<DeviceLayer> layers_;
  std::unordered_map<Tensor, size_t> positions_;
  std::unordered_map<Tensor, size_t> needs_layers_;  // How many of the first.
  std::unordered_map<Tensor, Buffer> buffers_;
  std::unordered_map<Buffer, Tensor> in_buffer_;
  std::unordered_map<Tensor, std::shared_ptr<const Stretch>> stretches_;
  std::unordered_map<Tensor, Tensor> rebuilt_;
};

}  // namespace

Graph join_layers(const Graph& graph, const std::unordered_map<const Kernel*, DeviceLayer>& layers,
                  bool saves_ram, ScratchpadPlan& plan) {
  return layers.empty() ? graph : Joiner(compose_views(graph), layers).join(saves_ram, plan);
}

}  // namespace plait::accelerator
