#include "stream/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "fusion/planning.h"
#include "plait/ir/error.h"
#include "plait/ir/interpreter.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// A tensor that is computed again for each window.
struct Whole {
  std::set<size_t> timed_axes;  // None if time has been summed away, or was never in it.
  Tensor cause;
  bool is_mixed = false;  // Whether each frame depends on all of time.
};

// Keeps the frames at which `condition`, which moves with `time`, holds at every other point.
void keep_where(const Index& condition, const Var& time, Stream& stream) {
  const int64_t stride = condition.stride(time).value_or(0);
  const int64_t least = (condition - (Index(time) * stride)).range().min;
  if (stride > 0) stream.first = std::max(stream.first, ceil_div(-least, stride));
  if (stride < 0) stream.last = std::min(stream.last, floor_div(least, -stride));
}

// `body` for the frames of `stream` alone, where a clamp or a count that differs only near an edge
// simplifies away.
Expr within(const Stream& stream, const Var& time, const Expr& body) {
  if (stream.first >= stream.last) return body;
  const Var inner("inner", stream.last - stream.first + 1);
  return substitute(substitute(body, {{time, Index(inner) + stream.first}}),
                    {{inner, Index(time) - stream.first}});
}

// A constant that is the same for all the frames of `stream`, such as a pool's count, becomes its
// value at the first.
Expr settled(const Expr& element, const Var& time, const Stream& stream) {
  if (element->kind != ExprKind::Read || element->tensor->reads_input || !depends_on(element, time))
    return element;
  const Var frame("frame", stream.last - stream.first + 1);
  const Expr each = substitute(element, {{time, Index(frame) + stream.first}});
  if (each->kind != ExprKind::Read) return element;
  for (size_t axis = 0; axis < each->indices.size(); ++axis) {
    const auto [least, most] = each->indices[axis].range();
    if (least < 0 || most >= each->tensor->shape[axis] || each->indices[axis].is_checked())
      return element;
  }
  const Expr first = substitute(element, {{time, stream.first}});
  const Expr all_same =
      reduce(Op::Min, each->vars, cast(DType::Int32, apply(Op::Equal, each, first)));
  const Graph test{.outputs = {{"same", compute("same", std::vector<Var>(), all_same)}}};
  return interpret(test, {})[0].get(0).as_int() == 1 ? first : element;
}

class Timeline {
 public:
  Timeline(const Graph& graph, size_t axis) : readers_(graph) {
    const Shape& window = graph.inputs.front()->shape;
    for (const Tensor& input : graph.inputs) {
      if (input->shape.size() == window.size() && input->shape[axis] == window[axis]) {
        streams_[input] = {.axis = axis, .last = window[axis] - 1};
      } else {
        wholes_[input] = {{}, input};
      }
    }
  }

  Streams find() && {
    for (const Tensor& tensor : readers_.order()) {
      if (tensor->kind != TensorKind::Input && tensor->reads_input) add(tensor);
    }
    return std::move(streams_);
  }

 private:
  // An importer gives a layer's name to the last of its tensors.
  std::string describe(const Tensor& layer) const {
    Tensor named = layer;
    while (named->name == named->tag.op && readers_.of(named).size() == 1)
      named = readers_.of(named).front();
    if (named->name == named->tag.op) named = layer;
    return fmt::format("'{}' ({})", named->name, layer->tag.op);
  }

  [[noreturn]] void refuse_padding(const Tensor& padded) const {
    fail(ErrorKind::Unsupported,
         "incremental: the result depends on the padding of the layer {}, which is at other frames "
         "in each window; expected a model that does not pad along time, or that uses only frames "
         "that the padding does not reach",
         describe(padded));
  }

  [[noreturn]] void refuse_mixing(const Tensor& cause) const {
    if (cause->kind != TensorKind::Input && cause->kind != TensorKind::Compute) {
      fail(ErrorKind::Unsupported,
           "incremental: the layer {} is a recurrence, a sort or a scatter, which has no form for "
           "the new frames alone; expected a model without one, or one that takes a frame and "
           "carries its own state",
           describe(cause));
    }
    if (cause->kind == TensorKind::Input) {
      fail(ErrorKind::Unsupported,
           "incremental: the input '{}' has no time axis, and a new value of it would change every "
           "frame; expected it only after the layers that keep time",
           cause->name);
    }
    fail(
        ErrorKind::Unsupported,
        "incremental: the layer {} mixes all of time, or depends on a frame's place in the window, "
        "so its frames change with each step; expected such a layer only in the model's head, "
        "after those that keep time",
        describe(cause));
  }

  bool is_timed(const Tensor& tensor) const {
    return streams_.contains(tensor) ||
           (wholes_.contains(tensor) && !wholes_.at(tensor).timed_axes.empty());
  }

  std::vector<Expr> stream_reads(const Expr& expr) const {
    std::vector<Expr> reads = find_all(expr, ExprKind::Read);
    std::erase_if(reads, [&](const Expr& element) { return !streams_.contains(element->tensor); });
    return reads;
  }

  std::set<size_t> timed_axes_of(const Tensor& tensor) const {
    VarSet timed;
    for (const Expr& element : find_all(tensor->body, ExprKind::Read)) {
      if (const auto stream = streams_.find(element->tensor); stream != streams_.end())
        insert_all(timed, element->indices[stream->second.axis].vars());
      if (const auto whole = wholes_.find(element->tensor); whole != wholes_.end()) {
        for (const size_t axis : whole->second.timed_axes)
          insert_all(timed, element->indices[axis].vars());
      }
    }
    std::set<size_t> axes;
    for (size_t axis = 0; axis < tensor->axes.size(); ++axis) {
      if (contains(timed, tensor->axes[axis])) axes.insert(axis);
    }
    return axes;
  }

  bool moves_forward(const Expr& expr, const Var& time) const {
    return std::ranges::any_of(stream_reads(expr), [&](const Expr& element) {
      return element->indices[streams_.at(element->tensor).axis].stride(time).value_or(0) > 0;
    });
  }

  // Each part of a concatenation along time has its own new frames.
  bool joins_streams(const Expr& body, const Var& time) const {
    return std::ranges::any_of(find_all(body, ExprKind::If), [&](const Expr& choice) {
      const auto moves = [&](const Index& condition) { return contains(condition.vars(), time); };
      return std::ranges::any_of(choice->indices, moves) &&
             moves_forward(choice->operands[0], time) && moves_forward(choice->operands[1], time);
    });
  }

  // Leaves out the frames whose windows are clamped or mirrored at an edge.
  void trim_edges(const Var& time, Stream& stream) const {
    const auto is_linear = [&](int64_t first, int64_t last) {
      return std::ranges::all_of(
          stream_reads(within({.first = first, .last = last}, time, stream.body)),
          [&](const Expr& element) { return moves_forward(element, time); });
    };
    const int64_t middle = (stream.first + stream.last) / 2;
    if (is_linear(stream.first, stream.last) || middle >= stream.last ||
        !is_linear(middle, middle + 1))
      return;
    while (!is_linear(stream.first, middle + 1)) ++stream.first;
    while (!is_linear(stream.first, stream.last)) --stream.last;
    stream.body = within(stream, time, stream.body);
  }

  // Takes the side of a choice that the frames away from the edges take.
  Expr inner_side(const Expr& choice, const Var& time, Stream& stream) const {
    Conditions moving, others;
    for (const Index& condition : choice->indices)
      (condition.stride(time).value_or(0) != 0 ? moving : others).push_back(condition);
    if (moving.empty()) return choice;
    const auto fails = std::ranges::find_if(moving, [&](const Index& condition) {
      return substitute(condition, {{time, time.extent() / 2}}).range().max < 0;
    });
    const Expr& then = choice->operands[0];
    const Expr& otherwise = choice->operands[1];
    const bool is_first_timed = !stream_reads(then).empty();
    if (is_first_timed == stream_reads(otherwise).empty() ? is_first_timed
                                                          : fails == moving.end()) {
      for (const Index& condition : moving) keep_where(condition, time, stream);
      return if_then_else(others, then, otherwise);
    }
    keep_where(below(fails == moving.end() ? moving.front() : *fails, 0), time, stream);
    return otherwise;
  }

  std::optional<Stream> as_stream(const Tensor& tensor, size_t axis) const {
    const Var& time = tensor->axes[axis];
    if (joins_streams(tensor->body, time)) return std::nullopt;
    Stream stream{.axis = axis, .rate = 0, .last = time.extent() - 1};
    stream.body = rewrite(tensor->body, [&](const Expr& node) {
      return node->kind == ExprKind::If ? inner_side(node, time, stream) : node;
    });
    if (tensor->body->has_reduce) trim_edges(time, stream);
    for (const Expr& element : stream_reads(stream.body)) {
      const Stream& source = streams_.at(element->tensor);
      const Index& frame = element->indices[source.axis];
      const int64_t rate = frame.stride(time).value_or(0) * source.rate;
      if (rate <= 0 || frame.is_checked() || (stream.rate != 0 && stream.rate != rate))
        return std::nullopt;
      stream.rate = rate;
      keep_where(frame - source.first, time, stream);
      keep_where(source.last - frame, time, stream);
      if (!stream.padded) stream.padded = source.padded;
    }
    if (stream.first <= stream.last) {
      stream.body = rewrite(within(stream, time, stream.body),
                            [&](const Expr& node) { return settled(node, time, stream); });
    }
    const Expr timeless = rewrite(stream.body, [&](const Expr& node) {
      if (!streams_.contains(node->tensor)) return node;
      std::vector<Index> indices = node->indices;
      indices[streams_.at(node->tensor).axis] = 0;
      return read(node->tensor, indices);
    });
    if (stream.rate == 0 || depends_on(timeless, time)) return std::nullopt;
    if (!stream.padded && (stream.first > 0 || stream.last < time.extent() - 1))
      stream.padded = tensor;
    if (stream.first > stream.last) refuse_padding(stream.padded);
    return stream;
  }

  void add_whole(const Tensor& tensor, Whole whole) {
    for (const Expr& element : tensor->body ? stream_reads(tensor->body) : std::vector<Expr>()) {
      const Stream& source = streams_.at(element->tensor);
      const auto [least, most] = element->indices[source.axis].range();
      if (std::max<int64_t>(least, 0) < source.first ||
          std::min(most, element->tensor->shape[source.axis] - 1) > source.last)
        refuse_padding(source.padded);
    }
    wholes_[tensor] = std::move(whole);
  }

  void add(const Tensor& tensor) {
    const bool reads_time =
        std::ranges::any_of(tensor->producers, [&](const Tensor& each) { return is_timed(each); });
    if (reads_time && tensor->kind != TensorKind::Compute) refuse_mixing(tensor);
    const std::set<size_t> axes = reads_time ? timed_axes_of(tensor) : std::set<size_t>();
    Tensor cause;
    bool is_mixed = false;
    for (const Tensor& producer : tensor->producers) {
      const auto whole = wholes_.find(producer);
      if (whole == wholes_.end()) continue;
      cause = whole->second.cause;
      is_mixed |= whole->second.timed_axes.empty() || whole->second.is_mixed;
      // Element-wise work on the way to a pool, as for a variance, is still the head.
      if (!axes.empty() && (tensor->body->has_reduce || (is_mixed && readers_.is_output(tensor))))
        refuse_mixing(cause);
    }
    if (axes.empty()) return add_whole(tensor, {{}, reads_time ? tensor : cause});
    for (const size_t axis : cause ? std::set<size_t>() : axes) {
      if (std::optional<Stream> stream = as_stream(tensor, axis)) {
        streams_[tensor] = std::move(*stream);
        return;
      }
    }
    if (tensor->body->has_reduce) refuse_mixing(tensor);
    add_whole(tensor, {axes, cause ? cause : tensor, is_mixed});
  }

  Readers readers_;
  Streams streams_;
  std::unordered_map<Tensor, Whole> wholes_;
};

}  // namespace

Streams find_streams(const Graph& graph, size_t axis) { return Timeline(graph, axis).find(); }

}  // namespace plait
