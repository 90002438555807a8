// Builds the loops that a schedule describes.
//
// Stages are bound from the last to the first, since a stage covers the footprint of its readers.
// Every loop comes out rectangular. Where a split does not divide, or a footprint overhangs, the
// store gets a guard, which partition_loops and clip_loops remove again. A free axis ends its
// loops, and leaves a guard for version_tiles.
#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "analysis/access.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/sizes.h"
#include "plait/passes/footprint.h"
#include "schedule/stage_plan.h"

namespace plait {
namespace {

constexpr int64_t kMaxLanes = 64;
// More would take minutes to compile.
constexpr int64_t kMaxUnrolled = 4096;

struct BoundStage {
  StagePlan plan;
  std::vector<Var> around;   // The loops outside the stage, outermost first.
  std::vector<Var> loops;    // One for each of plan.loops.
  std::vector<Index> ends;   // Of those.
  std::vector<Index> point;  // The stage's axes, in terms of its loops.
  Conditions in_region, contributes;
  Expr value;  // The body, or one term of it.

  Buffer buffer;
  Box stored;
  std::vector<size_t> storage_order;  // Of axes, outermost first.
  std::optional<size_t> ring_axis;
};

// The values of a stage's axes, given those of its loops.
class LoopTree {
 public:
  LoopTree(const StagePlan& plan, const Box& region) {
    for (size_t i = 0; i < plan.axes.size(); ++i) add_root(plan.axes[i].name(), region[i].extent);
    for (const Var& axis : plan.body->axes) add_root(axis.name(), axis.extent());
    for (const auto& change : plan.changes)
      std::visit([&](const auto& step) { apply(step); }, change);
  }

  const Var& loop(const std::string& name) const { return loops_.at(name); }
  /// The plan's axes, then its reduction's.
  const std::vector<Index>& roots() const { return roots_; }
  const Conditions& in_range() const { return in_range_; }

 private:
  void add_root(const std::string& name, int64_t extent) { roots_.emplace_back(add(name, extent)); }
  Var add(const std::string& name, int64_t extent) { return loops_[name] = Var(name, extent); }

  void replace(const Substitution& substitution) {
    for (Index& index : roots_) index = substitute(index, substitution);
    for (Index& index : in_range_) index = substitute(index, substitution);
  }

  void apply(const step::Split& split) {
    const Var whole = loop(split.loop);
    const int64_t factor = std::min(split.factor, whole.extent());
    const Var outer = add(split.outer, ceil_div(whole.extent(), factor));
    const Index value = Index(outer) * factor + add(split.inner, factor);
    replace({{whole, value}});
    in_range_.push_back(below(value, whole.extent()));
  }

  void apply(const step::Fuse& fuse) {
    const Var outer = loop(fuse.outer);
    const Var inner = loop(fuse.inner);
    const Var fused = add(fuse.fused, outer.extent() * inner.extent());
    replace({{outer, floor_div(fused, inner.extent())}, {inner, floor_mod(fused, inner.extent())}});
  }

  std::map<std::string, Var> loops_;
  std::vector<Index> roots_;
  Conditions in_range_;
};

Index at_first(const Index& index, const std::vector<Var>& vars) {
  return substitute(index, pair_up(vars, std::vector<Index>(vars.size())));
}

bool starts_with(const std::vector<Var>& loops, const std::vector<Var>& outer) {
  return outer.size() <= loops.size() && std::equal(outer.begin(), outer.end(), loops.begin());
}

class Lowering {
 public:
  Lowering(const Stages& stages, const Schedule& schedule, const Tensorizer& tensorize)
      : target_(stages.target),
        tensorize_(tensorize),
        axes_(stages.tensors.back()->axes),
        domain_(stages.domain) {
    for (StagePlan& plan : apply_steps(stages, schedule)) stages_.push_back({std::move(plan)});
    BoundStage& last = stages_.back();
    require(last, !last.plan.reduces(), "the last stage must not reduce");
    Box whole;
    for (const Var& axis : last.plan.axes) whole.push_back({0, axis.extent()});
    bind(last, whole);
    place_gate(stages.gate);
    for (BoundStage& stage : stages_ | std::views::reverse | std::views::drop(1)) attach(stage);
  }

  Stmt build() const {
    Conditions has_points;
    for (const Index& condition : domain_) has_points.push_back(at_first(condition, axes_));
    return guard(has_points,
                 with_gate(0, with_stages_at(std::nullopt, build_loops(stages_.back(), 0))));
  }

 private:
  static void require(const BoundStage& stage, bool holds, std::string_view reason) {
    if (!holds) fail(ErrorKind::Value, "the schedule of {}: {}", stage.plan.name, reason);
  }

  BoundStage& stage_named(const BoundStage& asker, const std::string& name) {
    const auto found =
        std::ranges::find(stages_, name, [](auto& stage) { return stage.plan.name; });
    require(asker, found != stages_.end(), name + " was inlined");
    return *found;
  }

  // The loops around a site, its own included.
  std::vector<Var> loops_around(const BoundStage& asker, const std::optional<Site>& site) {
    if (!site) return {};
    const BoundStage& host = stage_named(asker, site->stage);
    std::vector<Var> loops = host.around;
    for (size_t i = 0; i < host.loops.size(); ++i) {
      require(asker, host.plan.loops[i].kind != LoopKind::Vector, "it is placed in a vector loop");
      loops.push_back(host.loops[i]);
      if (host.plan.loops[i].name == site->loop) return loops;
    }
    fail(ErrorKind::Value, "the schedule of {}: {} has no loop {}", asker.plan.name, site->stage,
         site->loop);
  }

  void bind(BoundStage& stage, const Box& region) const {
    const StagePlan& plan = stage.plan;
    const LoopTree tree(plan, region);
    VarSet reducing;
    for (const PlannedLoop& planned : plan.loops) {
      stage.loops.push_back(tree.loop(planned.name));
      if (planned.reduces) reducing.push_back(stage.loops.back());
      require(stage, planned.kind != LoopKind::Vector || stage.loops.back().extent() <= kMaxLanes,
              "its vector loop is longer than 64");
    }
    const auto is_tensorized = [&](const PlannedLoop& loop) {
      return loop.name == plan.tensorized->loop;
    };
    require(stage, !plan.tensorized || std::ranges::any_of(plan.loops, is_tensorized),
            "its tensorized loop was split or fused afterwards");
    for (const Index& condition : tree.in_range()) {
      const auto is_used = [&](const Var& var) { return condition.depends_on(var); };
      (std::ranges::any_of(reducing, is_used) ? stage.contributes : stage.in_region)
          .push_back(condition);
    }
    std::vector<Var> axes = plan.axes;
    std::vector<Index> values = tree.roots();
    for (size_t i = 0; i < axes.size(); ++i) {
      values[i] = values[i] + region[i].min;
      stage.point.push_back(values[i]);
      stage.in_region.insert(stage.in_region.end(),
                             {values[i], below(values[i], axes[i].length())});
    }
    for (size_t i = 0; i < plan.body->axes.size(); ++i) {
      const Var& axis = plan.body->axes[i];
      if (axis.is_free())
        stage.contributes.push_back(below(values[axes.size() + i], axis.length()));
    }
    for (const Index& condition : domain_) {
      if (std::ranges::find_first_of(condition.vars(), axes) == condition.vars().end()) continue;
      stage.in_region.push_back(at_first(substitute(condition, pair_up(axes, stage.point)), axes_));
    }
    end_loops(stage);
    axes.insert(axes.end(), plan.body->axes.begin(), plan.body->axes.end());
    stage.value =
        substitute(plan.reduces() ? plan.body->operands[0] : plan.body, pair_up(axes, values));
  }

  // Stops each loop after its last iteration that has a point within the sizes. A condition is then
  // needed only inside the loops of a tile.
  static void end_loops(BoundStage& stage) {
    const Shape extents = extents_of(stage.loops);
    stage.ends.assign(extents.begin(), extents.end());
    const auto is_settled = [&](const Index& condition) {
      if (!condition.has_sizes() || condition.is_checked() || stage.plan.tensorized) return false;
      std::vector<Var> inner;
      bool settles = false;
      for (size_t i = stage.loops.size(); i-- > 0;) {
        const Var& var = stage.loops[i];
        const int64_t stride = condition.stride(var).value_or(1);
        if (stride > 0) break;
        if (stride == 0) continue;
        const LoopKind kind = stage.plan.loops[i].kind;
        inner.push_back(var);
        if (kind == LoopKind::Unrolled || kind == LoopKind::Vector || kind == LoopKind::Dot)
          continue;
        stage.ends[i] = min(stage.ends[i], floor_div(at_first(condition, inner), -stride) + 1);
        settles |= inner.size() == 1;
      }
      return settles;
    };
    std::erase_if(stage.in_region, is_settled);
    std::erase_if(stage.contributes, is_settled);
  }

  // As far out as it can be tested, but inside the loops that threads share.
  void place_gate(const Conditions& gate) {
    const BoundStage& last = stages_.back();
    require(last, gate.empty() || !last.plan.tensorized, "it runs only where a condition holds");
    VarSet tested;
    for (const Index& condition : gate) {
      gate_.push_back(substitute(condition, pair_up(last.plan.axes, last.point)));
      insert_all(tested, gate_.back().vars());
    }
    for (size_t i = 0; i < last.loops.size(); ++i) {
      if (contains(tested, last.loops[i]) || last.plan.loops[i].kind == LoopKind::Parallel)
        gate_depth_ = i + 1;
    }
  }

  // `body` is what the first `depth` loops of the last stage hold.
  Stmt with_gate(size_t depth, const Stmt& body) const {
    if (gate_.empty() || depth != gate_depth_) return body;
    const BoundStage& last = stages_.back();
    // The gate loads, which is safe only for a point that exists.
    Conditions exists = last.in_region;
    std::erase_if(exists, [&](const Index& condition) {
      return std::ranges::any_of(std::span(last.loops).subspan(depth),
                                 [&](const Var& inner) { return condition.depends_on(inner); });
    });
    return guard(exists, guard(gate_, body));
  }

  std::vector<Expr> reads_of(const BoundStage& stage) const {
    std::vector<Expr> elements;
    for (const BoundStage& reader : stages_) {
      if (!reader.value) continue;
      std::vector<Var> loops = reader.around;
      loops.insert(loops.end(), reader.loops.begin(), reader.loops.end());
      for (const Expr& element : find_all(reader.value, ExprKind::Read)) {
        if (element->tensor->name != stage.plan.name) continue;
        require(stage, starts_with(loops, stage.around),
                reader.plan.name + " reads it outside the loop where it is computed");
        elements.push_back(element);
      }
    }
    require(stage, !elements.empty(), "nothing reads it");
    return elements;
  }

  void attach(BoundStage& stage) {
    StagePlan& plan = stage.plan;
    if (!plan.store_site) plan.store_site = plan.compute_site;
    stage.around = loops_around(stage, plan.compute_site);
    const std::vector<Var> around_storage = loops_around(stage, plan.store_site);
    require(stage, starts_with(stage.around, around_storage),
            "it is stored inside where it is computed");
    const auto parallel_loops =
        std::ranges::count(stages_.back().plan.loops, LoopKind::Parallel, &PlannedLoop::kind);
    require(stage, std::ssize(around_storage) >= parallel_loops, "threads would share its buffer");

    const std::vector<Expr> elements = reads_of(stage);
    const Box region = footprint(elements, stage.around);
    stage.stored = footprint(elements, around_storage);
    bind(stage, region);
    // A ring needs every iteration to run.
    if (stage.around.size() == around_storage.size() + 1 && gate_.empty()) slide(stage, region);
    if (stage.around != around_storage) confine_to_storage(stage);
    allocate_storage(stage);
  }

  // Both boxes hold every element that is read, but the region may be the looser of the two.
  static void confine_to_storage(BoundStage& stage) {
    for (size_t axis = 0; axis < stage.point.size(); ++axis) {
      if (stage.ring_axis == axis) continue;
      const Index position = stage.point[axis] - stage.stored[axis].min;
      stage.in_region.insert(stage.in_region.end(),
                             {position, below(position, stage.stored[axis].extent)});
    }
  }

  // Makes the buffer a ring if each iteration of the stage's loop moves its region forward along
  // one axis. Only the first iteration then computes the whole region.
  void slide(BoundStage& stage, const Box& region) {
    const Var& iteration = stage.around.back();
    const auto moves = [&](const Span& span) { return span.min.depends_on(iteration); };
    if (std::ranges::count_if(region, moves) != 1) return;
    const size_t axis = std::ranges::find_if(region, moves) - region.begin();
    const int64_t advance = region[axis].min.stride(iteration).value_or(0);
    if (advance <= 0) return;

    BoundStage& host = stage_named(stage, stage.plan.compute_site->stage);
    LoopKind& kind = host.plan.loops[stage.around.size() - 1 - host.around.size()].kind;
    if (kind == LoopKind::Serial) kind = LoopKind::Ordered;
    const int64_t kept = std::max<int64_t>(region[axis].extent - advance, 0);
    stage.in_region.push_back(stage.point[axis] - region[axis].min - min(iteration, 1) * kept);
    stage.stored[axis] = {0, region[axis].extent};
    stage.ring_axis = axis;
  }

  // The axes are stored in the order that the stage's loops walk them.
  static void allocate_storage(BoundStage& stage) {
    stage.storage_order.resize(stage.point.size());
    std::iota(stage.storage_order.begin(), stage.storage_order.end(), 0);
    std::ranges::stable_sort(stage.storage_order, {}, [&](size_t axis) {
      size_t innermost = 0;
      for (size_t i = 0; i < stage.loops.size(); ++i) {
        if (stage.point[axis].depends_on(stage.loops[i])) innermost = i + 1;
      }
      return innermost;
    });
    // The last vector of one row of sums must not reach into the next, or neither is a register.
    if (stage.plan.reduces() && !stage.point.empty() &&
        stage.plan.loops.back().kind == LoopKind::Vector) {
      const size_t last = stage.storage_order.back();
      if (stage.point[last].stride(stage.loops.back()) == 1 && stage.ring_axis != last)
        stage.stored[last].extent =
            round_up(stage.stored[last].extent, stage.loops.back().extent());
    }
    int64_t size = 1;
    for (const Span& span : stage.stored) size *= span.extent;
    stage.buffer = make_buffer(stage.plan.name, stage.plan.body->dtype, size, Space::Local);
  }

  Address address(const BoundStage& stage, const std::vector<Index>& element) const {
    if (!stage.buffer) {
      return {target_.buffer, substitute(target_.offset, pair_up(stage.plan.axes, element))};
    }
    Index offset;
    for (const size_t axis : stage.storage_order) {
      const Span& span = stage.stored[axis];
      const Index position = element[axis] - span.min;
      offset = offset * span.extent +
               (stage.ring_axis == axis ? floor_mod(position, span.extent) : position);
    }
    return {stage.buffer, offset};
  }

  Expr with_loads(const Expr& value) const {
    return rewrite(value, [&](const Expr& node) {
      if (node->kind != ExprKind::Read) return node;
      const auto source = std::ranges::find(stages_, node->tensor->name,
                                            [](auto& stage) { return stage.plan.name; });
      return load(source->buffer, address(*source, node->indices).offset);
    });
  }

  // `last` after a hint for each of its accesses that the schedule names. place_prefetches thins
  // them out.
  static Stmt with_hints(const BoundStage& stage, const Stmt& last) {
    std::vector<Var> loops = stage.around;
    loops.insert(loops.end(), stage.loops.begin(), stage.loops.end());
    std::vector<Stmt> stmts;
    for (const auto& [hint, source] : stage.plan.prefetches) {
      const auto loop = std::ranges::find(loops.rbegin(), loops.rend(), hint.loop, &Var::name);
      require(stage, loop != loops.rend(), "it is in no loop " + hint.loop + " to prefetch along");
      visit_accesses(last, [&](const Address& address, bool) {
        const auto& [buffer, offset] = address;
        if (buffer == source && !offset.is_checked() && offset.depends_on(*loop))
          stmts.push_back(
              prefetch(buffer, substitute(offset, {{*loop, Index(*loop) + hint.distance}})));
      });
    }
    if (stage.plan.prefetches_weights) {
      std::vector<Expr> weights = find_all(last->value, ExprKind::Load);
      std::erase_if(weights, [](const Expr& load) { return !is_constant(load); });
      if (!weights.empty())
        stmts.push_back(prefetch(weights.back()->buffer, weights.back()->indices[0]));
    }
    stmts.push_back(last);
    return block(stmts);
  }

  Stmt build_store(const BoundStage& stage) const {
    const auto [buffer, offset] = address(stage, stage.point);
    GuardedTerm term{{}, with_loads(stage.value)};
    std::optional<Op> reducer;
    if (stage.plan.reduces()) {
      reducer = stage.plan.body->op;
      term = term_of(*reducer, term.value);
    }
    const Stmt last = with_hints(stage, store(buffer, offset, term.value, reducer));
    return guard(stage.in_region, guard(stage.contributes, guard(term.conditions, last)));
  }

  // Sets the elements that the loops from `first` inward will cover to `value`.
  Stmt build_fill(const BoundStage& stage, size_t first, const Expr& value,
                  const Conditions& where = {}) const {
    const auto [buffer, offset] = address(stage, stage.point);
    Stmt stmt = guard(stage.in_region, guard(where, store(buffer, offset, value)));
    for (size_t i = stage.loops.size(); i-- > first;) {
      const PlannedLoop& planned = stage.plan.loops[i];
      if (!planned.reduces) stmt = loop(stage.loops[i], 0, stage.ends[i], planned.kind, stmt);
    }
    return stmt;
  }

  Stmt build_calls(const BoundStage& stage, size_t first, const step::Tensorize& call) const try {
    const std::vector<PlannedLoop>& loops = stage.plan.loops;
    if (!tensorize_) fail(ErrorKind::Value, "no accelerator was given");
    InnerLoops inner{{.target = address(stage, stage.point), .value = with_loads(stage.value)},
                     stage.in_region};
    inner.guards.insert(inner.guards.end(), stage.contributes.begin(), stage.contributes.end());
    inner.continues = std::ranges::any_of(std::span(loops).first(first), &PlannedLoop::reduces);
    std::vector<Var> reduced;
    for (size_t i = first; i < loops.size(); ++i) {
      const auto is_inside = [&](const BoundStage& other) {
        return other.plan.compute_site == Site{stage.plan.name, loops[i].name};
      };
      if (loops[i].kind != LoopKind::Serial || std::ranges::any_of(stages_, is_inside)) {
        fail(ErrorKind::Value, "{} is not a plain loop, or a stage is computed in it",
             loops[i].name);
      }
      (loops[i].reduces ? reduced : inner.nest.axes).push_back(stage.loops[i]);
    }
    if (stage.plan.reduces()) {
      if (element_count(extents_of(reduced)) == 1)
        fail(ErrorKind::Value, "none of the loops reduces");
      inner.nest.value = reduce(stage.plan.body->op, reduced, inner.nest.value);
    }
    return tensorize_(inner, call.primitive);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", to_string(call), error.what());
  }

  Stmt build_loops(const BoundStage& stage, size_t first) const {
    const std::vector<PlannedLoop>& loops = stage.plan.loops;
    if (first == loops.size()) return build_store(stage);
    if (const auto& call = stage.plan.tensorized; call && call->loop == loops[first].name) {
      return build_calls(stage, first, *call);
    }
    const Site inside{stage.plan.name, loops[first].name};
    Stmt body = with_stages_at(inside, build_loops(stage, first + 1));
    if (&stage == &stages_.back()) body = with_gate(first + 1, body);
    Stmt nest = loop(stage.loops[first], 0, stage.ends[first], loops[first].kind, body);
    const bool starts_reduction =
        std::ranges::find_if(loops, &PlannedLoop::reduces) - loops.begin() ==
        static_cast<int64_t>(first);
    if (!starts_reduction) return nest;
    const Expr identity = literal(identity_of(stage.plan.body->op, stage.value->dtype));
    return block({build_fill(stage, first, identity), nest});
  }

  static bool moves(const BoundStage& stage, const Index& condition) {
    return std::ranges::any_of(condition.vars(),
                               [&](const Var& var) { return !contains(stage.loops, var); });
  }

  // A stage that spans a whole axis fills only its margins, if clip_loops can make a loop of each.
  // A smaller one is filled everywhere, which takes less code and fewer registers.
  Stmt build_padding(const BoundStage& stage) const {
    const auto bounds_one_loop = [&](const Index& condition) {
      int plain = 0;
      for (size_t i = 0; i < stage.loops.size(); ++i) {
        if (!condition.depends_on(stage.loops[i])) continue;
        if (stage.plan.loops[i].kind != LoopKind::Serial) return false;
        ++plain;
      }
      return plain <= 1 && at_bounds(condition).is_affine();
    };
    const Expr& value = stage.value;
    const auto is_fixed = [&](const Index& condition) { return !moves(stage, condition); };
    if (!std::ranges::all_of(value->indices, bounds_one_loop) ||
        std::ranges::none_of(value->indices, is_fixed))
      return build_fill(stage, 0, value->operands[1]);
    std::vector<Stmt> margins;
    for (const Index& condition : value->indices)
      margins.push_back(build_fill(stage, 0, value->operands[1], {below(condition, 0)}));
    return block(margins);
  }

  // Padding whose place depends on the loops outside a stage is stored first. The rest
  // then only needs clipping, where a choice would have those loops, and all in them, partitioned.
  Stmt build_producer(const BoundStage& stage) const {
    const Expr& value = stage.value;
    const auto is_moving = [&](const Index& condition) { return moves(stage, condition); };
    if (stage.plan.reduces() || value->kind != ExprKind::If ||
        value->operands[1]->kind != ExprKind::Literal ||
        std::ranges::none_of(value->indices, is_moving)) {
      return build_loops(stage, 0);
    }
    BoundStage interior = stage;
    interior.value = value->operands[0];
    interior.contributes = value->indices;
    return block({build_padding(stage), build_loops(interior, 0)});
  }

  Stmt with_stages_at(const std::optional<Site>& site, const Stmt& rest) const {
    const auto producers = std::span(stages_).first(stages_.size() - 1);
    std::vector<Stmt> sequence;
    for (const BoundStage& stage : producers) {
      if (stage.plan.compute_site == site) sequence.push_back(build_producer(stage));
    }
    sequence.push_back(rest);
    Stmt stmt = block(sequence);
    for (const BoundStage& stage : std::views::reverse(producers)) {
      if (stage.plan.store_site == site) stmt = allocate(stage.buffer, stmt);
    }
    return stmt;
  }

  Address target_;
  const Tensorizer& tensorize_;
  std::vector<Var> axes_;  // The nest's.
  Conditions domain_;
  std::vector<BoundStage> stages_;
  Conditions gate_;
  size_t gate_depth_ = 0;
};

void check_unrolling(const Stmt& stmt, int64_t copies) {
  if (stmt->loop == LoopKind::Unrolled) copies *= stmt->var.extent();
  if (copies > kMaxUnrolled) {
    fail(ErrorKind::Value, "unrolling {} makes {} copies of a store, expected {} at most",
         stmt->var.name(), copies, kMaxUnrolled);
  }
  for (const Stmt& child : stmt->children) check_unrolling(child, copies);
}

}  // namespace

Stmt lower(const Stages& stages, const Schedule& schedule, const Tensorizer& tensorize) {
  Stmt loops = Lowering(stages, schedule, tensorize).build();
  check_unrolling(loops, 1);
  return loops;
}

}  // namespace plait
