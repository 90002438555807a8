// Gives each size a bound, and makes all that concerns sizes part of the graph's own work.
//
//   size n;  size kept = count, n        size n: 65;  size kept: 65
//                                   =>   outputs: a check of n, count, a check of kept, the shapes
//
// Those outputs come first, and are stored in the run's array of sizes, where kernels load them. So
// a size is known, and found to be within its bound and the requirements, before anything uses it.
// A size that only hidden state has is one more variable of that state.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "analysis/demand.h"
#include "graph/check_subscripts.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/stmt.h"
#include "plait/passes/sizes.h"

namespace plait {
namespace {

bool gives(std::span<const Tensor> inputs, const Var& size) {
  return std::ranges::any_of(inputs, [&](const Tensor& input) {
    return std::ranges::count(input->dims, Index(size)) > 0;
  });
}

Tensor number(const std::string& name, const Expr& value) {
  return compute(name, std::vector<Var>(), value, {"size"});
}

Array zero() {
  const Array array = Array::allocate(DType::Int64, {});
  array.set(0, Scalar::from_int(DType::Int64, 0));
  return array;
}

// What a size's bound is, given those of the earlier ones.
Var bounded(const Var& size, const Bounds& bounds, const Substitution& earlier) {
  SizeInfo info{.turn = size.size()->turn};
  if (size == draw_number() || size == seed_number()) return {size.name(), kUnbounded - 1, info};
  int64_t most = kUnbounded;
  if (const std::optional<Index>& own = size.size()->most) {
    info.most = substitute(*own, earlier);
    most = info.most->range().max;
    info.usual = as_usual(*info.most).constant();
  }
  if (const auto given = bounds.find(size.name()); given != bounds.end()) {
    if (given->second.most < 1 || given->second.most > kUnbounded - 2) {
      fail(ErrorKind::Value, "received the bound {} for '{}', expected 1 to {}", given->second.most,
           size.name(), kUnbounded - 2);
    }
    most = std::min(most, given->second.most);
    info.usual = given->second.usual > 0 ? given->second.usual : most;
  }
  if (most > kUnbounded - 2) {
    fail(ErrorKind::Value,
         "the size '{0}' has no bound; give the most that it can be with bounds={{'{0}': ...}} or "
         "--bound NAME=MOST",
         size.name());
  }
  most = std::max<int64_t>(most, 1);
  info.usual = std::clamp<int64_t>(info.usual, 1, most);
  return {size.name(), most + 1, info};
}

double count_elements(const Dims& dims, const Substitution& sizes) {
  double count = 1;
  for (const Index& length : dims)
    count *= static_cast<double>(substitute(length, sizes).range().max);
  return count;
}

// The steps of a loop have subscripts and requirements too. The loop takes over the latter.
Graph with_safe_subscripts(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) {
    if (!tensor->recurrence || tensor->sizes.empty()) return with_safe_subscripts(tensor);
    TensorNode node = *tensor;
    Recurrence loop = *node.recurrence;
    loop.step = with_safe_subscripts(loop.step);
    for (const Tensor& part : topological_order(loop.step)) {
      for (const Index& condition : part->requirements)
        node.requirements.push_back(max(condition, -loop.steps));
    }
    node.recurrence = std::make_shared<const Recurrence>(std::move(loop));
    return make_tensor(std::move(node));
  });
}

class Binder {
 public:
  explicit Binder(const Graph& graph) : graph_(with_safe_subscripts(with_size_outputs(graph))) {
    const size_t visible = graph.inputs.size() - graph.initial_state.size();
    std::vector<Var> carried, computed;
    for (const Var& size : sizes_in(graph)) {
      if (size == seed_number()) continue;
      if (size.size()->source) {
        computed.push_back(size);
      } else if (size == draw_number() || gives(std::span(graph.inputs).first(visible), size)) {
        table_.sizes.push_back(size);
      } else if (gives(graph.inputs, size)) {
        carried.push_back(size);
      } else {
        fail(ErrorKind::Value, "the size '{}' is used, but is the length of no input's axis",
             size.name());
      }
    }
    table_.given = table_.sizes.size();
    const Demands demands = find_demands(graph_, computed);
    collect_requirements(demands);
    const std::vector<Output> sources(graph_.outputs.begin(),
                                      graph_.outputs.begin() + std::ssize(computed));
    graph_.outputs.erase(graph_.outputs.begin(), graph_.outputs.begin() + std::ssize(computed));
    next_slot_ = std::ssize(table_.sizes) + std::ssize(carried) + std::ssize(computed);

    carry(carried);
    add_check(table_.sizes);
    for (size_t i = 0; i < computed.size(); ++i) {
      const Tensor& source = sources[i].tensor;
      const Expr value =
          if_then_else(demand_for(source, demands), read(source, {}), index_value(0));
      add_size(computed[i], value);
      add_limit(computed[i], value, demand_for(source, demands));
      add_check({computed[i]});
    }
    add_shapes();
  }

  Graph bind(const Bounds& bounds, uint64_t seed) && {
    for (const auto& [name, bound] : bounds) {
      if (std::ranges::count(table_.sizes, name, &Var::name) > 0) continue;
      fail(ErrorKind::Value, "received a bound for '{}', expected one for a free dimension", name);
    }
    Substitution sizes{{seed_number(), static_cast<int64_t>(Digest().add(seed).low % kUnbounded)}};
    for (Var& size : table_.sizes) {
      const Var bound = bounded(size, bounds, sizes);
      sizes.emplace_back(std::exchange(size, bound), bound);
    }
    graph_.outputs.insert(graph_.outputs.begin(), hidden_.begin(), hidden_.end());
    refuse_huge_tensors(sizes);
    Graph result = replace_sizes(graph_, sizes);
    for (Requirement& each : table_.requirements)
      each.condition = substitute(each.condition, sizes);
    for (auto& [dims, slot] : table_.shapes) {
      for (Index& length : dims) length = substitute(length, sizes);
    }
    result.sizes = std::move(table_);
    fill_initial_state(result);
    return rewrite(result, [](const Tensor& tensor, const Tensor&) {
      if (tensor->requirements.empty()) return tensor;
      TensorNode node = *tensor;
      node.requirements.clear();
      return make_tensor(std::move(node));
    });
  }

 private:
  void require(const Conditions& conditions, const std::string& op, const Conditions& when = {}) {
    for (const Index& condition : conditions) {
      const Index needed = when.empty() ? condition : max(condition, below(when[0], 0));
      if (always_holds(needed) ||
          std::ranges::count(table_.requirements, needed, &Requirement::condition) > 0)
        continue;
      table_.requirements.push_back({needed, op, describe_conditions(conditions)});
    }
  }

  void collect_requirements(const Demands& demands) {
    for (const Tensor& tensor : topological_order(graph_))
      require(tensor->requirements, tensor->tag.op, demand_for(tensor, demands));
  }

  void add_hidden(const Tensor& tensor, int64_t slot) {
    hidden_.push_back({"#" + std::to_string(hidden_.size()), tensor});
    graph_.size_slots.push_back(slot);
  }

  void add_size(const Var& size, const Expr& value) {
    add_hidden(number(size.name(), value), std::ssize(table_.sizes));
    table_.sizes.push_back(size);
  }

  Expr add_variable(const std::string& name, const Index& next) {
    const Tensor variable = placeholder(name, DType::Int64, {});
    graph_.inputs.push_back(variable);
    graph_.outputs.push_back({name + ".next", number(name + ".next", index_value(next))});
    graph_.initial_state.push_back(zero());
    return read(variable, {});
  }

  // A length that grows starts at 0. One that the caller gives must stay what it first was.
  void carry(const std::vector<Var>& carried) {
    const size_t count = graph_.initial_state.size();
    std::map<Var, Index> next;
    VarSet kept;
    for (size_t i = 0; i < count; ++i) {
      const Tensor& before = graph_.inputs[graph_.inputs.size() - count + i];
      const Tensor& after = graph_.outputs[graph_.outputs.size() - count + i].tensor;
      if (before->dims.is_fixed()) continue;
      for (size_t axis = 0; axis < before->dims.size(); ++axis) {
        Index wanted = before->dims[axis];
        if (wanted.has_sizes() && contains(carried, wanted.sizes()[0]) &&
            wanted == wanted.sizes()[0]) {
          wanted = next.try_emplace(wanted.sizes()[0], after->dims[axis]).first->second;
          starts_empty_.push_back(i);
        } else {
          insert_all(kept, wanted.sizes());
        }
        require({wanted - after->dims[axis], after->dims[axis] - wanted}, "the state");
      }
    }
    for (const Var& size : carried) add_size(size, add_variable('#' + size.name(), next.at(size)));
    for (const Var& size : kept) {
      if (contains(carried, size)) continue;
      earlier_.emplace_back(size, add_variable('#' + size.name(), Index(size) + 1));
    }
  }

  // Proofs take it for granted that a size is within its `most`, so this compares its source.
  void add_limit(const Var& size, const Expr& value, const Conditions& demand) {
    const std::optional<Index>& most = size.size()->most;
    if (!most || most->is_constant()) return;
    const Expr is_past = cast(DType::Int64, apply(Op::Less, index_value(*most), value));
    const Expr flag = if_then_else(demand, is_past, index_value(0));
    add_hidden(number("#check", index_value(checked(flag.node(), 1))), next_slot_++);
  }

  // It fails if one of `added` is past its bound, since its kernel loads them.
  void add_check(const std::vector<Var>& added) {
    const auto is_known = [&](const Var& size) { return contains(table_.sizes, size); };
    const auto is_added = [&](const Var& size) { return contains(added, size); };
    Conditions due;
    for (const Requirement& each : table_.requirements) {
      const VarSet& used = each.condition.sizes();
      if (std::ranges::all_of(used, is_known) &&
          (used.empty() || std::ranges::any_of(used, is_added)))
        due.push_back(each.condition);
    }
    Index total = checked(if_then_else(due, index_value(0), index_value(1)).node(), 1);
    for (const Var& size : added) total = total + size;
    add_hidden(number("#check", index_value(total)), next_slot_++);
    for (const auto& [size, before] : std::exchange(earlier_, {})) {
      const Expr differs = apply(Op::Mul, before, before - index_value(Index(size) + 1));
      add_hidden(compute(size.name(), std::vector<Var>(), index_value(checked(differs.node(), 1)),
                         {kSameSize}),
                 next_slot_++);
    }
  }

  void add_shapes() {
    int64_t slot = next_slot_;
    const size_t visible = graph_.outputs.size() - graph_.initial_state.size();
    for (const Output& output : std::span(graph_.outputs).first(visible)) {
      const Dims& dims = output.tensor->dims;
      const auto is_same = [&](const auto& entry) { return entry.first == dims; };
      if (dims.is_fixed() || std::ranges::any_of(table_.shapes, is_same)) continue;
      const auto length = [&](const std::vector<Index>& at) {
        Expr value = index_value(dims[0]);
        for (int64_t axis = 1; axis < std::ssize(dims); ++axis)
          value = if_then_else({at[0] - axis}, index_value(dims[axis]), value);
        return value;
      };
      add_hidden(compute(output.name + ".shape", {std::ssize(dims)}, length, {"size"}), slot);
      table_.shapes.emplace_back(dims, slot);
      slot += std::ssize(dims);
    }
    table_.buffer = make_buffer("sizes", DType::Int64, slot, Space::Input);
  }

  void refuse_huge_tensors(const Substitution& sizes) const {
    for (const Tensor& tensor : topological_order(graph_)) {
      if (tensor->dims.is_fixed() || count_elements(tensor->dims, sizes) <= kMaxFreeElements)
        continue;
      fail(ErrorKind::Value,
           "'{}' of shape {} has over 2^36 elements at the bounds; expected smaller bounds",
           tensor->name, to_string(tensor->dims));
    }
  }

  void fill_initial_state(Graph& graph) const {
    const size_t first = graph.inputs.size() - graph.initial_state.size();
    for (size_t i = 0; i < graph.initial_state.size(); ++i) {
      const Tensor& variable = graph.inputs[first + i];
      if (variable->dims.is_fixed()) continue;
      const Scalar value = graph.initial_state[i].get(0);
      const bool is_empty = std::ranges::count(starts_empty_, i) > 0;
      const Array full = Array::allocate(variable->dtype, is_empty ? Shape{0} : variable->shape);
      for (int64_t j = 0, size = full.size(); j < size; ++j) full.set(j, value);
      graph.initial_state[i] = full;
    }
  }

  Graph graph_;
  SizeTable table_;
  std::vector<Output> hidden_;
  // Each check has a slot of its own, since a tensor of the same value may come to share it.
  int64_t next_slot_ = 0;
  std::vector<size_t> starts_empty_;
  /// The sizes that the state has, each with one more than it was in the last run, or else 0.
  std::vector<std::pair<Var, Expr>> earlier_;
};

}  // namespace

Graph bind_sizes(const Graph& graph, const Bounds& bounds, uint64_t seed) {
  if (!graph.sizes.empty() || (bounds.empty() && sizes_in(graph).empty())) return graph;
  return Binder(graph).bind(bounds, seed);
}

double largest_bytes(const Graph& graph, const Bounds& bounds) {
  Substitution sizes;
  for (const Var& size : sizes_in(graph)) sizes.emplace_back(size, bounded(size, bounds, sizes));
  double largest = 0;
  for (const Tensor& tensor : topological_order(with_size_outputs(graph))) {
    if (tensor->dims.is_fixed()) continue;
    largest = std::max(largest, count_elements(tensor->dims, sizes) * byte_size(tensor->dtype));
  }
  return largest;
}

}  // namespace plait
