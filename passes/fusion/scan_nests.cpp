// Puts a Scan's loop around the nests of its step, and moves those onto the Scan's own buffers.
//
//   scan h = 9 steps (stacked h0, sliced x) { .. }
//   =>  h[i] = h0[i];  for t in 0..9 wave { h[4*t + 4 + i] = f(h[4*t + i], x[4*t + i]) }
//
// The step reads and writes the slots of the result in place, so a state is never moved.
#include "fusion/scan_nests.h"

#include <map>
#include <unordered_map>

#include "plait/ir/recurrence.h"

namespace plait {
namespace {

// Threads would meet even for the steps after a loop has stopped.
constexpr int64_t kMaxSkippedWaves = 256;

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

std::vector<Nest> within(Scope scope, std::vector<Nest> nests) {
  const auto shared = std::make_shared<const Scope>(std::move(scope));
  for (Nest& nest : nests) nest.scopes.insert(nest.scopes.begin(), shared);
  return nests;
}

void append(std::vector<Nest> more, std::vector<Nest>& nests) {
  std::ranges::move(more, std::back_inserter(nests));
}

Address operator+(const Address& start, const Index& offset) {
  return {start.buffer, start.offset + offset};
}

/// Copies `size` elements from `from`, or else fills them with `value`.
void assign(const Address& to, const Index& size, const Address& from, const Expr& value,
            std::vector<Nest>& nests) {
  if (size == 0) return;
  const Var i("i", size);
  nests.push_back({{i}, to + i, value ? value : load(from.buffer, from.offset + i)});
}

class ScanNests {
 public:
  ScanNests(const Tensor& scan, const Places& places)
      : scan_(scan),
        recurrence_(*scan->recurrence),
        places_(places),
        layout_(lay_out(recurrence_)),
        step_("step", Dims{recurrence_.steps}.room()[0]) {
    stores_[scan->dtype] = start_of(scan);
  }

  std::vector<Nest> around(const GroupedProgram& step) && {
    std::vector<Nest> body = one_step(step);
    if (recurrence_.is_conditional) {
      const Address flag = carried(0, step_);
      const Index is_on = to_index(cast(DType::Int64, load(flag.buffer, flag.offset)), 2);
      body = within({{is_on - 1}}, std::move(body));
      append(within({{-is_on}}, skipped_step()), body);
    }
    std::vector<Nest> nests = first_states();
    const bool may_idle = recurrence_.steps.has_sizes() ||
                          (recurrence_.is_conditional && step_.extent() > kMaxSkippedWaves);
    append(within({.var = step_,
                   .kind = may_idle ? LoopKind::Ordered : LoopKind::Wave,
                   .end = recurrence_.steps},
                  std::move(body)),
           nests);
    return within({.locals = states_}, std::move(nests));
  }

 private:
  Address start_of(const Tensor& tensor) const {
    return places_.at(tensor).at(std::vector<Index>(tensor->shape.size()));
  }

  /// States of another dtype than the result's are needed only inside the loop.
  Address store_of(size_t output) {
    const DType dtype = recurrence_.step.outputs[output].tensor->dtype;
    Address& store = stores_[dtype];
    if (!store.buffer) {
      store.buffer = states_.emplace_back(
          make_buffer("states", dtype, result_size(recurrence_, dtype).range().max, Space::Local));
    }
    return store;
  }
  Address carried(size_t state, const Index& step) {
    return store_of(state) + layout_[state].before(step);
  }
  Address made(size_t output) { return store_of(output) + layout_[output].after(step_); }

  std::vector<Nest> first_states() {
    std::vector<Nest> nests;
    for (size_t i = 0; i < recurrence_.carried(); ++i) {
      const Tensor& first = scan_->operands[i];
      assign(carried(i, 0), layout_[i].size, start_of(first), uniform_value(first), nests);
    }
    return nests;
  }

  std::vector<Nest> skipped_step() {
    std::vector<Nest> nests;
    for (size_t i = 0; i < layout_.size(); ++i) {
      const Address to = made(i);
      const Expr zero = layout_[i].is_carried ? Expr() : literal(to.buffer->dtype, 0);
      assign(to, layout_[i].size, carried(i, step_), zero, nests);
    }
    return nests;
  }

  std::vector<Nest> one_step(const GroupedProgram& step) {
    std::unordered_map<Buffer, Address> homes;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Buffer& buffer = step.inputs[i].place.buffer;
      const Role role = recurrence_.roles[i];
      const Index row = role == Role::Sliced ? Index(step_) * step.inputs[i].dims().count() : 0;
      homes[buffer] = is_carried(role) ? carried(i, step_) : start_of(scan_->operands[i]) + row;
    }
    std::vector<Nest> passed_through;
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const auto& [buffer, offset] = step.outputs[i].place;
      const auto [home, is_new] = homes.try_emplace(buffer, made(i));
      if (!is_new) assign(made(i), layout_[i].size, home->second + offset, {}, passed_through);
    }

    std::vector<Nest> nests;
    for (const Group& group : step.groups) {
      for (Nest nest : group.nests) {
        if (nest.tensor.empty()) nest.tensor = group.tensor;
        nests.push_back(std::move(nest));
      }
    }
    std::vector<Buffer> locals;
    redirect(nests, [&](const Address& address) {
      const Buffer& buffer = address.buffer;
      if (buffer->space == Space::Local || buffer->space == Space::Constant) return address;
      Address& home = homes[buffer];
      if (!home.buffer) {
        home.buffer = locals.emplace_back(
            make_buffer(buffer->name, buffer->dtype, buffer->size, Space::Local));
      }
      return home + address.offset;
    });
    nests = within({.locals = locals}, std::move(nests));
    append(std::move(passed_through), nests);
    return nests;
  }

  const Tensor& scan_;
  const Recurrence& recurrence_;
  const Places& places_;
  std::vector<Slots> layout_;
  Var step_;
  std::map<DType, Address> stores_;
  std::vector<Buffer> states_;
};

}  // namespace

std::vector<Nest> nests_of(const Tensor& scan, const GroupedProgram& step, const Places& places) {
  return ScanNests(scan, places).around(step);
}

}  // namespace plait
