// Compiles a Scan's step as a graph of its own, and puts one loop around all of its nests.
//
//   scan h = 9 steps (stacked h0, sliced x) { .. }
//   =>  h[i] = h0[i];  for t in 0..9 ordered { h[4*t + 4 + i] = f(h[4*t + i], x[4*t + i]) }
//
// The step reads and writes the slots of the result in place, so a state is never moved.
#include <algorithm>
#include <unordered_map>

#include "plait/ir/recurrence.h"
#include "plait/passes/loops.h"
#include "plait/passes/scans.h"

namespace plait {
namespace {

/// The one value that fills a tensor, if that is plain to see.
Expr uniform_value(const Tensor& tensor) {
  if (tensor->kind == TensorKind::Compute && tensor->body->kind == ExprKind::Literal)
    return tensor->body;
  if (tensor->kind != TensorKind::Constant || tensor->size() == 0) return {};
  for (int64_t i = 1, size = tensor->size(); i < size; ++i) {
    if (tensor->data.get(i) != tensor->data.get(0)) return {};
  }
  return literal(tensor->data.get(0));
}

class ScanLowering {
 public:
  ScanLowering(const Tensor& scan, const std::optional<ScheduleOptions>& options)
      : node_(*scan),
        recurrence_(*scan->recurrence),
        options_(options),
        layout_(lay_out(recurrence_)),
        step_("step", recurrence_.steps),
        result_(make_buffer(scan->name, scan->dtype, scan->size(), Space::Output)) {
    for (const Tensor& operand : scan->operands) add_parameter(operand);
    stores_[scan->dtype] = result_;
  }

  Tensor run(const GroupedProgram& step) && {
    Stmt body = one_step(step);
    if (recurrence_.is_conditional) {
      const Address flag = carried(0, step_);
      const Index is_on = to_index(cast(DType::Int64, load(flag.buffer, flag.offset)), 2);
      body = block({guard({is_on - 1}, body), guard({-is_on}, skipped_step())});
    }
    body = block({first_states(), loop(step_, LoopKind::Ordered, body)});
    for (const auto& [dtype, store] : stores_) {
      if (store != result_) body = allocate(store, body);
    }
    parameters_.push_back(result_);
    node_.kind = TensorKind::Extern;
    node_.kernel = std::make_shared<const Kernel>(
        Kernel{.name = "scan", .parameters = parameters_, .body = body});
    node_.recurrence = nullptr;
    return make_tensor(std::move(node_));
  }

 private:
  Buffer add_parameter(const Tensor& operand) {
    return parameters_.emplace_back(
        make_buffer(operand->name, operand->dtype, operand->size(), Space::Input));
  }

  /// States of another dtype than the result's are needed only inside the loop.
  Buffer store_of(size_t output) {
    const DType dtype = recurrence_.step.outputs[output].tensor->dtype;
    Buffer& store = stores_[dtype];
    if (!store) store = make_buffer("states", dtype, result_size(recurrence_, dtype), Space::Local);
    return store;
  }
  Address carried(size_t state, const Index& step) {
    return {store_of(state), layout_[state].before(step)};
  }
  Address made(size_t output) { return {store_of(output), layout_[output].after(step_)}; }

  Stmt lowered(const std::vector<Group>& groups) const {
    std::vector<Stmt> bodies;
    for (const LoweredGroup& group : lower_groups(groups, options_, {}).groups)
      bodies.push_back(group.body);
    return block(bodies);
  }

  /// Copies `size` elements from `from`, or else fills them with `value`.
  Stmt assign(const Address& to, int64_t size, const Address& from, const Expr& value = {}) const {
    if (size == 0) return block({});
    const Buffer source = make_buffer("from", to.buffer->dtype, size, Space::Input);
    const Buffer target = make_buffer("to", to.buffer->dtype, size, Space::Output);
    const Var i("i", size);
    const Nest nest{{i}, {target, i}, value ? value : load(source, i)};
    return redirect(lowered({{node_.name, {}, {nest}}}), [&](const Address& address) {
      if (address.buffer->space == Space::Local) return address;
      const Address& start = address.buffer == target ? to : from;
      return Address{start.buffer, start.offset + address.offset};
    });
  }

  Stmt first_states() {
    std::vector<Stmt> parts;
    for (size_t i = 0; i < recurrence_.carried(); ++i) {
      parts.push_back(assign(carried(i, 0), layout_[i].size, {parameters_[i], 0},
                             uniform_value(node_.operands[i])));
    }
    return block(parts);
  }

  Stmt skipped_step() {
    std::vector<Stmt> parts;
    for (size_t i = 0; i < layout_.size(); ++i) {
      const Address to = made(i);
      parts.push_back(layout_[i].is_carried
                          ? assign(to, layout_[i].size, carried(i, step_))
                          : assign(to, layout_[i].size, {}, literal(to.buffer->dtype, 0)));
    }
    return block(parts);
  }

  Stmt one_step(const GroupedProgram& step) {
    std::unordered_map<Buffer, Address> homes;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Buffer& buffer = step.inputs[i].place.buffer;
      const Role role = recurrence_.roles[i];
      const Index row = role == Role::Sliced ? Index(step_) * buffer->size : 0;
      homes[buffer] = is_carried(role) ? carried(i, step_) : Address{parameters_[i], row};
    }
    std::vector<Stmt> passed_through;
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const auto& [buffer, offset] = step.outputs[i].place;
      const auto [home, is_new] = homes.try_emplace(buffer, made(i));
      if (is_new) continue;
      const Address from{home->second.buffer, home->second.offset + offset};
      passed_through.push_back(assign(made(i), layout_[i].size, from));
    }

    std::vector<Buffer> locals;
    Stmt body = redirect(lowered(step.groups), [&](const Address& address) {
      const Buffer& buffer = address.buffer;
      if (buffer->space == Space::Local) return address;
      Address& home = homes[buffer];
      if (!home.buffer && buffer->space == Space::Constant) {
        home.buffer =
            add_parameter(node_.operands.emplace_back(constant(buffer->name, buffer->data)));
      } else if (!home.buffer) {
        home.buffer = locals.emplace_back(
            make_buffer(buffer->name, buffer->dtype, buffer->size, Space::Local));
      }
      return Address{home.buffer, home.offset + address.offset};
    });
    for (const Buffer& local : locals) body = allocate(local, body);
    for (const Group& group : step.groups) {
      for (const std::string& op : group.ops) {
        if (std::ranges::count(node_.merged, op) == 0) node_.merged.push_back(op);
      }
    }
    return block({body, block(passed_through)});
  }

  TensorNode node_;
  const Recurrence& recurrence_;
  const std::optional<ScheduleOptions>& options_;
  std::vector<Slots> layout_;
  Var step_;
  Buffer result_;
  std::vector<Buffer> parameters_;
  std::map<DType, Buffer> stores_;
};

}  // namespace

Graph lower_scans(const Graph& graph, const StepCompiler& compile_step,
                  const std::optional<ScheduleOptions>& options) {
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    if (!tensor->recurrence) return tensor;
    return ScanLowering(tensor, options).run(compile_step(tensor->recurrence->step));
  });
}

}  // namespace plait
