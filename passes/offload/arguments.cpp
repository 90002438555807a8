// What a call is given: whole operands in its layout, tables worked out now, sizes and scalars.
#include <algorithm>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "offload/calls.h"
#include "offload/symbols.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/verify.h"

namespace plait::accelerator {
namespace {

// A tile that is never used may lie outside its constant.
Expr with_reads(const Expr& value) {
  return rewrite(value, [](const Expr& node) {
    return node->kind == ExprKind::Load ? read_or_zero(node->buffer, node->indices[0]) : node;
  });
}

std::vector<Var> other_vars(const View& view) {
  std::vector<Var> vars = view.element->vars;
  std::erase_if(vars, [&](const Var& var) { return contains(view.axes, var); });
  return vars;
}

std::vector<Var> joined(std::vector<Var> first, const std::vector<Var>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// One copy of `view` for each value of its other variables, each at an aligned offset.
Pointer tabulate(const Operand& operand, View view,
                 const std::function<Buffer(const View&)>& store) {
  const std::vector<Var> others = other_vars(view);
  const Shape shape = extents_of(view.axes);
  const int64_t size = element_count(shape);
  const int64_t pitch = round_up(size, ceil_div(operand.alignment, byte_size(view.element->dtype)));
  if (pitch != size && !others.empty()) {
    const Var position("p", pitch);
    const Expr element = substitute(view.element, pair_up(view.axes, unflatten(position, shape)));
    view = {{position}, if_then_else({below(position, size)}, element, literal(element->dtype, 0))};
  }
  const Buffer buffer = store({joined(others, view.axes), view.element});
  return dense_pointer({buffer, flatten(as_indices(others), extents_of(others)) * pitch}, shape);
}

Buffer evaluated(const Operand& operand, const View& view, const Storage& storage) {
  const Graph graph{{}, {{operand.name(), compute(operand.name(), view.axes, view.element)}}};
  return constant_buffer(operand.name(), storage.evaluate(graph).front());
}

// A precomputed table's formula, with a variable of the right extent for each symbolic axis.
class Instantiation {
 public:
  Instantiation(const Match& match, const std::unordered_map<Tensor, View>& operands)
      : match_(match), operands_(operands), values_(match.sizes) {}

  Var add_axis(const Var& symbol, const Expr& extent) {
    const int64_t length = substitute(extent, match_.sizes)->value.as_int();
    if (length < 1)
      fail(ErrorKind::Value, "received {} for {}, expected 1 or more", length, spell(extent));
    Var var(symbol.name(), length);
    values_.emplace_back(symbol, var);
    return var;
  }

  Expr operator()(const Expr& node) {
    if (node->kind == ExprKind::Read) return element(node);
    if (node->kind == ExprKind::Reduce) return reduction(node);
    std::vector<Expr> operands;
    operands.reserve(node->operands.size());
    for (const Expr& operand : node->operands) operands.push_back((*this)(operand));
    std::vector<Index> indices;
    indices.reserve(node->indices.size());
    for (const Index& index : node->indices) indices.push_back(substitute(index, values_));
    return rebuild(node, operands, indices);
  }

 private:
  Expr reduction(const Expr& node) {
    std::vector<Var> axes;
    for (const Axis& axis : match_.primitive->reduce_axes) {
      if (contains(node->axes, axis.var)) axes.push_back(add_axis(axis.var, axis.extent));
    }
    const Expr term = (*this)(node->operands[0]);
    values_.resize(values_.size() - axes.size());
    return reduce(node->op, axes, term);
  }

  Expr element(const Expr& node) {
    const auto operand = operands_.find(node->tensor);
    if (operand == operands_.end()) return match_.evaluate(node, {});
    const View& view = operand->second;
    const std::vector<Var> others = other_vars(view);
    std::vector<Index> indices = as_indices(others);
    for (size_t i = 0; i < view.axes.size(); ++i) {
      indices.push_back(
          to_index(substitute(value_of(node->indices[i]), values_), view.axes[i].extent()));
    }
    return read(compute(node->tensor->name, joined(others, view.axes), with_reads(view.element)),
                indices);
  }

  const Match& match_;
  const std::unordered_map<Tensor, View>& operands_;
  Substitution values_;
};

}  // namespace

Pointer store_whole(const Operand& operand, const View& view, const Storage& storage) {
  const View laid_out = stored(operand, view);
  if (const std::optional<Pointer> pointer = in_place(operand, laid_out)) return *pointer;
  if (is_constant(view.element)) {
    return tabulate(operand, laid_out, [&](const View& whole) {
      return evaluated(operand, {whole.axes, with_reads(whole.element)}, storage);
    });
  }
  // Subscripts are recovered first, while they are still in bounds and so come out simple.
  return tabulate(operand, stored(operand, {view.axes, storage.graph->with_reads(view.element)}),
                  [&](const View& whole) {
                    return storage.graph->materialize(storage.prefix + operand.name(), whole);
                  });
}

Pointer precompute(const Match& match, const Operand& table,
                   const std::unordered_map<Tensor, View>& operands, const Storage& storage) try {
  if (table.role == Role::Table) {
    const Array& entries = match.reading->values.at(table.symbol)->tensor->data;
    return dense_pointer({constant_buffer(table.name(), entries)}, entries.shape);
  }
  Instantiation instantiate(match, operands);
  View view;
  for (size_t i = 0; i < table.axes.size(); ++i) {
    view.axes.push_back(instantiate.add_axis(table.axes[i], table.shape[i]));
  }
  view.element = instantiate(table.body);
  return tabulate(table, view, [&](const View& whole) { return evaluated(table, whole, storage); });
} catch (const Error& error) {
  fail(error.kind(), "{}: primitive '{}': precompute '{}': {}",
       match.primitive->function->device->file, match.primitive->name, table.name(), error.what());
}

Stmt call(const Match& match, const Substitution& sizes, const Index& continues,
          std::map<std::string, InvokeArgument> arguments, const Stmt& meanwhile,
          const Conditions& waits) {
  const Primitive& primitive = *match.primitive;
  for (const auto& [size, value] : sizes)
    arguments[size.name()] = {cast(DType::Int32, index_value(value))};
  for (const Operand& scalar : primitive.operands) {
    if (scalar.role != Role::Scalar) continue;
    const Expr value = scalar.symbol == primitive.accumulates->tensor
                           ? index_value(continues)
                           : match.reading->values.at(scalar.symbol);
    arguments[scalar.name()] = {cast(promoted(scalar.symbol->dtype), value)};
  }
  std::vector<InvokeArgument> ordered;
  ordered.reserve(primitive.passed.size());
  for (const std::string& name : primitive.passed) ordered.push_back(arguments.at(name));
  const Stmt start = invoke(primitive.function, std::move(ordered));
  if (!primitive.wait_function) return block({meanwhile, start});
  return block({start, meanwhile, guard(waits, invoke(primitive.wait_function, {}))});
}

}  // namespace plait::accelerator
