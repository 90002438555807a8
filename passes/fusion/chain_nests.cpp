// Narrows each tensor of a chain to one block, and puts the chain's loops around those.
//
// Where no step needs an earlier one:        Where the loop slides:
//
//   for block parallel { a; y }                for band parallel { for step ordered {
//   the shorter blocks of a and y                if .. { let block = step + lead; a }
//                                                if .. { let block = step; y } } }
//
// Each band starts early, and makes again the few blocks that it shares with the band before it.
#include "fusion/chain_nests.h"

#include <algorithm>

#include "fusion/cuts.h"
#include "plait/ir/rewrite.h"
#include "stream/fed_rows.h"

namespace plait {
namespace {

// The part of a tensor that one nest computes.
struct Region {
  std::vector<Var> axes;
  std::vector<Index> point;
};

// Some tensors of the chain, and what is around them so far.
struct Level {
  std::vector<Tensor> tensors;
  std::unordered_map<Tensor, Region> regions;
  Scopes scopes;
  size_t next_loop = 0;
  bool is_outermost = true;  // Whether its blocks can still be tasks.

  Level within(Scope scope) const {
    Level inner = *this;
    inner.scopes.push_back(std::make_shared<const Scope>(std::move(scope)));
    return inner;
  }
};

// The blocks that `tensor` has in a run.
Index count_blocks(const Tensor& tensor, const Cuts& cuts) {
  const Cut& cut = cuts.at(tensor);
  return min(ceil_div(tensor->dims[cut.axis], cut.length), cut.blocks);
}

// The blocks that are whole in every one of `tensors`. At most one more follows.
int64_t count_whole(std::span<const Tensor> tensors, const Cuts& cuts) {
  int64_t count = INT64_MAX;
  for (const Tensor& tensor : tensors) {
    const Cut& cut = cuts.at(tensor);
    count = std::min(count, is_free(cuts) ? cut.blocks : tensor->shape[cut.axis] / cut.length);
  }
  return count;
}

Level at_block(Level level, const Cuts& cuts, const Index& block) {
  for (const Tensor& tensor : level.tensors) {
    const Cut& cut = cuts.at(tensor);
    const int64_t left = tensor->shape[cut.axis] - (block.range().max * cut.length);
    auto& [axes, point] = level.regions.at(tensor);
    axes[cut.axis] = Var("step", is_free(cuts) ? cut.length : std::min(cut.length, left));
    point[cut.axis] = (block * cut.length) + axes[cut.axis];
  }
  return level;
}

class NestMaker {
 public:
  NestMaker(const Chain& chain, const Places& places, const Demands& demands,
            const Buffer& callback)
      : chain_(chain),
        places_(places),
        demands_(demands),
        callback_(callback),
        fed_(fed_input_of(chain.tensors)) {
    std::ranges::transform(chain.loops, std::back_inserter(cuts_), cuts_of);
  }

  std::vector<Nest> make() && {
    Level whole{chain_.tensors};
    for (const Tensor& tensor : chain_.tensors)
      whole.regions[tensor] = {tensor->axes, as_indices(tensor->axes)};
    add_parts(whole.within({.locals = locals_of(whole)}));
    return std::move(nests_);
  }

 private:
  // The next loop that `tensor` is in, or the number of loops.
  size_t loop_of(const Tensor& tensor, const Level& level) const {
    size_t loop = level.next_loop;
    while (loop < cuts_.size() && !cuts_[loop].contains(tensor)) ++loop;
    return loop;
  }

  // What runs in turn at this level: a tensor, or all those of a loop further in.
  std::vector<Level> parts_of(const Level& level) const {
    std::vector<Level> parts;
    for (const Tensor& tensor : level.tensors) {
      const size_t loop = loop_of(tensor, level);
      Level part{{tensor}, {}, level.scopes, loop};
      if (loop < cuts_.size()) part.tensors = chain_.loops[loop].tensors;
      if (tensor != part.tensors.back()) continue;
      for (const Tensor& each : part.tensors) part.regions[each] = level.regions.at(each);
      part.is_outermost = level.is_outermost && part.tensors.size() == level.tensors.size();
      parts.push_back(std::move(part));
    }
    return parts;
  }

  // What one part leaves for another.
  std::vector<Buffer> locals_of(const Level& level) const {
    std::vector<Buffer> locals;
    for (const Level& part : parts_of(level))
      locals.push_back(places_.at(part.tensors.back()).buffer);
    locals.pop_back();
    std::erase_if(locals, [](const Buffer& buffer) { return buffer->space != Space::Local; });
    return locals;
  }

  void add_parts(const Level& level) {
    for (const Level& part : parts_of(level)) add_part(part);
  }

  void add_part(Level part) {
    if (part.next_loop < cuts_.size()) {
      const size_t loop = part.next_loop++;
      const Cuts& cuts = cuts_[loop];
      slides(cuts) || fed_ ? add_sliding(part, cuts, chain_.loops[loop]) : add_blocks(part, cuts);
      return;
    }
    const Tensor& tensor = part.tensors.back();
    const auto& [axes, point] = part.regions.at(tensor);
    Conditions domain = demand_for(tensor, demands_);
    for (size_t axis = 0; axis < point.size(); ++axis)
      domain.push_back(below(point[axis], tensor->dims[axis]));
    nests_.push_back({.axes = axes,
                      .target = places_.at(tensor).at(point),
                      .value = substitute(tensor->body, pair_up(tensor->axes, point)),
                      .scopes = part.scopes,
                      .tensor = tensor->name,
                      .domain = std::move(domain)});
  }

  Scope tasks(const Level& level, const char* name, int64_t count) const {
    return {.var = Var(name, count),
            .kind = level.is_outermost ? LoopKind::Parallel : LoopKind::Serial,
            .locals = locals_of(level)};
  }

  void add_blocks(const Level& level, const Cuts& cuts) {
    const int64_t whole = count_whole(level.tensors, cuts);
    if (whole > 0) {
      Scope each = tasks(level, "block", whole);
      if (is_free(cuts)) each.end = count_blocks(level.tensors.back(), cuts);
      add_parts(at_block(level.within(each), cuts, each.var));
    }
    if (whole < cuts.at(level.tensors.back()).blocks)
      add_parts(at_block(level.within(tasks(level, "rest", 1)), cuts, whole));
  }

  void add_sliding(const Level& level, const Cuts& cuts, const SharedLoop& loop) {
    const int64_t blocks = cuts.at(level.tensors.back()).blocks;
    const int64_t warm_up = count_warm_up(cuts);
    const int64_t height = loop.band > 0 ? loop.band : blocks;
    Scope band = tasks(level, "band", ceil_div(blocks, height));
    const std::optional<RowFeed> feed = fed_ ? plan_feed(fed_, loop) : std::nullopt;
    const Var step("slide", feed ? std::ssize(feed->ends) - 1
                                 : count_steps(cuts, cuts.at(level.tensors.back()), height));
    Scope slide{.var = step, .kind = LoopKind::Ordered};
    if (feed) {
      band.locals.push_back(places_.at(fed_).buffer);
      slide.first = read_rows(fed_, *feed, callback_, band.locals.back(), step);
    }
    if (is_free(cuts)) {
      const Index live = count_blocks(level.tensors.back(), cuts);
      band.end = ceil_div(live, height);
      slide.end = min(live - (Index(band.var) * height), height) + warm_up;
    }
    Level inner = level.within(band).within(slide);
    inner.is_outermost = false;
    for (const Level& part : parts_of(inner)) {
      const Cut& cut = cuts.at(part.tensors.back());
      const Index time = Index(step) - warm_up + cut.lead;
      const Index in_band = floor_div(time, cut.period);
      const Index block = (Index(band.var) * height) + in_band;
      const auto among = [&](int64_t first, int64_t end) {
        return Conditions{in_band - cut.first, block - first, below(block, end),
                          -floor_mod(time, cut.period)};
      };
      const int64_t whole = count_whole(part.tensors, cuts);
      if (whole > 0) {
        const Scope each{.conditions = among(0, whole), .var = Var("block", whole), .value = block};
        add_part(at_block(part.within(each), cuts, each.var));
      }
      if (whole < cut.blocks)
        add_part(at_block(part.within({among(whole, whole + 1)}), cuts, whole));
    }
  }

  const Chain& chain_;
  const Places& places_;
  const Demands& demands_;
  const Buffer& callback_;
  Tensor fed_;              // The input that it reads by rows, if any.
  std::vector<Cuts> cuts_;  // For each loop.
  std::vector<Nest> nests_;
};

}  // namespace

std::vector<Nest> nests_of(const Chain& chain, const Places& places, const Demands& demands,
                           const Buffer& callback) {
  return NestMaker(chain, places, demands, callback).make();
}

}  // namespace plait
