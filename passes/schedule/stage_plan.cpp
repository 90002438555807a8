#include "schedule/stage_plan.h"

#include <algorithm>

#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "schedule/runs.h"
#include "schedule/schedule_text.h"

namespace plait {
namespace {

constexpr int64_t kMaxDistance = 4096;

StagePlan default_plan(const std::string& name, const std::vector<Var>& axes, const Expr& body,
                       LoopKind kind = LoopKind::Serial) {
  StagePlan plan{name, axes, body};
  for (const Var& axis : axes) plan.loops.push_back({axis.name(), kind});
  for (const Var& axis : body->axes) plan.loops.push_back({axis.name(), kind, true});
  return plan;
}

// The term of `reduction` with `position` for `axis`. Past the axis's end it adds nothing.
Expr term_at(const Expr& reduction, const Var& axis, const Index& position) {
  return if_then_else({below(position, axis.length())},
                      substitute(reduction->operands[0], {{axis, position}}),
                      literal(identity_of(reduction->op, reduction->dtype)));
}

class Planner {
 public:
  explicit Planner(const Stages& stages) : stages_(stages) {
    for (const Tensor& tensor : stages.tensors) {
      const bool is_ordered = stages.is_ordered && tensor == stages.tensors.back();
      plans_.push_back(default_plan(tensor->name, tensor->axes, tensor->body,
                                    is_ordered ? LoopKind::Ordered : LoopKind::Serial));
    }
  }

  std::vector<StagePlan> apply_all(const Schedule& schedule) {
    for (const Step& next : schedule) {
      step_ = &next;
      std::visit([&](const auto& details) { apply(stage(details.stage), details); }, next);
    }
    return std::move(plans_);
  }

 private:
  using LoopPosition = std::vector<PlannedLoop>::iterator;

  void require(bool holds, std::string_view reason) const {
    if (!holds) fail(ErrorKind::Value, "{}: {}", to_string(*step_), reason);
  }

  StagePlan& stage(const std::string& name) {
    const auto found = std::ranges::find(plans_, name, &StagePlan::name);
    require(found != plans_.end(), "there is no stage " + name);
    return *found;
  }

  // A loop that no step has fixed yet.
  LoopPosition free_loop(StagePlan& plan, const std::string& name) const {
    const auto found = std::ranges::find(plan.loops, name, &PlannedLoop::name);
    require(found != plan.loops.end(), "there is no loop " + name);
    require(found->kind != LoopKind::Ordered, "stores may collide, so their order is fixed");
    require(found->kind == LoopKind::Serial, name + " is already parallel, unrolled or a vector");
    return found;
  }

  void require_unused(const StagePlan& plan, const std::string& name) const {
    require(std::ranges::count(plan.loops, name, &PlannedLoop::name) == 0,
            "there is already a loop " + name);
  }

  void apply(StagePlan& plan, const step::Split& split) {
    require(split.factor > 0, "the factor must be positive");
    const auto loop = free_loop(plan, split.loop);
    require_unused(plan, split.outer);
    loop->name = split.outer;
    require_unused(plan, split.inner);
    plan.loops.insert(loop + 1, {split.inner, loop->kind, loop->reduces});
    plan.changes.emplace_back(split);
  }

  void apply(StagePlan& plan, const step::Fuse& fuse) {
    const auto outer = free_loop(plan, fuse.outer);
    const auto inner = free_loop(plan, fuse.inner);
    require(inner == outer + 1, "the loops are not adjacent");
    require(outer->reduces == inner->reduces, "only one of the loops reduces");
    require_unused(plan, fuse.fused);
    outer->name = fuse.fused;
    plan.loops.erase(inner);
    plan.changes.emplace_back(fuse);
  }

  void apply(StagePlan& plan, const step::Reorder& reorder) {
    std::vector<LoopPosition> positions;
    std::vector<PlannedLoop> loops;
    for (const std::string& name : reorder.loops) {
      require(std::ranges::count(reorder.loops, name) == 1, name + " is named twice");
      positions.push_back(free_loop(plan, name));
      loops.push_back(*positions.back());
    }
    std::ranges::sort(positions);
    for (size_t i = 0; i < loops.size(); ++i) *positions[i] = loops[i];
  }

  void apply(StagePlan& plan, const step::Vectorize& mark) {
    const auto loop = free_loop(plan, mark.loop);
    require(loop + 1 == plan.loops.end(), "the loop is not innermost");
    loop->kind = LoopKind::Vector;
  }

  void apply(StagePlan& plan, const step::Unroll& mark) {
    free_loop(plan, mark.loop)->kind = LoopKind::Unrolled;
  }

  void apply(StagePlan& plan, const step::Dot& mark) {
    const auto loop = free_loop(plan, mark.loop);
    require(loop->reduces, "the loop does not reduce");
    require(plan.loops.end() - loop == 2, "the loop is not just outside the innermost");
    loop->kind = LoopKind::Dot;
  }

  void apply(StagePlan& plan, const step::Parallel& mark) {
    require(&plan == &plans_.back(), "only the last stage runs in parallel");
    const auto loop = free_loop(plan, mark.loop);
    require(loop == plan.loops.begin() || (loop - 1)->kind == LoopKind::Parallel,
            "a loop outside it is not parallel");
    loop->kind = LoopKind::Parallel;
  }

  void apply(StagePlan& plan, const step::Inline& /*unused*/) {
    require(&plan != &plans_.back(), "the last stage must be stored");
    require(!plan.reduces(), "the stage reduces");
    const StagePlan inlined = plan;
    plans_.erase(plans_.begin() + (&plan - plans_.data()));
    for (StagePlan& reader : plans_) {
      reader.body = rewrite(reader.body, [&](const Expr& node) {
        if (!node->tensor || node->tensor->name != inlined.name) return node;
        return substitute(inlined.body, pair_up(inlined.axes, node->indices));
      });
    }
  }

  Site site(const StagePlan& plan, const std::string& consumer, const std::string& loop) {
    require(&plan < &stage(consumer), consumer + " does not come after " + plan.name);
    return {consumer, loop};
  }

  void apply(StagePlan& plan, const step::ComputeAt& at) {
    plan.compute_site = site(plan, at.consumer, at.loop);
  }

  void apply(StagePlan& plan, const step::StoreAt& at) {
    plan.store_site = site(plan, at.consumer, at.loop);
  }

  void apply(StagePlan& plan, const step::RFactor& factoring) {
    require(factoring.factor > 1, "the factor must be at least 2");
    require(free_loop(plan, factoring.loop)->reduces, "the loop does not reduce");
    require_untouched(plan);
    require_unused(plan, factoring.inner);

    const Op reducer = plan.body->op;
    std::vector<Var> reduced = plan.body->axes;
    Var& axis = *std::ranges::find(reduced, factoring.loop, &Var::name);
    const Var whole = axis;
    const Var inner(factoring.inner, std::min(factoring.factor, whole.extent()));
    axis = runs_of(whole, inner.extent());
    const Expr term = term_at(plan.body, whole, Index(axis) * inner.extent() + inner);

    std::vector<Var> axes = plan.axes;
    axes.push_back(inner);
    const Tensor partial = make_stage(factoring.partial, axes, reduce(reducer, reduced, term));
    plan = default_plan(plan.name, plan.axes,
                        reduce(reducer, {inner}, read(partial, as_indices(axes))));
    insert_before(plan, partial);
  }

  void apply(StagePlan& plan, const step::Subtotal& runs) {
    require(runs.factor > 1, "the factor must be at least 2");
    require(free_loop(plan, runs.loop)->reduces, "the loop does not reduce");
    std::vector<Var> reduced;
    for (const PlannedLoop& loop : plan.loops) {
      const auto axis = std::ranges::find(plan.body->axes, loop.name, &Var::name);
      if (axis != plan.body->axes.end()) reduced.push_back(*axis);
    }
    // The order of the reduction's loops says which of them are inside.
    const Op reducer = plan.body->op;
    if (reduced.size() == plan.body->axes.size())
      plan.body = reduce(reducer, reduced, plan.body->operands[0]);
    require_untouched(plan);

    const auto cut = std::ranges::find(reduced, runs.loop, &Var::name);
    std::vector<Var> outer(reduced.begin(), cut + 1);
    std::vector<Var> inner(cut, reduced.end());
    const int64_t length = std::min(runs.factor, cut->extent());
    inner.front() = Var(runs.loop, length);
    outer.back() = runs_of(*cut, length);
    const Var run(runs.loop + ".run", outer.back().length());
    require_unused(plan, run.name());

    std::vector<Var> axes = outer;
    axes.insert(axes.end(), plan.axes.begin(), plan.axes.end());
    const std::vector<Index> element = as_indices(axes);
    axes[outer.size() - 1] = run;
    const Expr term = term_at(plan.body, *cut, Index(run) * length + inner.front());
    const Tensor subtotal = make_stage(runs.name, axes, reduce(reducer, inner, term));
    plan = default_plan(plan.name, plan.axes, reduce(reducer, outer, read(subtotal, element)));
    insert_before(plan, subtotal);
  }

  void apply(StagePlan& plan, const step::CacheWrite& caching) {
    require_untouched(plan);
    const Tensor cache = make_stage(caching.name, plan.axes, plan.body);
    plan.body = read(cache, as_indices(plan.axes));
    std::erase_if(plan.loops, [](const PlannedLoop& loop) { return loop.reduces; });
    insert_before(plan, cache);
  }

  void apply(StagePlan& plan, const step::CacheRead& caching) {
    const std::unordered_map<Buffer, std::string> names = name_sources(stages_);
    const auto is_source = [&](const Expr& node) {
      return node->tensor ? node->tensor->name == caching.source
                          : node->buffer && names.at(node->buffer) == caching.source;
    };
    std::vector<Expr> elements;
    bool may_be_outside = false;
    visit(plan.body, [&](const Expr& node) {
      if (is_source(node)) elements.push_back(node);
      may_be_outside |=
          node->kind == ExprKind::If || std::ranges::any_of(node->indices, &Index::is_checked);
    });
    require(!elements.empty(), plan.name + " does not read " + caching.source);

    const Expr first = elements[0];
    const bool is_per_point = elements.size() == 1 && !may_be_outside;
    require(is_per_point || (stages_.domain.empty() && plan.body->sizes.empty()),
            "with free dimensions, it must read one element at each point");
    std::vector<Var> axes = plan.axes;
    axes.insert(axes.end(), plan.body->axes.begin(), plan.body->axes.end());
    std::erase_if(axes, [&](const Var& axis) { return !depends_on(first, axis); });
    if (!is_per_point)
      axes = make_axes(first->tensor ? first->tensor->shape : Shape{first->buffer->size});
    const Tensor cache =
        make_stage(caching.name, axes, is_per_point ? first : rebuild(first, {}, as_indices(axes)));
    plan.body = rewrite(plan.body, [&](const Expr& node) {
      return is_source(node) ? read(cache, is_per_point ? as_indices(axes) : node->indices) : node;
    });
    insert_before(plan, cache);
  }

  void apply(StagePlan& plan, const step::Prefetch& hint) {
    require(hint.distance > 0 && hint.distance <= kMaxDistance, "the distance must be 1 to 4096");
    Buffer source;
    if (&plan == &plans_.back() && hint.source == plan.name) source = stages_.target.buffer;
    const std::unordered_map<Buffer, std::string> names = name_sources(stages_);
    for (const Expr& load : find_all(plan.body, ExprKind::Load)) {
      if (names.at(load->buffer) == hint.source) source = load->buffer;
    }
    require(!!source, plan.name + " does not touch a buffer " + hint.source);
    require(source->space != Space::Constant, "it is a constant, which takes prefetch_weights");
    plan.prefetches.emplace_back(hint, source);
  }

  void apply(StagePlan& plan, const step::PrefetchWeights& /*unused*/) {
    require(plan.reduces(), "the stage does not reduce");
    plan.prefetches_weights = true;
  }

  void apply(StagePlan& plan, const step::Tensorize& call) {
    require(!plan.tensorized, "the stage is already tensorized");
    free_loop(plan, call.loop);
    plan.tensorized = call;
  }

  void require_untouched(const StagePlan& plan) const {
    const LoopKind kind =
        stages_.is_ordered && &plan == &plans_.back() ? LoopKind::Ordered : LoopKind::Serial;
    require(plan.changes.empty() && !plan.compute_site && !plan.store_site && !plan.tensorized &&
                plan.prefetches.empty() && !plan.prefetches_weights &&
                plan.loops == default_plan(plan.name, plan.axes, plan.body, kind).loops,
            "it must come before the stage's other steps");
  }

  // `plan` is no longer valid afterwards.
  void insert_before(const StagePlan& plan, const Tensor& stage) {
    require(std::ranges::count(plans_, stage->name, &StagePlan::name) == 0,
            "there is already a stage " + stage->name);
    plans_.insert(plans_.begin() + (&plan - plans_.data()),
                  default_plan(stage->name, stage->axes, stage->body));
  }

  const Stages& stages_;
  std::vector<StagePlan> plans_;
  const Step* step_ = nullptr;
};

}  // namespace

Tensor make_stage(std::string name, std::vector<Var> axes, const Expr& body) {
  return make_tensor({.kind = TensorKind::Compute,
                      .name = std::move(name),
                      .axes = std::move(axes),
                      .body = body,
                      .outer = body->vars});
}

std::vector<StagePlan> apply_steps(const Stages& stages, const Schedule& schedule) {
  return Planner(stages).apply_all(schedule);
}

}  // namespace plait
