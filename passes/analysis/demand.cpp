#include "analysis/demand.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// Any one of these is enough.
using Cases = std::vector<Conditions>;

bool includes(const Conditions& all, const Conditions& some) {
  return std::ranges::all_of(some,
                             [&](const Index& each) { return std::ranges::count(all, each) > 0; });
}

void add_case(Conditions added, Cases& cases) {
  if (std::ranges::any_of(cases, [&](const Conditions& known) { return includes(added, known); }))
    return;
  std::erase_if(cases, [&](const Conditions& known) { return includes(known, added); });
  // Both sides of one choice are no choice.
  if (!added.empty()) {
    Conditions other = added;
    other.back() = below(other.back(), 0);
    if (std::erase(cases, other) > 0) {
      added.pop_back();
      return add_case(std::move(added), cases);
    }
  }
  cases.push_back(std::move(added));
}

bool is_of_sizes(const Index& condition) {
  return condition.vars().empty() && !condition.is_checked();
}

class Finder {
 public:
  std::unordered_map<Tensor, Cases> tensors;
  std::map<Var, Cases> sizes;

  void add_needs_of(const Tensor& tensor) {
    for (const Conditions& when : Cases(tensors[tensor])) {
      if (!tensor->body || tensor->body->sizes.empty()) {
        for (const Tensor& producer : tensor->producers) add_case(when, tensors[producer]);
        add_sizes(tensor->sizes, when);
        continue;
      }
      if (tensor->base) add_case(when, tensors[tensor->base]);
      for (const Dims& list : {tensor->dims, lengths_of(tensor->axes), Dims(tensor->destination),
                               Dims(tensor->requirements)}) {
        for (const Index& index : list) add_index(index, when);
      }
      std::set<Digest> seen;
      add_expr(tensor->body, when, seen);
    }
  }

 private:
  void add_sizes(const VarSet& used, const Conditions& when) {
    for (const Var& size : used) add_case(when, sizes[size]);
  }

  void add_index(const Index& index, const Conditions& when) {
    add_sizes(index.sizes(), when);
    visit(index, [&](const Expr& node) {
      if (node->tensor) add_case(when, tensors[node->tensor]);
    });
  }

  void add_expr(const Expr& expr, const Conditions& when, std::set<Digest>& seen) {
    if (!seen.insert(expr->digest).second) return;
    if (expr->tensor) add_case(when, tensors[expr->tensor]);
    for (const Index& index : expr->indices) add_index(index, when);
    for (const Index& length : lengths_of(expr->axes)) add_index(length, when);
    if (expr->kind != ExprKind::If || std::ranges::none_of(expr->indices, is_of_sizes)) {
      for (const Expr& operand : expr->operands) add_expr(operand, when, seen);
      return;
    }
    Conditions then = when, otherwise = when;
    std::ranges::copy_if(expr->indices, std::back_inserter(then), is_of_sizes);
    if (expr->indices.size() == 1) otherwise.push_back(below(expr->indices[0], 0));
    std::set<Digest> seen_then, seen_otherwise;
    add_expr(expr->operands[0], then, seen_then);
    add_expr(expr->operands[1], otherwise, seen_otherwise);
  }
};

// None if it always holds, once the conditions on `unknown` sizes are left out.
std::optional<Index> as_condition(const Cases& cases, std::span<const Var> unknown) {
  std::optional<Index> any;
  for (const Conditions& conditions : cases) {
    std::optional<Index> all;
    for (const Index& condition : conditions) {
      if (std::ranges::find_first_of(condition.sizes(), unknown) == condition.sizes().end())
        all = min(all.value_or(condition), condition);
    }
    if (!all) return std::nullopt;
    any = max(any.value_or(*all), *all);
  }
  return any;
}

Demands find(const Graph& graph, std::span<const Var> computed, bool are_always_wanted) {
  const std::vector<Tensor> order = topological_order(graph);
  Finder finder;
  std::unordered_multimap<Tensor, Var> defines;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Tensor& tensor = graph.outputs[i].tensor;
    if (i < computed.size() && computed[i] && !are_always_wanted) {
      defines.emplace(tensor, computed[i]);
    } else {
      add_case({}, finder.tensors[tensor]);
    }
  }
  for (const Tensor& tensor : std::views::reverse(order)) {
    for (auto [entry, end] = defines.equal_range(tensor); entry != end; ++entry) {
      for (const Conditions& when : finder.sizes[entry->second])
        add_case(when, finder.tensors[tensor]);
    }
    finder.add_needs_of(tensor);
  }

  Demands demands;
  std::set<Tensor> made;
  size_t known = 0;
  for (const Tensor& tensor : order) {
    if (const auto condition = as_condition(finder.tensors[tensor], computed.subspan(known)))
      demands.emplace(tensor, *condition);
    made.insert(tensor);
    while (known < computed.size() && made.contains(graph.outputs[known].tensor)) ++known;
  }
  return demands;
}

}  // namespace

Demands find_demands(const Graph& graph, std::span<const Var> computed) {
  return find(graph, computed, false);
}

Demands find_demands(const Graph& graph) {
  if (sizes_in(graph).empty()) return {};
  const std::vector<Var>& sizes = graph.sizes.sizes;
  std::vector<Var> computed;
  for (const int64_t slot : graph.size_slots)
    computed.push_back(slot < std::ssize(sizes) ? sizes[slot] : Var());
  return find(graph, computed, true);
}

}  // namespace plait
