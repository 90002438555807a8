// Turns a model over a window of time into a step that computes only each tensor's new frames.
//
//   y[t: 28] = sum(k: 3, x[t + k] * w[k])   =>   ring[slot] = x[0]
//                                                y[0] = sum(k: 3, ring[(slot + k + 1) % 3] * w[k])
//
// A ring has room for the frames that are still needed and for the new ones, so a run that fails
// has overwritten nothing that matters. Where a stride does not divide the step, the window meets
// each of its phases in turn. All of those are then kept, and later layers read them spread apart.
#include <algorithm>
#include <numeric>

#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"
#include "plait/passes/streaming.h"
#include "stream/timeline.h"

namespace plait {
namespace {

constexpr const char* kDelay = "delay";

Array filled(DType dtype, const Shape& shape, int64_t value) {
  const Array array = Array::allocate(dtype, shape);
  const Scalar element = Scalar::from_float(dtype, static_cast<double>(value));
  for (int64_t i = 0, size = array.size(); i < size; ++i) array.set(i, element);
  return array;
}

// A ring then holds what a pad or a slice is made of, once.
Graph without_views(const Graph& model) { return compose_views(isolate_reductions(model)); }

struct Frames {
  int64_t spacing = 1;  // In the input's frames.
  Var fresh;            // Runs over those that a step makes.
  int64_t kept = 0;     // How many of the latest its readers need.
  /// It only dequantizes this one, whose ring then serves for both.
  Tensor narrow;

  Tensor made, ring;
  Index slot;  // Of the first fresh one.
};

class StepBuilder {
 public:
  StepBuilder(const Graph& model, size_t axis, int64_t step)
      : model_(model),
        order_(topological_order(model)),
        streams_(find_streams(model, axis)),
        step_(step),
        runs_in_window_(ceil_div(model.inputs.front()->shape[axis], step)) {
    for (const Tensor& tensor : order_) measure(tensor);
  }

  Graph build() && {
    const int64_t rings = std::ranges::count_if(
        frames_, [](const auto& entry) { return entry.second.kept > entry.second.fresh.extent(); });
    positions_ = placeholder("incremental.positions", DType::UInt32, {rings});
    for (const Tensor& tensor : order_) add(tensor);
    Graph step;
    for (const Tensor& input : model_.inputs)
      step.inputs.push_back(streams_.contains(input) ? frames_.at(input).made : input);
    for (const auto& [name, tensor] : model_.outputs)
      step.outputs.push_back({name, output_for(tensor)});
    if (rings > 0) add_positions();
    for (const auto& [before, after, initial] : variables_) {
      step.inputs.push_back(before);
      step.outputs.push_back({before->name + ".next", after});
      step.initial_state.push_back(initial);
    }
    return step;
  }

 private:
  struct Variable {
    Tensor before, after;
    Array initial;
  };

  const Expr& body_of(const Tensor& tensor) const {
    return streams_.contains(tensor) ? streams_.at(tensor).body : tensor->body;
  }

  // How many frames before the latest one `element` is.
  Index age_of(const Expr& element, const Tensor& reader) const {
    const Stream& source = streams_.at(element->tensor);
    const int64_t spacing = frames_.at(element->tensor).spacing;
    Index frame = element->indices[source.axis];
    Index earlier;
    if (const auto stream = streams_.find(reader); stream != streams_.end()) {
      const Frames& own = frames_.at(reader);
      frame = substitute(frame, {{reader->axes[stream->second.axis], stream->second.last}});
      earlier = (own.fresh.extent() - 1 - Index(own.fresh)) * (own.spacing / spacing);
    }
    return ((source.last - frame) * (source.rate / spacing)) + earlier;
  }

  // The same at its most. A tensor that is computed whole may have guarded reads past the edge.
  int64_t oldest(const Expr& element, const Tensor& reader) const {
    const Stream& source = streams_.at(element->tensor);
    const int64_t age = age_of(element, reader).range().max;
    if (streams_.contains(reader)) return age;
    return std::min(age, source.last * (source.rate / frames_.at(element->tensor).spacing));
  }

  Tensor narrow_source(const Tensor& tensor) const {
    if (!tensor->body || tensor->body->has_reduce) return nullptr;
    Tensor source;
    bool only_scales = true;
    visit(tensor->body, [&](const Expr& node) {
      only_scales &= node->kind != ExprKind::If &&
                     (node->kind != ExprKind::Apply || node->op == Op::Sub || node->op == Op::Mul);
      if (!streams_.contains(node->tensor)) return;
      only_scales &= !source && node->indices == as_indices(tensor->axes) &&
                     node->tensor->shape == tensor->shape;
      source = node->tensor;
    });
    const bool is_narrow =
        only_scales && source &&
        (frames_.at(source).narrow ||
         (is_integer(source->dtype) && byte_size(source->dtype) < byte_size(tensor->dtype)));
    return is_narrow ? source : nullptr;
  }

  void measure(const Tensor& tensor) {
    if (const auto stream = streams_.find(tensor); stream != streams_.end()) {
      const int64_t spacing = std::gcd(step_, stream->second.rate);
      frames_[tensor] = {.spacing = spacing,
                         .fresh = Var("new", step_ / spacing),
                         .narrow = narrow_source(tensor)};
    }
    if (!tensor->body) return;
    for (const Expr& element : find_all(body_of(tensor), ExprKind::Read)) {
      if (!streams_.contains(element->tensor)) continue;
      Frames* source = &frames_.at(element->tensor);
      while (source->narrow) source = &frames_.at(source->narrow);
      source->kept = std::max(source->kept, oldest(element, tensor) + 1);
    }
  }

  Expr from_ring(const Tensor& tensor, std::vector<Index> indices, const Index& age) const {
    const Frames& frames = frames_.at(tensor);
    const auto axis = static_cast<int64_t>(streams_.at(tensor).axis);
    if (frames.narrow) {
      indices[axis] = 0;
      return rewrite(
          substitute(tensor->body, pair_up(tensor->axes, indices)), [&](const Expr& node) {
            return node->tensor == frames.narrow ? from_ring(frames.narrow, indices, age) : node;
          });
    }
    const int64_t slots = frames.ring->shape[0];
    indices.erase(indices.begin() + axis);
    indices.insert(indices.begin(),
                   floor_mod(frames.slot + frames.fresh.extent() - 1 - age + slots, slots));
    return read(frames.ring, indices);
  }

  Expr in_step(const Expr& element, const Tensor& reader) const {
    if (const auto whole = wholes_.find(element->tensor); whole != wholes_.end())
      return read(whole->second, element->indices);
    if (!streams_.contains(element->tensor)) return element;
    const Frames& frames = frames_.at(element->tensor);
    const Index age = age_of(element, reader);
    std::vector<Index> indices = element->indices;
    if (oldest(element, reader) >= frames.fresh.extent())
      return from_ring(element->tensor, indices, age);
    indices[streams_.at(element->tensor).axis] = frames.fresh.extent() - 1 - age;
    return read(frames.made, indices);
  }

  // Time is outermost, and the fresh frames never wrap around its end.
  void add_ring(const Tensor& tensor, size_t axis) {
    Frames& frames = frames_.at(tensor);
    const int64_t fresh = frames.fresh.extent();
    const int64_t blocks = ceil_div(frames.kept, fresh);
    // Clamped, so that it is known to be in range, and can be loaded before any loop.
    const Expr position = apply(Op::Min, read(positions_, {std::ssize(blocks_)}),
                                literal(Scalar::from_int(DType::UInt32, blocks - 1)));
    frames.slot = to_index(position, blocks) * fresh;

    const std::vector<Var> axes = make_axes(frames.made->dims);
    Shape shape{blocks * fresh};
    std::vector<Index> destination{frames.slot + axes[axis]};
    for (size_t other = 0; other < axes.size(); ++other) {
      if (other == axis) continue;
      shape.push_back(axes[other].extent());
      destination.emplace_back(axes[other]);
    }
    const Tensor before =
        placeholder("incremental.ring" + std::to_string(blocks_.size()), tensor->dtype, shape);
    frames.ring = update(before->name + ".next", before, axes, destination,
                         read(frames.made, as_indices(axes)), {kRing});
    const int64_t zero = tensor->quantization ? tensor->quantization->zero_point : 0;
    variables_.push_back({before, frames.ring, filled(tensor->dtype, shape, zero)});
    blocks_.push_back(blocks);
  }

  void add(const Tensor& tensor) {
    if (!tensor->reads_input) return;
    const auto stream = streams_.find(tensor);
    if (stream == streams_.end() && tensor->kind != TensorKind::Compute) {
      wholes_[tensor] = with_producers(tensor, wholes_);
      return;
    }
    TensorNode node = *tensor;
    if (node.body) {
      node.body = rewrite(body_of(tensor), [&](const Expr& each) {
        return each->kind == ExprKind::Read ? in_step(each, tensor) : each;
      });
    }
    if (stream == streams_.end()) {
      wholes_[tensor] = make_tensor(std::move(node));
      return;
    }
    Frames& frames = frames_.at(tensor);
    const size_t axis = stream->second.axis;
    if (node.body) node.axes[axis] = frames.fresh;
    node.shape[axis] = frames.fresh.extent();
    frames.made = make_tensor(std::move(node));
    if (frames.kept > frames.fresh.extent()) add_ring(tensor, axis);
  }

  void add_positions() {
    const Array lengths = Array::allocate(DType::UInt32, positions_->shape);
    for (int64_t i = 0; i < lengths.size(); ++i)
      lengths.set(i, Scalar::from_int(DType::UInt32, blocks_[i]));
    const Tensor next =
        compute("incremental.positions.next", positions_->dims,
                [&](const std::vector<Index>& at) {
                  const Expr following = read(positions_, at) + literal(DType::UInt32, 1);
                  return select(apply(Op::Less, following, read(constant("lengths", lengths), at)),
                                following, literal(DType::UInt32, 0));
                },
                {"advance"});
    variables_.push_back({positions_, next, filled(DType::UInt32, positions_->shape, 0)});
  }

  Tensor output_for(const Tensor& tensor) const {
    const auto stream = streams_.find(tensor);
    if (stream == streams_.end()) return wholes_.contains(tensor) ? wholes_.at(tensor) : tensor;
    const int64_t rate = stream->second.rate;
    if (step_ % rate != 0) {
      fail(ErrorKind::Value,
           "incremental: received a step of {}, expected a multiple of {}, since the output '{}' "
           "has one frame for so many of the input's",
           step_, rate, tensor->name);
    }
    const Frames& frames = frames_.at(tensor);
    const int64_t delay = (runs_in_window_ * frames.fresh.extent()) - 1 - stream->second.last;
    const std::vector<Var> axes = make_axes(frames.made->dims);
    return make_tensor({.kind = TensorKind::Compute,
                        .name = tensor->name,
                        .axes = axes,
                        .body = read(frames.made, as_indices(axes)),
                        .tag = {"identity", {{kDelay, {delay}}}},
                        .quantization = tensor->quantization});
  }

  const Graph& model_;
  std::vector<Tensor> order_;
  Streams streams_;
  int64_t step_, runs_in_window_;
  std::unordered_map<Tensor, Frames> frames_;
  std::unordered_map<Tensor, Tensor> wholes_;
  Tensor positions_;
  std::vector<int64_t> blocks_;  // Of each ring.
  std::vector<Variable> variables_;
};

}  // namespace

Graph incremental(const Graph& model, int64_t axis, int64_t step) {
  if (model.inputs.empty() || !model.initial_state.empty()) {
    fail(ErrorKind::Value,
         "incremental: received a model with {}, expected one over a window of time",
         model.inputs.empty() ? "no inputs" : "hidden state of its own");
  }
  if (const std::vector<Var> sizes = sizes_in(model); !sizes.empty()) {
    fail(ErrorKind::Unsupported,
         "incremental: received a model in which '{}' is free, expected fixed shapes and no random "
         "operators; give the window's shape with shapes= or --shape",
         sizes[0].name());
  }
  const Tensor& input = model.inputs.front();
  const int64_t rank = std::ssize(input->shape);
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::Value,
         "incremental: received the axis {}, expected one of '{}', whose shape is {}", axis,
         input->name, to_string(input->dims));
  }
  const auto time = static_cast<size_t>(floor_mod(axis, rank));
  if (input->shape[time] < 2) {
    fail(ErrorKind::Value,
         "incremental: received the axis {} of the shape {}, expected one with "
         "a window of two frames or more",
         axis, to_string(input->dims));
  }
  if (step < 1 || step > input->shape[time]) {
    fail(ErrorKind::Value,
         "incremental: received a step of {}, expected 1 to the window's {} frames", step,
         input->shape[time]);
  }
  return StepBuilder(without_views(model), time, step).build();
}

std::optional<int64_t> delay_of(const Tensor& output) {
  const auto delay = output->tag.attributes.find(kDelay);
  if (delay == output->tag.attributes.end() || delay->second.empty()) return std::nullopt;
  return delay->second.front();
}

}  // namespace plait
