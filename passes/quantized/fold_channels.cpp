// Drops the channels of integer layers that cannot affect a result, with their weights.
//
//   h[c: 8] = sum(k: x[k] * v[c, k]) + b[c], where v[4..8, k] is 0
//   y[o] = sum(c: 8, h[c] * w[o, c])
//   =>  h[c: 4] = ...;  y[o] = sum(c: 4, h[c] * w'[o, c]) + t[o]
//
// A channel is the last axis. It runs through depthwise layers, pools and element-wise work, and
// ends in the sums that mix channels. It goes if what it adds to each of those is constant.
#include <algorithm>
#include <map>
#include <set>

#include "analysis/access.h"
#include "analysis/channels.h"
#include "graph/constant_operands.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// Dot-product instructions take four bytes at a time.
constexpr size_t kChannelMultiple = 4;

// Variables that range over the same channels, and so must lose the same ones.
class ChannelClasses {
 public:
  explicit ChannelClasses(const Graph& graph) {
    for (const Tensor& tensor : row_major_tensors(graph)) pin(tensor->axes);
    for (const Tensor& tensor : topological_order(graph)) {
      if (tensor->body) survey(tensor);
    }
    std::set<Var> roots;
    for (const Var& var : pinned_) roots.insert(root(var));
    pinned_ = std::move(roots);
  }

  Var root(const Var& var) {
    Var top = var;
    while (parents_.contains(top)) top = parents_.at(top);
    if (top != var) parents_[var] = top;
    return top;
  }

  /// The tensors that sum over each class that may lose channels.
  std::map<Var, std::vector<Tensor>> mixers() {
    std::map<Var, std::vector<Tensor>> by_class;
    for (const Tensor& tensor : summing_) {
      const Var top = root(find_reduction(tensor->body)->axes.back());
      if (!pinned_.contains(top)) by_class[top].push_back(tensor);
    }
    return by_class;
  }

 private:
  void pin(std::span<const Var> vars) { pinned_.insert(vars.begin(), vars.end()); }
  void pin_all_but_last(std::span<const Var> vars) { pin(vars.first(vars.size() - 1)); }

  void survey(const Tensor& tensor) {
    if (!ConstantChannels::can_follow(tensor)) {
      pin(tensor->axes);
      for (const Tensor& producer : tensor->producers) pin(producer->axes);
      for (const Expr& reduction : find_all(tensor->body, ExprKind::Reduce)) pin(reduction->axes);
      return;
    }
    pin_all_but_last(tensor->axes);
    if (tensor->axes.back().is_free()) pin(tensor->axes);
    visit(tensor->body, [&](const Expr& node) {
      if (node->kind == ExprKind::Read) return survey_read(node);
      for (const Index& index : node->indices) pin(index.vars());
      if (node->kind != ExprKind::Reduce) return;
      if (node->op != Op::Add || !is_integer(node->dtype) || node->axes.back().is_free())
        return pin(node->axes);
      pin_all_but_last(node->axes);
      summing_.push_back(tensor);
    });
  }

  void survey_read(const Expr& element) {
    const Tensor& source = element->tensor;
    for (size_t axis = 0; axis < source->shape.size(); ++axis) {
      const Var var = element->indices[axis].as_var();
      const Var own = source->kind == TensorKind::Compute ? source->axes[axis] : Var();
      const bool is_whole = var && !var.is_free() && source->dims[axis] == var.extent();
      if (is_whole && own) {
        if (root(var) != root(own)) parents_[root(var)] = root(own);
      } else if (!is_whole || source->kind != TensorKind::Constant) {
        pin(element->indices[axis].vars());
        if (own) pinned_.insert(own);
      }
    }
  }

  std::map<Var, Var> parents_;
  std::set<Var> pinned_;
  std::vector<Tensor> summing_;
};

// The slices of `array` at `positions` along `axis`.
Array take(const Array& array, size_t axis, const std::vector<int64_t>& positions) {
  Shape shape = array.shape;
  shape[axis] = std::ssize(positions);
  const Array result = Array::allocate(array.dtype, shape);
  const int64_t slice_bytes =
      byte_size(array.dtype) * element_count({shape.begin() + axis + 1, shape.end()});
  std::byte* next = result.data.get();
  for (int64_t start = 0; start < array.bytes(); start += array.shape[axis] * slice_bytes) {
    for (const int64_t position : positions) {
      next = std::copy_n(array.data.get() + start + (position * slice_bytes), slice_bytes, next);
    }
  }
  return result;
}

class ChannelFolder {
 public:
  explicit ChannelFolder(const Graph& graph) : classes_(graph), constants_(graph) {
    for (const auto& [root, mixers] : classes_.mixers()) choose(root, mixers);
  }

  Graph fold(const Graph& graph) {
    if (kept_.empty()) return graph;
    std::unordered_map<Tensor, Tensor> narrowed;
    for (const Tensor& tensor : topological_order(graph)) {
      narrowed[tensor] = narrow(with_correction(tensor), narrowed);
    }
    Graph result = graph;
    for (Output& output : result.outputs) output.tensor = narrowed.at(output.tensor);
    return result;
  }

 private:
  // What `channel` adds to each of the mixer's own channels, if that is constant.
  std::optional<std::vector<Scalar>> contribution(const Tensor& mixer, int64_t channel) const {
    const Expr sum = find_reduction(mixer->body);
    const auto taps = std::span(sum->axes).first(sum->axes.size() - 1);
    std::vector<Scalar> values;
    for (int64_t own = 0; own < mixer->shape.back(); ++own) {
      ConstantChannels::Point point{{mixer->axes.back(), own}, {sum->axes.back(), channel}};
      const std::optional<Scalar> value = constants_.sum_of(sum->operands[0], taps, point);
      if (!value) return std::nullopt;
      values.push_back(*value);
    }
    return values;
  }

  void choose(const Var& root, const std::vector<Tensor>& mixers) {
    std::vector<int64_t> kept;
    std::vector<int64_t> dropped;
    for (int64_t channel = 0; channel < root.extent(); ++channel) {
      const auto is_constant = [&](const Tensor& mixer) {
        return contribution(mixer, channel).has_value();
      };
      (std::ranges::all_of(mixers, is_constant) ? dropped : kept).push_back(channel);
    }
    while (!dropped.empty() && (kept.empty() || kept.size() % kChannelMultiple != 0)) {
      kept.push_back(dropped.back());
      dropped.pop_back();
    }
    if (dropped.empty()) return;

    kept_[root] = std::move(kept);
    for (const Tensor& mixer : mixers) corrections_[mixer] = total_of(mixer, dropped);
  }

  Array total_of(const Tensor& mixer, const std::vector<int64_t>& channels) const {
    const Array total = Array::allocate(find_reduction(mixer->body)->dtype, {mixer->shape.back()});
    std::fill_n(total.data.get(), total.bytes(), std::byte{0});
    for (const int64_t channel : channels) {
      const std::vector<Scalar> values = contribution(mixer, channel).value();
      for (int64_t own = 0; own < std::ssize(values); ++own) {
        total.set(own, apply(Op::Add, total.get(own), values[own]));
      }
    }
    return total;
  }

  // Right only once `narrow` has taken the dropped channels out of the sum.
  Tensor with_correction(const Tensor& tensor) const {
    const auto found = corrections_.find(tensor);
    if (found == corrections_.end()) return tensor;
    const Expr sum = find_reduction(tensor->body);
    return replace_sum(tensor, sum, sum,
                       read(constant(tensor->name, found->second), {tensor->axes.back()}));
  }

  const std::vector<int64_t>* kept_of(const Var& var) {
    const auto found = var ? kept_.find(classes_.root(var)) : kept_.end();
    return found == kept_.end() ? nullptr : &found->second;
  }

  // Gives `vars` their new extents, and records that in `renaming`.
  std::vector<Var> narrow(std::vector<Var> vars, Substitution& renaming) {
    for (Var& var : vars) {
      if (const std::vector<int64_t>* kept = kept_of(var)) {
        renaming.emplace_back(var, Var(var.name(), std::ssize(*kept)));
        var = renaming.back().second.as_var();
      }
    }
    return vars;
  }

  Tensor narrow(const Tensor& tensor, const std::unordered_map<Tensor, Tensor>& narrowed) {
    const ExprRewriter narrow_node = [&](const Expr& node) {
      if (node->kind == ExprKind::Reduce) {
        Substitution renaming;
        const std::vector<Var> axes = narrow(node->axes, renaming);
        return reduce(node->op, axes, substitute(node->operands[0], renaming));
      }
      if (node->kind != ExprKind::Read) return node;
      const auto known = narrowed.find(node->tensor);
      // The one tensor that the graph lacked is the new bias.
      Tensor source = known != narrowed.end() ? known->second : narrow(node->tensor, narrowed);
      for (size_t axis = 0; source->kind == TensorKind::Constant && axis < source->shape.size();
           ++axis) {
        const std::vector<int64_t>* kept = kept_of(node->indices[axis].as_var());
        if (kept != nullptr) source = constant(source->name, take(source->data, axis, *kept));
      }
      return read(source, node->indices);
    };
    if (!tensor->body && !tensor->is_opaque()) return tensor;

    TensorNode node = *tensor;
    for (Tensor& operand : node.operands) operand = narrowed.at(operand);
    if (node.is_opaque()) return make_tensor(std::move(node));
    Substitution renaming;
    node.axes = narrow(node.axes, renaming);
    node.body = substitute(rewrite(node.body, narrow_node), renaming);
    for (Index& index : node.destination) index = rewrite(index, narrow_node);
    if (node.base) {
      node.base = narrowed.at(node.base);
    } else {
      node.shape = extents_of(node.axes);
    }
    return make_tensor(std::move(node));
  }

  ChannelClasses classes_;
  ConstantChannels constants_;
  std::map<Var, std::vector<int64_t>> kept_;  // By the root of the class.
  std::unordered_map<Tensor, Array> corrections_;
};

}  // namespace

Graph fold_channels(const Graph& graph) { return ChannelFolder(graph).fold(graph); }

}  // namespace plait
