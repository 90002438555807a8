// Turns each computed tensor into a store, and each Read into a Load from where it was placed.
//
//   y[c, p] = 2 * x[c, p], with c innermost in y   =>   y[8*p + c] = 2 * x[100*c + p]
#include <algorithm>

#include "analysis/access.h"
#include "analysis/demand.h"
#include "fusion/chain_nests.h"
#include "fusion/planning.h"
#include "fusion/scan_nests.h"
#include "graph/inlining.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/nest.h"
#include "plait/passes/sizes.h"
#include "plait/passes/streaming.h"

namespace plait {
namespace {

Port port_for(const std::string& name, const Tensor& tensor, const Places& places) {
  const Place& place = places.at(tensor);
  Port port{name, tensor->dtype, tensor->shape, {place.buffer, place.offset.constant()}};
  if (!tensor->dims.is_fixed()) port.free_dims = tensor->dims;
  if (place.buffer->space == Space::Local) {
    port.row_axis = row_axis_of(tensor);
    port.place = {make_buffer(name, tensor->dtype, tensor->size(), Space::Input)};
  }
  return port;
}

// An offset that is loaded for each point may repeat. One loaded once only shifts the update.
bool may_collide(const Tensor& update) {
  const Index position = flatten(update->destination, update->shape);
  std::vector<Term> moving;
  for (const Term& term : position.terms()) {
    if (!term.atom->vars.empty()) moving.push_back(term);
  }
  const Index relative = Index::sum(std::move(moving), 0);
  const auto is_unused = [&](const Var& axis) {
    return axis.extent() > 1 && !relative.depends_on(axis);
  };
  return !is_injective(relative) || std::ranges::any_of(update->axes, is_unused);
}

// An Update waits for whatever can run without it, so that it may be the last reader of its base.
std::vector<Tensor> with_updates_late(const Graph& graph) {
  std::vector<Tensor> order = topological_order(graph);
  std::unordered_set<Tensor> sizes;
  for (size_t i = 0; i < graph.size_slots.size(); ++i) sizes.insert(graph.outputs[i].tensor);
  std::unordered_map<Tensor, int> updates_needed;
  int needed_by_sizes = 0;  // Nothing moves ahead of a size.
  for (const Tensor& tensor : order) {
    int needed = needed_by_sizes;
    for (const Tensor& producer : tensor->producers)
      needed = std::max(needed, updates_needed[producer]);
    updates_needed[tensor] = needed + (tensor->kind == TensorKind::Update ? 1 : 0);
    if (sizes.contains(tensor)) needed_by_sizes = updates_needed[tensor];
  }
  std::ranges::stable_sort(order, {},
                           [&](const Tensor& tensor) { return updates_needed.at(tensor); });
  return order;
}

Expr with_loads(const Expr& node, const Places& places) {
  if (node->kind != ExprKind::Read) return node;
  // The verifier has shown that a read of an empty tensor never runs.
  if (node->tensor->size() == 0) return literal(node->dtype, 0);
  const Address address = places.at(node->tensor).at(node->indices);
  return load(address.buffer, address.offset);
}

Group group_of_extern(const Tensor& tensor, const Places& places) {
  const Kernel& kernel = *tensor->kernel;
  Group group{tensor->name};
  add_ops(tensor, group.ops);
  group.body = redirect(kernel.body, [&](const Address& address) {
    if (address.buffer->space == Space::Local) return address;
    const size_t i =
        std::ranges::find(kernel.parameters, address.buffer) - kernel.parameters.begin();
    const Tensor& operand = i < tensor->operands.size() ? tensor->operands[i] : tensor;
    const Address start = places.at(operand).at(std::vector<Index>(operand->shape.size()));
    return Address{start.buffer, start.offset + address.offset};
  });
  return group;
}

Group group_of_scan(const Tensor& scan, const GroupedProgram& step, const Places& places) {
  Group group{scan->name, {}, nests_of(scan, step, places)};
  TensorNode merged = *scan;
  for (const Group& part : step.groups) {
    merged.merged.insert(merged.merged.end(), part.ops.begin(), part.ops.end());
    group.schedule += part.schedule;
  }
  add_ops(make_tensor(std::move(merged)), group.ops);
  return group;
}

Group group_of(const Chain& chain, const Places& places, const Demands& demands,
               const Buffer& callback) {
  Group group{chain.tensors.back()->name, {}, nests_of(chain, places, demands, callback)};
  for (const Tensor& tensor : chain.tensors) add_ops(tensor, group.ops);
  for (Nest& nest : group.nests)
    nest.value = rewrite(nest.value, [&](const Expr& node) { return with_loads(node, places); });
  return group;
}

}  // namespace

Nest with_fixed_axes(Nest nest) {
  Substitution fixing;
  for (Var& axis : nest.axes) {
    if (!axis.is_free()) continue;
    const Var fixed(axis.name(), axis.extent());
    nest.domain.push_back(below(fixed, axis.length()));
    fixing.emplace_back(std::exchange(axis, fixed), fixed);
  }
  for (Index& condition : nest.domain) condition = substitute(condition, fixing);
  nest.domain = undecided(nest.domain).value_or(Conditions{-1});
  if (fixing.empty()) return nest;
  nest.target.offset = substitute(nest.target.offset, fixing);
  nest.value = substitute(nest.value, fixing);
  return nest;
}

GroupedProgram form_groups(const Graph& graph, const Places& places,
                           const std::vector<Chain>& chains, const LayerNames& names,
                           const StepCompiler& compile_step) {
  const ExprRewriter to_load = [&](const Expr& node) { return with_loads(node, places); };
  std::unordered_map<Tensor, const Chain*> chain_of;
  for (const Chain& chain : chains) {
    for (const Tensor& tensor : chain.tensors) chain_of[tensor] = &chain;
  }
  const auto print = [&](const Chain& chain) {
    // A lone layer has nowhere else to go.
    const size_t others = names.words.size() - graph.inputs.size() - 1;
    return names.words.empty() || (others == 0 && chain.is_plain()) ? ""
                                                                    : print_kernel(chain, names);
  };

  GroupedProgram program;
  Buffer callback;
  for (const Tensor& input : graph.inputs) {
    const Port& port = program.inputs.emplace_back(port_for(input->name, input, places));
    if (port.row_axis) callback = port.place.buffer;
  }
  for (const auto& [name, tensor] : std::span(graph.outputs).subspan(graph.size_slots.size())) {
    program.outputs.push_back(port_for(name, tensor, places));
    if (tensor->tag.op != kAppend) continue;
    const auto input = std::ranges::find(graph.inputs, tensor->base) - graph.inputs.begin();
    program.outputs.back().is_appended = program.inputs[input].is_appended = true;
  }
  const Demands demands = find_demands(graph);
  for (const Tensor& tensor : with_updates_late(graph)) {
    const auto add = [&](Group group, const std::string& schedule = "") {
      group.result = tensor;
      for (Nest& nest : group.nests) {
        std::ranges::copy(demand_for(tensor, demands), std::back_inserter(nest.domain));
        nest = with_fixed_axes(std::move(nest));
      }
      group.schedule += schedule;
      program.groups.push_back(std::move(group));
    };
    if (tensor->kernel) add(group_of_extern(tensor, places));
    if (tensor->recurrence) {
      const GroupedProgram step = compile_step(tensor->recurrence->step, names.prefix_in(tensor));
      add(group_of_scan(tensor, step, places));
    }
    if (!tensor->body || tensor->size() == 0) continue;
    if (const auto chain = chain_of.find(tensor); chain != chain_of.end()) {
      if (tensor == chain->second->tensors.back())
        add(group_of(*chain->second, places, demands, callback), print(*chain->second));
      continue;
    }
    std::vector<std::string> ops;
    add_ops(tensor, ops);
    const auto add_group = [&](const std::vector<Var>& axes, const std::vector<Index>& position,
                               const Expr& value, bool is_ordered) {
      Address target = places.at(tensor).at(position);
      target.offset = rewrite(target.offset, to_load);
      add({tensor->name, ops, {{axes, target, rewrite(value, to_load), is_ordered}}},
          can_be_chained(tensor) ? print({{tensor}}) : "");
    };
    if (tensor->kind == TensorKind::Compute) {
      add_group(tensor->axes, as_indices(tensor->axes), tensor->body, false);
      continue;
    }
    const std::vector<Var> axes = make_axes(tensor->dims);
    add_group(axes, as_indices(axes), read(tensor->base, as_indices(axes)), false);
    if (element_count(extents_of(tensor->axes)) > 0) {
      const Expr value =
          tensor->combine ? apply(*tensor->combine, read(tensor, tensor->destination), tensor->body)
                          : tensor->body;
      add_group(tensor->axes, tensor->destination, value, may_collide(tensor));
    }
  }
  return program;
}

}  // namespace plait
