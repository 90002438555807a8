#include "stream/fed_rows.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/subexpressions.h"
#include "fusion/cuts.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

constexpr const char* kRowAxis = "row_axis";

// The first two members are those that end the header's context.
constexpr const char* kReadRows = R"(struct {{
  int (*read_row)(void *camera, int32_t row, void *into);
  void *camera;
}} reader;
memcpy(&reader, callback, sizeof reader);
for (; row < end; ++row) {{
  if (reader.read_row(reader.camera, row, (char *)ring + row % {} * {})) return 1;
}})";

// An image's channels are the shorter of its second and last axes.
size_t axis_of_rows(const Shape& shape) {
  if (shape.size() == 4 && shape[1] < shape[3] && shape[2] > 1) return 2;
  return shape.size() > 2 && shape[0] <= shape[1] && (shape.size() > 3 || shape[0] <= 4) ? 1 : 0;
}

size_t axis_of(const Tensor& input) { return row_axis_of(input).value_or(0); }

}  // namespace

std::optional<size_t> row_axis_of(const Tensor& tensor) {
  if (tensor->kind != TensorKind::Input) return std::nullopt;
  const auto axis = tensor->tag.attributes.find(kRowAxis);
  return axis == tensor->tag.attributes.end() ? std::nullopt
                                              : std::optional<size_t>(axis->second[0]);
}

Graph feed_by_rows(const Graph& graph) {
  Graph result = graph;
  const auto visible =
      std::span(result.inputs).first(graph.inputs.size() - graph.initial_state.size());
  const auto image = std::ranges::max_element(visible, {}, &TensorNode::bytes);
  if (image == visible.end() || (*image)->shape.size() < 2 || !graph.sizes.empty()) {
    fail(ErrorKind::Unsupported,
         "input_by_rows: received a model with {}, expected an image, and fixed shapes",
         graph.sizes.empty() ? "no input of two axes or more" : "free dimensions");
  }
  TensorNode node = **image;
  node.tag.attributes[kRowAxis] = {static_cast<int64_t>(axis_of_rows(node.shape))};
  std::unordered_map<Tensor, Tensor> replacements{{*image, make_tensor(std::move(node))}};
  *image = replacements.at(*image);
  for (const Tensor& tensor : topological_order(graph))
    replacements.try_emplace(tensor, with_producers(tensor, replacements));
  for (Output& output : result.outputs) output.tensor = replacements.at(output.tensor);
  return result;
}

Tensor fed_input_of(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    for (const Tensor& producer : tensor->producers) {
      if (row_axis_of(producer)) return producer;
    }
  }
  return nullptr;
}

std::optional<RowFeed> plan_feed(const Tensor& input, const SharedLoop& loop) {
  const Cuts cuts = cuts_of(loop);
  const int64_t rows = input->shape[axis_of(input)];
  const int64_t warm_up = count_warm_up(cuts);
  const Cut& last = cuts.at(loop.tensors.back());
  const int64_t steps = count_steps(cuts, last, last.blocks);
  std::vector<Interval> reached(steps, {rows, -1});
  for (const auto& [reader, cut] : cuts) {
    const Var within("within", cut.length);
    for (const Expr& element : reads_of(reader->body, input)) {
      for (int64_t step = 0; step < steps; ++step) {
        const int64_t time = step - warm_up + cut.lead;
        const int64_t block = time / cut.period;
        if (time % cut.period != 0 || block < std::max<int64_t>(cut.first, 0) ||
            block >= cut.blocks)
          continue;
        const auto [least, most] =
            substitute(element->indices[axis_of(input)],
                       {{reader->axes[cut.axis], Index(within) + (block * cut.length)}})
                .range();
        if (most < 0 || least >= rows) continue;
        reached[step] = {std::min(reached[step].min, std::max<int64_t>(least, 0)),
                         std::max(reached[step].max, std::min(most, rows - 1))};
      }
    }
  }
  RowFeed feed{{0}, 1};
  for (const auto& [least, most] : reached) {
    feed.ends.push_back(std::max(feed.ends.back(), most + 1));
    feed.kept = std::max(feed.kept, feed.ends.back() - least);
  }
  // A camera sends the rows that a crop leaves out, too.
  if (feed.ends.back() < rows) feed.ends.push_back(rows);
  return feed.kept < rows ? std::optional(feed) : std::nullopt;
}

Place ring_of_rows(const Tensor& input, int64_t kept) {
  const std::vector<Var> axes = make_axes(input->shape);
  const size_t axis = axis_of(input);
  std::vector<Var> row = axes;
  row.erase(row.begin() + static_cast<int64_t>(axis));
  const int64_t size = element_count(extents_of(row));
  return {make_buffer("rows", input->dtype, kept * size, Space::Local), axes,
          (floor_mod(axes[axis], kept) * size) + flatten(as_indices(row), extents_of(row))};
}

Stmt read_rows(const Tensor& input, const RowFeed& feed, const Buffer& callback, const Buffer& ring,
               const Var& step) {
  const Array ends = Array::allocate(DType::Int32, {std::ssize(feed.ends)});
  for (int64_t i = 0; i < ends.size(); ++i)
    ends.set(i, Scalar::from_int(DType::Int32, feed.ends[i]));
  const Buffer table = constant_buffer("row_ends", ends);
  const auto function = std::make_shared<const ExternFunctionNode>(ExternFunctionNode{
      .name = "plait_read_rows",
      .parameters = {{"callback", Passing::Reads},
                     {"ring", Passing::Writes, std::nullopt, byte_size(input->dtype)},
                     {"row", Passing::Value, DType::Int32},
                     {"end", Passing::Value, DType::Int32}},
      .body = fmt::format(kReadRows, feed.kept, ring->bytes() / feed.kept)});
  return invoke(function, {{load(callback, 0), 1},
                           {load(ring, 0), ring->size},
                           {load(table, step)},
                           {load(table, Index(step) + 1)}});
}

}  // namespace plait
