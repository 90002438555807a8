#include "schedule/stage_plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

std::string describe(const step::Split& s) {
  return fmt::format("split({}, {}, {}, {}, {})", s.stage, s.loop, s.outer, s.inner, s.factor);
}
std::string describe(const step::Fuse& s) {
  return fmt::format("fuse({}, {}, {}, {})", s.stage, s.outer, s.inner, s.fused);
}
std::string describe(const step::Reorder& s) {
  return fmt::format("reorder({}, {})", s.stage, fmt::join(s.loops, ", "));
}
std::string describe(const step::Vectorize& s) {
  return fmt::format("vectorize({}, {})", s.stage, s.loop);
}
std::string describe(const step::Unroll& s) {
  return fmt::format("unroll({}, {})", s.stage, s.loop);
}
std::string describe(const step::Dot& s) { return fmt::format("dot({}, {})", s.stage, s.loop); }
std::string describe(const step::Parallel& s) {
  return fmt::format("parallel({}, {})", s.stage, s.loop);
}
std::string describe(const step::Inline& s) { return fmt::format("inline({})", s.stage); }
std::string describe(const step::ComputeAt& s) {
  return fmt::format("compute_at({}, {}, {})", s.stage, s.consumer, s.loop);
}
std::string describe(const step::StoreAt& s) {
  return fmt::format("store_at({}, {}, {})", s.stage, s.consumer, s.loop);
}
std::string describe(const step::RFactor& s) {
  return fmt::format("rfactor({}, {}, {}, {}, {})", s.stage, s.loop, s.partial, s.inner, s.factor);
}

StagePlan default_plan(const std::string& name, const std::vector<Var>& axes, const Expr& body,
                       LoopKind kind = LoopKind::Serial) {
  StagePlan plan{name, axes, body};
  for (const Var& axis : axes) plan.loops.push_back({axis.name(), kind});
  for (const Var& axis : body->axes) plan.loops.push_back({axis.name(), kind, true});
  return plan;
}

class Planner {
 public:
  explicit Planner(const Stages& stages) {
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
    require(plan.changes.empty() && !plan.compute_site && !plan.store_site &&
                plan.loops == default_plan(plan.name, plan.axes, plan.body).loops,
            "it must come before the stage's other steps");
    require(std::ranges::count(plans_, factoring.partial, &StagePlan::name) == 0,
            "there is already a stage " + factoring.partial);
    require_unused(plan, factoring.inner);

    const Op reducer = plan.body->op;
    std::vector<Var> reduced = plan.body->axes;
    Var& axis = *std::ranges::find(reduced, factoring.loop, &Var::name);
    const Var whole = axis;
    const Var inner(factoring.inner, std::min(factoring.factor, whole.extent()));
    axis = Var(whole.name(), ceil_div(whole.extent(), inner.extent()));
    const Index position = Index(axis) * inner.extent() + inner;
    const Expr term = if_then_else({below(position, whole.extent())},
                                   substitute(plan.body->operands[0], {{whole, position}}),
                                   literal(identity_of(reducer, plan.body->dtype)));

    std::vector<Var> axes = plan.axes;
    axes.push_back(inner);
    const Tensor partial = make_stage(factoring.partial, axes, reduce(reducer, reduced, term));
    plan = default_plan(plan.name, plan.axes,
                        reduce(reducer, {inner}, read(partial, as_indices(axes))));
    plans_.insert(plans_.begin() + (&plan - plans_.data()),
                  default_plan(partial->name, axes, partial->body));
  }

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

std::string to_string(const Step& step) {
  return std::visit([](const auto& details) { return describe(details); }, step);
}

std::vector<StagePlan> apply_steps(const Stages& stages, const Schedule& schedule) {
  return Planner(stages).apply_all(schedule);
}

}  // namespace plait
