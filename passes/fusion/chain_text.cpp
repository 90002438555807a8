// A chain as the steps of a schedule, in the words that place a nest's stages.
//
//   kernel y:
//     split(y, i1, i1.o, i1.i, 2)             SharedLoop{{a, y}, axis 1, length 2,
//     split(y, i1.o, i1.band, i1.step, 135)              band 135}
//     compute_at(a, y, i1.step)
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "fusion/cuts.h"
#include "fusion/planning.h"
#include "plait/ir/error.h"
#include "schedule/schedule_text.h"

namespace plait {
namespace {

// Outside all of a layer's loops.
constexpr std::string_view kRoot = "root";
constexpr int64_t kMaxTurns = 64;

std::string axis_name(size_t axis) { return fmt::format("i{}", axis); }

std::string name_of(const SharedLoop& loop) {
  return axis_name(loop.axis) + (loop.band > 0 ? ".step" : ".o");
}

std::string describe(const Tensor& tensor, const LayerNames& names) {
  std::vector<std::string> axes;
  for (const int64_t extent : tensor->shape)
    axes.push_back(fmt::format("{}: {}", axis_name(axes.size()), extent));
  std::vector<std::string> operands;
  for (const Tensor& producer : tensor->producers) {
    if (producer->kind != TensorKind::Constant) operands.push_back(names.words.at(producer));
  }
  return fmt::format("  # {}[{}]{}{}\n", names.words.at(tensor), fmt::join(axes, ", "),
                     operands.empty() ? "" : " reads ", fmt::join(operands, ", "));
}

Schedule steps_of(const Chain& chain, const LayerNames& names) {
  Schedule steps;
  for (const SharedLoop& loop : chain.loops) {
    const std::string& layer = names.words.at(loop.tensors.back());
    const std::string axis = axis_name(loop.axis);
    steps.emplace_back(step::Split{layer, axis, axis + ".o", axis + ".i", loop.length});
    if (loop.period > 1)
      steps.emplace_back(step::Split{layer, axis + ".i", axis + ".turn", axis + ".j", loop.period});
    if (loop.band > 0)
      steps.emplace_back(step::Split{layer, axis + ".o", axis + ".band", name_of(loop), loop.band});
  }
  for (const Tensor& tensor : std::span(chain.tensors).first(chain.tensors.size() - 1)) {
    step::ComputeAt at{names.words.at(tensor), names.words.at(chain.tensors.back()),
                       std::string(kRoot)};
    for (const SharedLoop& loop : chain.loops) {
      if (tensor != loop.tensors.back() && holds(loop.tensors, tensor))
        at = {at.stage, names.words.at(loop.tensors.back()), name_of(loop)};
    }
    steps.emplace_back(std::move(at));
  }
  return steps;
}

using Layers = std::unordered_map<std::string, Tensor>;

class ChainReader {
 public:
  ChainReader(Tensor result, const Layers& layers, const Readers& readers)
      : result_(std::move(result)), layers_(layers), readers_(readers) {}

  Chain read(const Schedule& steps) && {
    for (const Step& step : steps) {
      step_ = &step;
      std::visit([&](const auto& details) { apply(details); }, step);
    }
    for (const Step& step : steps) {
      step_ = &step;
      if (const auto* at = std::get_if<step::ComputeAt>(&step)) require_in_kernel(at->consumer);
      if (const auto* split = std::get_if<step::Split>(&step)) require_in_kernel(split->stage);
    }
    Chain chain{{result_}};
    for (const auto& [tensor, site] : sites_) chain.tensors.push_back(tensor);
    const auto position = [&](const Tensor& tensor) { return readers_.position(tensor); };
    std::ranges::sort(chain.tensors, {}, position);
    for (const Tensor& owner : std::views::reverse(chain.tensors)) {
      for (size_t depth = 0; depth < loops_[owner].size(); ++depth) {
        SharedLoop& loop = chain.loops.emplace_back(loops_[owner][depth].loop);
        std::ranges::copy_if(
            chain.tensors, std::back_inserter(loop.tensors),
            [&](const Tensor& each) { return each == owner || is_inside(each, owner, depth); });
      }
    }
    check_chain(chain, readers_);
    return chain;
  }

 private:
  struct NamedLoop {
    std::string name, inner;
    SharedLoop loop;
  };
  struct Site {
    Tensor consumer;
    size_t depth = 0;  // How many of its loops are around.
  };

  void require(bool is_so, std::string_view reason) const {
    if (!is_so) fail(ErrorKind::Value, "{}: {}", to_string(*step_), reason);
  }

  const Tensor& layer(const std::string& name) const {
    require(layers_.contains(name), "there is no layer " + name);
    return layers_.at(name);
  }

  void require_in_kernel(const std::string& name) const {
    require(layer(name) == result_ || sites_.contains(layer(name)),
            name + " is not in this kernel");
  }

  bool is_inside(const Tensor& tensor, const Tensor& owner, size_t depth) const {
    const auto site = sites_.find(tensor);
    if (site == sites_.end()) return false;
    const auto& [consumer, around] = site->second;
    return consumer == owner ? around > depth : is_inside(consumer, owner, depth);
  }

  void apply(const step::Split& split) {
    const Tensor& tensor = layer(split.stage);
    std::vector<NamedLoop>& loops = loops_[tensor];
    require(split.factor > 0, "the factor must be positive");
    for (const std::string& name : {split.outer, split.inner}) {
      require(name != kRoot && std::ranges::count(loops, name, &NamedLoop::name) == 0,
              "there is already a loop " + name);
    }
    if (const auto known = std::ranges::find(loops, split.loop, &NamedLoop::name);
        known != loops.end()) {
      require(known->loop.band == 0, "the loop is already cut into bands");
      known->name = split.inner;
      require(split.factor <= tensor->size(), "the factor is larger than the layer");
      known->loop.band = split.factor;
      return;
    }
    if (const auto known = std::ranges::find(loops, split.loop, &NamedLoop::inner);
        known != loops.end()) {
      require(split.factor <= kMaxTurns, "the factor must be at most 64");
      known->loop.period = split.factor;
      return;
    }
    size_t axis = 0;
    while (axis < tensor->shape.size() && axis_name(axis) != split.loop) ++axis;
    require(axis < tensor->shape.size(), "there is no loop " + split.loop);
    require(split.factor < tensor->shape[axis], "the factor must be less than the axis's length");
    loops.push_back({split.outer, split.inner, {.axis = axis, .length = split.factor}});
  }

  void apply(const step::ComputeAt& at) {
    const Tensor& tensor = layer(at.stage);
    const Tensor& consumer = layer(at.consumer);
    require(readers_.position(tensor) < readers_.position(consumer) &&
                readers_.position(consumer) <= readers_.position(result_),
            at.consumer + " does not come after " + at.stage + " in this kernel");
    const std::vector<NamedLoop>& loops = loops_[consumer];
    const auto loop = std::ranges::find(loops, at.loop, &NamedLoop::name);
    require(at.loop == kRoot || loop != loops.end(),
            fmt::format("expected root, or a loop over blocks that an earlier split of {} made",
                        at.consumer));
    sites_[tensor] = {consumer,
                      at.loop == kRoot ? 0 : static_cast<size_t>(loop - loops.begin()) + 1};
  }

  void apply(const auto& /*other*/) const {
    require(false, "a kernel takes only split and compute_at; the other steps are a nest's");
  }

  Tensor result_;
  const Layers& layers_;
  const Readers& readers_;
  const Step* step_ = nullptr;
  std::unordered_map<Tensor, std::vector<NamedLoop>> loops_;
  std::unordered_map<Tensor, Site> sites_;
};

}  // namespace

LayerNames::LayerNames(const Graph& graph, std::string prefix) : prefix(std::move(prefix)) {
  Words unique('.');
  std::vector<Tensor> order = topological_order(graph);
  std::erase_if(order, [](const Tensor& tensor) { return tensor->kind == TensorKind::Constant; });
  std::ranges::stable_partition(
      order, [](const Tensor& tensor) { return tensor->kind != TensorKind::Input; });
  for (const Tensor& tensor : order) words[tensor] = this->prefix + unique.take(tensor->name);
}

std::string print_kernel(const Chain& chain, const LayerNames& names) {
  std::string text = fmt::format("{}{}:\n", kKernelPrefix, names.words.at(chain.tensors.back()));
  for (const Tensor& tensor : chain.tensors) text += describe(tensor, names);
  for (const Step& step : steps_of(chain, names)) text += "  " + to_string(step) + '\n';
  return text;
}

std::vector<Chain> place_by_hand(const Graph& graph, const LayerNames& names,
                                 const Schedules& schedules) {
  if (schedules.empty()) return {};
  const Readers readers(graph);
  Layers layers;
  std::vector<std::string> known;
  std::vector<std::string> steps_of_scans;
  for (const Tensor& tensor : readers.order()) {
    if (tensor->recurrence) steps_of_scans.push_back(names.prefix_in(tensor));
    if (can_end_chain(tensor)) layers[known.emplace_back(names.words.at(tensor))] = tensor;
  }
  std::vector<Chain> chains;
  std::unordered_map<Tensor, std::string> kernels;
  for (const auto& [heading, steps] : schedules) {
    if (!heading.starts_with(kKernelPrefix)) continue;
    const std::string name = heading.substr(kKernelPrefix.size());
    const auto is_in = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (!is_in(names.prefix) || std::ranges::any_of(steps_of_scans, is_in)) continue;
    if (!layers.contains(name)) {
      fail(ErrorKind::Value, "schedule: received the kernel {}, expected one of [{}]", name,
           fmt::join(known, ", "));
    }
    try {
      chains.push_back(ChainReader(layers.at(name), layers, readers).read(steps));
    } catch (const Error& error) {
      fail(error.kind(), "schedule, {}: {}", heading, error.what());
    }
    for (const Tensor& tensor : steps.empty() ? std::vector<Tensor>() : chains.back().tensors) {
      if (const auto [other, is_new] = kernels.try_emplace(tensor, name); !is_new) {
        fail(ErrorKind::Value, "schedule, {}: {} is in the kernel {} too", heading,
             names.words.at(tensor), other->second);
      }
    }
  }
  // A kernel with no steps gives way to one that places its layer.
  std::erase_if(chains, [&](const Chain& chain) {
    return chain.is_plain() && kernels.contains(chain.tensors[0]);
  });
  return chains;
}

}  // namespace plait
