// Finds the tensors that can be computed block by block in one kernel, and should be.
//
//   s[h, i, j] = sum(d: q[h, i, d] * k[h, j, d]);  top[h, i] = max(j: s[h, i, j]);  ..;  y[h, i, d]
//   =>  for each h and each block of i:  s[block, j];  top[block];  ..;  y[h, block, d]
//
// That makes one pass of a softmax or a layer norm however it is spelled, and keeps attention's
// scores, Winograd's tiles and a depthwise layer's result in cache. Nothing is computed twice.
#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "fusion/cuts.h"
#include "fusion/planning.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

constexpr size_t kMaxTensors = 12;
// A chain has at least the first number of blocks, and the second if it can, to share out.
constexpr int64_t kMinBlocks = 4;
constexpr int64_t kEnoughBlocks = 16;
// Fewer would not fill a register tile.
constexpr int64_t kMinRows = 7;
// Each block rearranges again what its rows share, such as attention's keys.
constexpr int64_t kRowsOfLongRuns = 128;

// A chain, with every axis that could be one of its loops.
struct Candidate {
  std::vector<Tensor> tensors;
  std::vector<Cuts> axes;
};

int64_t count_blocks(const Cuts& cuts) {
  int64_t most = 1;
  for (const auto& [tensor, cut] : cuts) most = std::max(most, usual_blocks(tensor, cut));
  return most;
}

int64_t count_free(const Candidate& chain) { return std::ranges::count_if(chain.axes, is_free); }

bool divides_evenly(const Cuts& cuts) {
  return std::ranges::all_of(cuts, [](const auto& entry) {
    return entry.first->shape[entry.second.axis] % entry.second.length == 0;
  });
}

void lengthen(Cuts& cuts, int64_t factor) {
  for (auto& [tensor, cut] : cuts) cut = cut_into(tensor, cut.axis, cut.length * factor);
}

// Whether all blocks along `var` could share their code, with linear subscripts.
bool is_uniform(const Tensor& tensor, const Var& var) {
  bool is_so = true;
  visit(tensor->body, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      is_so &= node->kind != ExprKind::If || index.is_checked() || index.vars() != VarSet{var};
      for_each_atom(index, [&](const AtomNode& atom) {
        if (atom.kind != AtomKind::Var && !atom.is_checked && contains(atom.vars, var))
          is_so &= atom.left == var && atom.bound > 0;
      });
    }
  });
  return is_so;
}

// The divisor of `steps` that is nearest `wanted`, if any is within a factor of two.
int64_t nearest_divisor(int64_t steps, int64_t wanted, int64_t least) {
  for (int64_t distance = 0; distance <= wanted; ++distance) {
    for (const int64_t size : {wanted - distance, wanted + distance}) {
      if (size >= least && 2 * size >= wanted && steps % size == 0) return size;
    }
  }
  return wanted;
}

// What each block reads again, such as weights, has to stay in cache from one to the next.
int64_t shared_bytes(const Candidate& chain) {
  int64_t total = 0;
  for (const Tensor& tensor : chain.tensors) {
    for (const Expr& element : find_all(tensor->body, ExprKind::Read)) {
      const auto is_along = [&](const Cuts& cuts) {
        return depends_on(element, tensor->axes[cuts.at(tensor).axis]);
      };
      if (is_along(chain.axes.back())) continue;
      int64_t bytes = byte_size(element->dtype);
      for (const Var& var : element->vars) {
        bytes = std::min(bytes * usual_extent(var), usual_bytes(element->tensor));
      }
      for (const Cuts& cuts : chain.axes) bytes /= is_along(cuts) ? count_blocks(cuts) : 1;
      total += bytes;
    }
  }
  return total;
}

// Whether some tensor reduces an operand, and a later one applies that to the same operand.
bool normalizes(std::span<const Tensor> tensors) {
  if (std::ranges::any_of(tensors, is_tiled)) return false;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& statistic = tensors[i];
    const auto applies = [&](const Tensor& later) {
      return usual_size(later) > usual_size(statistic) &&
             std::ranges::any_of(later->producers, [&](const Tensor& operand) {
               return operand->kind != TensorKind::Constant && holds(statistic->producers, operand);
             });
    };
    if (statistic->body->has_reduce && std::ranges::any_of(tensors.subspan(i + 1), applies))
      return true;
  }
  return false;
}

Chain as_chain(const Candidate& candidate) {
  Chain chain{candidate.tensors};
  for (const Cuts& cuts : candidate.axes) {
    const Cut& cut = cuts.at(chain.tensors.back());
    if (cut.blocks > 1) chain.loops.push_back({chain.tensors, cut.axis, cut.length});
  }
  return chain;
}

class BlockPlanner {
 public:
  BlockPlanner(const Planning& planning, std::span<const Tensor> tensors,
               std::span<const Cuts> around)
      : planning_(planning),
        caches_(planning.machine.caches),
        allowed_(tensors.begin(), tensors.end()),
        around_(around) {}

  std::optional<Chain> longest_ending_in(const Tensor& result) const {
    const auto is_candidate = [&](const Tensor& producer) {
      return allowed_.contains(producer) && can_be_chained(producer) &&
             is_in_step(producer, result) && is_worth_chaining(producer, result);
    };
    if (!can_be_chained(result) || std::ranges::none_of(result->producers, is_candidate))
      return std::nullopt;
    Candidate chain{{result}};
    for (size_t axis = 0; axis < result->axes.size(); ++axis) {
      if (Cuts cuts; add(cuts, result, cut_into(result, axis, 1))) chain.axes.push_back(cuts);
    }
    std::optional<Candidate> best;
    Frontier frontier(planning_.readers);
    frontier.add_producers(result);
    while (!frontier.is_empty() && chain.tensors.size() < kMaxTensors) {
      const Tensor producer = frontier.take_next();
      if (!planning_.may_join(chain.tensors, producer) || !is_candidate(producer)) continue;
      Candidate longer = with_producer(chain, producer);
      // Each block would have all of a free axis, however long that is.
      if (is_tiled(producer) && count_free(longer) < count_free(chain)) continue;
      std::optional<Candidate> blocked = with_blocks(longer);
      // Blocks are worth more than one kernel for everything.
      if (!blocked || (blocked->axes.empty() && best && !best->axes.empty() && !is_small(longer)))
        continue;
      chain = std::move(longer);
      // Inputs stay live until the kernel ends, so a large one starts at its first statistic.
      const bool may_start =
          !blocked->axes.empty() || is_small(chain) || producer->body->has_reduce ||
          std::ranges::none_of(producer->producers,
                               [](const Tensor& operand) { return !!operand->body; });
      if (may_start && pays(*blocked)) best = std::move(blocked);
      frontier.add_producers(producer);
    }
    return best ? std::optional(as_chain(*best)) : std::nullopt;
  }

 private:
  int64_t bytes_of(const Tensor& tensor) const { return block_bytes(tensor, around_); }

  int64_t bytes_of(const Candidate& chain) const {
    int64_t bytes = 0;
    for (const Tensor& tensor : chain.tensors) bytes += bytes_of(tensor);
    return bytes;
  }
  bool is_small(const Candidate& chain) const { return bytes_of(chain) <= caches_.l2_bytes; }

  bool is_in_step(const Tensor& producer, const Tensor& result) const {
    return std::ranges::all_of(around_, [&](const Cuts& cuts) {
      return cuts.at(producer).kept == 1 && cuts.at(producer).is_in_step_with(cuts.at(result));
    });
  }

  bool add(Cuts& cuts, const Tensor& tensor, const Cut& cut) const {
    const auto is_taken = [&](const Cuts& outer) { return outer.at(tensor).axis == cut.axis; };
    const std::optional<int64_t> length = even_length(tensor, cut);
    if (!length || std::ranges::any_of(around_, is_taken) ||
        planning_.is_vector_axis(tensor, cut.axis) || !is_uniform(tensor, tensor->axes[cut.axis])) {
      return false;
    }
    cuts.emplace(tensor, cut);
    lengthen(cuts, *length / cut.length);
    return true;
  }

  // Either it would leave the cache, or it is a statistic or the operand of one.
  bool is_worth_chaining(const Tensor& producer, const Tensor& result) const {
    if (planning_.goal == Goal::Ram && is_tiled(producer)) return false;
    const Expr sum = find_reduction(producer->body);
    // The result of Winograd's algorithm ends a chain, since its planes are the larger tensors.
    const auto layout = planning_.layouts.find(producer);
    if (sum && is_transform(sum) &&
        (layout == planning_.layouts.end() || layout->second.plane_axes == 0)) {
      return false;
    }
    if (planning_.goal == Goal::Cycles && bytes_of(producer) >= caches_.l2_bytes / 4) return true;
    const std::vector<Tensor>& readers = planning_.readers.of(producer);
    // A branch's few flags gain nothing, and would cut it into blocks.
    if (readers.empty() ||
        (producer->dtype == DType::Bool && readers[0]->body && is_branch(readers[0]->body))) {
      return false;
    }
    const auto is_spread = [&](const Tensor& reader) {
      return usual_size(reader) > usual_size(producer) * (is_tiled(reader) ? kMinRows : 1);
    };
    if (sum && is_transform(sum)) return false;
    if (is_tiled(producer)) {
      return readers.size() > 1 && !block_sum_in(sum) &&
             std::ranges::none_of(term_of(sum).value->operands, is_constant);
    }
    return readers.size() > 1 || std::ranges::any_of(readers, is_spread) ||
           (sum && std::ranges::none_of(readers, is_tiled) && is_spread(result));
  }

  // Keeps the axes along which each block of its readers reads the same block of `producer`.
  Candidate with_producer(Candidate chain, const Tensor& producer) const {
    std::vector<Cuts> axes;
    for (Cuts& cuts : chain.axes) {
      const std::optional<Cut> cut = follow(producer, planning_.readers.of(producer), cuts, 1);
      if (!cut || !cut->is_in_step_with(cuts.begin()->second)) continue;
      const auto is_taken = [&](const Cuts& other) { return other.at(producer).axis == cut->axis; };
      if (std::ranges::none_of(axes, is_taken) && add(cuts, producer, *cut))
        axes.push_back(std::move(cuts));
    }
    chain.axes = std::move(axes);
    chain.tensors.insert(chain.tensors.begin(), producer);
    return chain;
  }

  // Keeps the axes that it takes to make a block fit its cache, and gives them their lengths.
  std::optional<Candidate> with_blocks(Candidate chain) const {
    const bool has_tiles = std::ranges::any_of(chain.tensors, is_tiled);
    int64_t bytes = bytes_of(chain);
    int64_t rows = 1;
    for (const Cuts& cuts : chain.axes) rows *= count_blocks(cuts);
    const int64_t room = std::min(has_tiles ? caches_.l2_bytes / 4 : caches_.l1_bytes / 2,
                                  std::max(bytes / kEnoughBlocks, caches_.l1_bytes / 8));
    const int64_t min_rows = has_tiles ? kMinRows : 1;
    int64_t blocks = 1;
    bool usually_fits = false;
    for (size_t i = 0; i < chain.axes.size(); ++i) {
      Cuts& cuts = chain.axes[i];
      const int64_t steps = count_blocks(cuts);
      bytes = ceil_div(bytes, steps);
      rows /= steps;
      const int64_t least = ceil_div(min_rows, rows);
      const int64_t fitting = nearest_divisor(steps, std::max(room / bytes, least), least);
      const bool can_go_on = i + 1 < chain.axes.size() && divides_evenly(cuts);
      const bool is_too_large = bytes > 2 * room && rows >= 4 * min_rows;
      // A free axis is cut too, so that a long run has more blocks and not larger ones.
      const bool could_grow = (fitting == 1 || steps == 1) &&
                              std::ranges::any_of(std::span(chain.axes).subspan(i + 1), is_free);
      const bool goes_on = can_go_on && (is_too_large || could_grow);
      const int64_t whole = std::max({steps, fitting, has_tiles ? kRowsOfLongRuns / rows : 1});
      const int64_t size = goes_on ? 1 : (usually_fits ? whole : fitting);
      usually_fits = goes_on && !is_too_large && (steps > 1 || has_tiles);
      lengthen(cuts, size);
      blocks *= steps / size;
      if (!goes_on) chain.axes.resize(i + 1);
    }
    // A free axis may have many more blocks than it usually does.
    const bool has_free = count_free(chain) > 0;
    // Its scratch is spaced at the bound, which takes more of the cache.
    const int64_t room_to_share = caches_.l2_bytes * (has_free ? 4 : 5) / 8;
    if ((blocks >= kMinBlocks || has_free) && shared_bytes(chain) <= room_to_share) return chain;
    // With too few blocks for the threads, those share each tensor in turn.
    if (has_tiles || !around_.empty()) return std::nullopt;
    return Candidate{chain.tensors};
  }

  bool pays(const Candidate& chain) const {
    if (!chain.axes.empty()) return planning_.goal == Goal::Cycles || normalizes(chain.tensors);
    // With no blocks, one more layer would only keep more tensors live at once.
    return !chain.tensors.back()->body->has_reduce && normalizes(chain.tensors);
  }

  const Planning& planning_;
  const Caches& caches_;
  std::unordered_set<Tensor> allowed_;
  std::span<const Cuts> around_;
};

}  // namespace

std::vector<Chain> plan_blocks(const Planning& planning, std::span<const Tensor> tensors,
                               std::span<const Cuts> around) {
  const BlockPlanner planner(planning, tensors, around);
  std::vector<Chain> chains;
  std::unordered_set<Tensor> taken;
  for (const Tensor& tensor : std::views::reverse(tensors)) {
    if (taken.contains(tensor)) continue;
    if (std::optional<Chain> chain = planner.longest_ending_in(tensor)) {
      taken.insert(chain->tensors.begin(), chain->tensors.end());
      chains.push_back(std::move(*chain));
    }
  }
  return chains;
}

}  // namespace plait
