// Schedules narrow contractions for a microcontroller, where every load costs as much as a
// multiply.
//
// On Arm's units the vector runs along the reduction, and each sum is a general register:
//
//   DSP, 3 pixels x 2 channels: a double load and 4 widenings of weights, then 3 x (a double load
//   of
//                               widened inputs, 4 multiplies): 28 cycles for 24 products, in
//                               exactly the 14 registers.
//   MVE, 2 pixels x 4 channels: 6 loads and 8 multiplies for 128 products. Only the 8 even
//                               registers accumulate, and 4 channels requantize as one vector.
//
// On the other units it runs along the channels, whose weights all meet one input. So does that of
// a depthwise layer, which has no long reduction.
#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/footprint.h"
#include "schedule/dot_stages.h"
#include "schedule/stage_plan.h"
#include "schedule/tile.h"

namespace plait {
namespace {

// A patch this small is staged for a whole row of tiles.
constexpr int64_t kMaxRowPatchBytes = 4096;
constexpr int64_t kMaxUnrolledTaps = 16, kMaxPaddedTaps = 9, kMaxScalarTaps = 3;
constexpr int64_t kMinDepthwiseLanes = 4;
constexpr int64_t kMaxUnrolledCopies = 64;
constexpr int64_t kMaxUnrolledMoves = 12;

// Whether the only divisions in `index` wrap the rows of a ring, which move with a loop outside.
bool is_linear_in_rows(const Index& index, const Pattern& pattern) {
  const auto is_outer = [&](const Var& var) {
    return !contains(pattern.axes, var) && !contains(pattern.reduced, var);
  };
  return !index.is_checked() && std::ranges::all_of(index.terms(), [&](const Term& term) {
    return term.atom->var || std::ranges::any_of(term.atom->vars, is_outer);
  });
}

// The byte or halfword that `factor` widens, if it is a load, padded or not.
Expr widened_element(const Expr& factor, const Pattern& pattern) {
  if (factor->kind != ExprKind::Cast || factor->dtype != DType::Int32) return {};
  const Expr& element = factor->operands[0];
  const bool is_padded =
      element->kind == ExprKind::If && element->operands[1]->kind == ExprKind::Literal;
  const Expr& source = is_padded ? element->operands[0] : element;
  const bool is_narrow = source->kind == ExprKind::Load &&
                         (source->dtype == DType::Int8 || source->dtype == DType::Int16);
  const auto is_linear = [&](const Index& index) { return is_linear_in_rows(index, pattern); };
  return is_narrow && std::ranges::all_of(indices_in(element), is_linear) ? element : Expr();
}

// The largest size up to `most` that cuts `extent` into the fewest, most even parts.
int64_t even_size(int64_t extent, int64_t most) { return ceil_div(extent, ceil_div(extent, most)); }

int64_t largest_divisor(int64_t extent, int64_t most) {
  while (extent % most != 0) --most;
  return most;
}

class DotScheduler {
 public:
  DotScheduler(const Stages& stages, const Pattern& pattern, const Machine& machine, Expr weights)
      : stages_(stages),
        pattern_(pattern),
        unit_(machine.dot_unit),
        has_vectors_(unit_ == DotUnit::Mve || unit_ == DotUnit::Rvv),
        model_(machine.dot_tiles),
        lanes_(model_.lanes),
        weights_(std::move(weights)),
        reduced_(pattern.reduced) {}

  std::optional<ScheduledStages> write(const Expr& factor) {
    const Index offset = find_all(factor, ExprKind::Load).front()->indices[0];
    std::ranges::stable_sort(reduced_, std::greater{}, [&](const Var& axis) {
      return std::abs(offset.stride(axis).value_or(INT64_MAX));
    });
    for (const Var& axis : pattern_.axes) {
      if (!depends_on(weights_, axis)) row_ = axis;
      if (depends_on(weights_, axis) && !depends_on(factor, axis)) channel_ = axis;
    }
    if (const Expr input = widened_element(factor, pattern_);
        input && weights_->dtype == DType::Int8 && can_pad(input) &&
        (channel_ || !is_depthwise(offset))) {
      const Expr padded = if_then_else(pattern_.conditions, input, literal(input->dtype, 0));
      sums_neighbours(unit_) ? along_terms(padded, offset) : along_channels(padded);
    } else if (is_depthwise(offset)) {
      depthwise();
    } else {
      return std::nullopt;
    }
    return ScheduledStages{stages_, steps_};
  }

 private:
  // Whether the terms that the sum skips can be products with zero instead.
  bool can_pad(const Expr& input) const {
    const Interval taps = weights_->indices[0].range();
    const auto is_linear = [&](const Index& index) { return is_linear_in_rows(index, pattern_); };
    return pattern_.conditions.empty() ||
           (input->kind == ExprKind::Load && taps.min >= 0 && taps.max < weights_->buffer->size &&
            std::ranges::all_of(pattern_.conditions, is_linear));
  }

  bool is_depthwise(const Index& offset) const {
    return !pattern_.axes.empty() && offset.stride(pattern_.axes.back()) == 1 &&
           depends_on(weights_, pattern_.axes.back());
  }

  // How many elements one load and one store move, at any address.
  int64_t moved_lanes() const { return has_vectors_ ? lanes_ : 0; }

  // How many consecutive terms of the sum are neighbours in `input`, a Load or a Read.
  int64_t contiguous_length(const Expr& input) const {
    int64_t length = 1;
    for (const Var& axis : std::views::reverse(reduced_)) {
      if (input->indices.back().stride(axis) != length) break;
      length *= axis.extent();
    }
    return length;
  }

  // Splits "out" into tiles, with the channels' tiles innermost, and computes "acc" for each.
  void tile(int64_t rows, int64_t channels) {
    const bool is_vector = channel_ && has_vectors_;
    for (const Var& axis : pattern_.axes) {
      if (axis != row_ && axis != channel_) others_.push_back(axis);
    }
    std::vector<std::string> outer = names_of(others_);
    std::vector<std::string> inner;
    for (const auto& [axis, size] : {std::pair(row_, rows), std::pair(channel_, channels)}) {
      if (!axis) continue;
      outer.push_back(axis.name() + ".o");
      inner.push_back(axis.name() + ".i");
      steps_.emplace_back(step::Split{"out", axis.name(), outer.back(), inner.back(), size});
    }
    if (!outer.empty()) steps_.emplace_back(step::ComputeAt{"acc", "out", outer.back()});
    if (is_vector) {
      const std::string whole = inner.back();
      inner.back() += ".v";
      steps_.emplace_back(step::Split{"out", whole, inner.back(), "lane", model_.channel_lanes});
    }
    outer.insert(outer.end(), inner.begin(), inner.end());
    if (is_vector) outer.emplace_back("lane");
    steps_.emplace_back(step::Reorder{"out", outer});
    for (const std::string& loop : inner) steps_.emplace_back(step::Unroll{"out", loop});
    if (is_vector) steps_.emplace_back(step::Vectorize{"out", "lane"});
  }

  void depthwise() {
    channel_ = pattern_.axes.back();

    for (const Operand& operand : pattern_.operands) {
      if (!operand.stage.empty()) steps_.emplace_back(step::Inline{operand.stage});
    }
    tile(row_ ? even_size(row_.extent(), model_.depthwise_rows) : 1,
         std::max(model_.channel_lanes, kMinDepthwiseLanes));
    std::vector<std::string> order = names_of(others_);
    std::ranges::move(names_of(reduced_), std::back_inserter(order));
    if (row_) order.push_back(row_.name());
    order.push_back(channel_.name());
    steps_.emplace_back(step::Reorder{"acc", order});
    // Unrolled taps that may be in the padding need a copy of the code for each edge.
    int64_t most = pattern_.conditions.empty() ? kMaxUnrolledTaps : kMaxPaddedTaps;
    if (unit_ == DotUnit::Scalar) most = kMaxScalarTaps;
    int64_t taps = 1;
    for (size_t i = reduced_.size(); i-- > 0;) {
      taps *= reduced_[i].extent();
      if (taps > most) break;
      steps_.emplace_back(step::Unroll{"acc", reduced_[i].name()});
    }
    if (row_) steps_.emplace_back(step::Unroll{"acc", row_.name()});
    steps_.emplace_back(step::Vectorize{"acc", channel_.name()});
  }

  void tile_contraction() {
    rows_ = row_ ? even_size(row_.extent(), model_.rows) : 1;
    tile(rows_, row_ ? model_.channels : model_.dense_channels);
  }

  void along_channels(Expr input) {
    Expr patch;
    if (input->kind == ExprKind::If)
      input = patch = as_patch(input, pattern_.axes_of(input), input->dtype, moved_lanes());
    restage(patch, {}, cast(DType::Int32, input) * cast(DType::Int32, weights_));
    tile_contraction();
    std::vector<std::string> tile;
    if (row_) tile.push_back(row_.name());
    if (channel_) {
      tile.emplace_back("vector");
      steps_.emplace_back(
          step::Split{"acc", channel_.name(), "vector", "lane", model_.channel_lanes});
    }
    accumulate(names_of(reduced_), extents_of(reduced_), tile, !!channel_);
    if (patch) stage_patch(patch);
  }

  void along_terms(Expr input, const Index& offset) {
    const DType stored = input->dtype;
    const DType type = row_ ? std::max(model_.shared_input, stored) : stored;
    if (unit_ == DotUnit::Mve) lanes_ /= byte_size(stored);
    const Var& run = reduced_.back();
    const auto tests_run = [&](const Index& condition) { return condition.depends_on(run); };
    const bool is_padded = input->kind == ExprKind::If;
    const bool has_whole_vectors = offset.stride(run) == 1 && run.extent() % lanes_ == 0 &&
                                   !(is_padded && std::ranges::any_of(input->indices, tests_run));
    Expr patch;
    if (is_padded || (has_whole_vectors && type != stored)) {
      input = patch = as_patch(input, pattern_.axes_of(input), has_whole_vectors ? type : stored,
                               has_whole_vectors ? 0 : moved_lanes());
    }
    const int64_t run_length = contiguous_length(input);
    if (!has_whole_vectors) {
      const FlatProduct flat =
          as_columns(input, pattern_.axes_of(input), weights_, reduced_, lanes_, type);
      input = flat.input;
      weights_ = flat.weights;
      reduced_ = {flat.axis};
    }
    restage(patch, has_whole_vectors ? Expr() : input,
            cast(DType::Int32, input) * cast(DType::Int32, weights_));

    tile_contraction();
    std::vector<std::string> loops = names_of(reduced_);
    std::vector<int64_t> extents = extents_of(reduced_);
    steps_.emplace_back(step::Split{"acc", loops.back(), "vector", "lane", lanes_});
    loops.back() = "vector";
    extents.back() /= lanes_;
    std::vector<std::string> tile;
    if (channel_) tile.push_back(channel_.name());
    if (row_) tile.push_back(row_.name());
    // The shorter side of the tile goes innermost, and its operands stay in registers.
    if (rows_ > model_.channels) std::ranges::reverse(tile);
    accumulate(loops, extents, tile, true);
    if (patch) stage_patch(patch);
    if (!has_whole_vectors) stage_columns(input->tensor, run_length);
  }

  void restage(const Expr& patch, const Expr& columns, const Expr& product) {
    const Tensor sums = make_stage("acc", pattern_.axes, reduce(Op::Add, reduced_, product));
    const Expr epilogue = rewrite(pattern_.epilogue, [&](const Expr& node) {
      return node->kind == ExprKind::Read ? read(sums, node->indices) : node;
    });
    stages_.tensors.clear();
    if (patch) stages_.tensors.push_back(patch->tensor);
    if (columns) stages_.tensors.push_back(columns->tensor);
    stages_.tensors.insert(stages_.tensors.end(),
                           {sums, make_stage("out", pattern_.axes, epilogue)});
  }

  void accumulate(std::vector<std::string> loops, std::vector<int64_t> extents,
                  const std::vector<std::string>& tile, bool has_lanes) {
    // As much of the reduction as fits is straight-line code, since a loop has no register to count
    // in.
    std::vector<std::string> unrolled;
    for (int64_t room = model_.unrolled_vectors; !loops.empty() && room > 1; extents.pop_back()) {
      const std::string name = loops.back();
      if (extents.back() > room) {
        loops.back() = name + ".o";
        unrolled.insert(unrolled.begin(), name + ".i");
        steps_.emplace_back(step::Split{"acc", name, loops.back(), unrolled.front(),
                                        largest_divisor(extents.back(), room)});
        break;
      }
      unrolled.insert(unrolled.begin(), name);
      loops.pop_back();
      room /= extents.back();
    }
    unrolled.insert(unrolled.end(), tile.begin(), tile.end());
    std::vector<std::string> order = names_of(others_);
    order.insert(order.end(), loops.begin(), loops.end());
    order.insert(order.end(), unrolled.begin(), unrolled.end());
    if (has_lanes) order.emplace_back("lane");
    steps_.emplace_back(step::Reorder{"acc", order});
    for (const std::string& loop : unrolled) steps_.emplace_back(step::Unroll{"acc", loop});
    if (has_lanes) steps_.emplace_back(step::Vectorize{"acc", "lane"});
  }

  void compute_for_each_row(const std::string& stage) {
    if (!others_.empty()) steps_.emplace_back(step::ComputeAt{stage, "out", others_.back().name()});
  }

  void compute_for_each_tile_of_rows(const std::string& stage) {
    if (!row_) return compute_for_each_row(stage);
    steps_.emplace_back(step::ComputeAt{stage, "out", row_.name() + ".o"});
  }

  void stage_patch(const Expr& element) {
    const Tensor& patch = element->tensor;
    int64_t row_bytes = byte_size(patch->dtype);
    for (const Span& span : footprint({element}, others_)) row_bytes *= span.extent;
    // Without overlapping windows a wider patch saves nothing.
    const bool overlaps = !std::ranges::all_of(element->indices, is_injective);
    if (overlaps && row_bytes <= kMaxRowPatchBytes) {
      compute_for_each_row("patch");
    } else {
      compute_for_each_tile_of_rows("patch");
    }
    const Var& run = patch->axes.back();
    const auto tests_run = [&](const Index& condition) { return condition.depends_on(run); };
    const bool is_tested =
        patch->body->kind == ExprKind::If && std::ranges::any_of(patch->body->indices, tests_run);
    if (moved_lanes() > 0 || (!is_tested && run.extent() % lanes_ == 0)) {
      move_in_vectors("patch", run, lanes_);
    } else if (!is_tested && run.extent() < lanes_) {
      steps_.emplace_back(step::Unroll{"patch", run.name()});
    }
  }

  void stage_columns(const Tensor& columns, int64_t run_length) {
    compute_for_each_tile_of_rows("columns");
    const Var& flat = columns->axes.back();
    const int64_t lanes = run_length == element_count(extents_of(pattern_.reduced))
                              ? moved_lanes()
                              : largest_divisor(run_length, std::max<int64_t>(moved_lanes(), 1));
    if (lanes > 1) {
      move_in_vectors("columns", flat, lanes);
    } else if (flat.extent() <= kMaxUnrolledCopies) {
      steps_.emplace_back(step::Unroll{"columns", flat.name()});
    }
  }

  void move_in_vectors(const std::string& stage, const Var& axis, int64_t lanes) {
    steps_.emplace_back(step::Split{stage, axis.name(), "vector", "lane", lanes});
    steps_.emplace_back(step::Vectorize{stage, "lane"});
    if (axis.extent() <= kMaxUnrolledMoves * lanes) {
      steps_.emplace_back(step::Unroll{stage, "vector"});
    }
  }

  Stages stages_;
  const Pattern& pattern_;
  DotUnit unit_;
  bool has_vectors_;
  DotTiles model_;
  int64_t lanes_;
  int64_t rows_ = 1;
  Expr weights_;
  std::vector<Var> reduced_;  // By falling stride in the input.
  Var row_, channel_;         // Either may be null.
  std::vector<Var> others_;
  Schedule steps_;
};

}  // namespace

std::optional<ScheduledStages> schedule_for_dot_unit(const Stages& stages, const Machine& machine) {
  if (machine.dot_unit == DotUnit::None) return std::nullopt;
  const Pattern pattern(stages);
  if (pattern.operands.size() != 2) return std::nullopt;
  const Expr weights = widened_element(pattern.operands[1].value, pattern);
  const Expr& factor = pattern.operands[0].value;
  const std::vector<Expr> loads = find_all(factor, ExprKind::Load);
  if (!weights || weights->kind != ExprKind::Load || !is_constant(weights) || loads.size() != 1)
    return std::nullopt;
  return DotScheduler(stages, pattern, machine, weights).write(factor);
}

}  // namespace plait
