#include "plait/ir/recurrence.h"

#include <algorithm>
#include <map>

#include "plait/ir/error.h"
#include "plait/ir/text.h"

namespace plait {
namespace {

void require_type(const TensorNode& scan, std::string_view what, const Tensor& tensor, DType dtype,
                  const Dims& shape) {
  if (tensor->dtype == dtype && tensor->dims == shape) return;
  fail(ErrorKind::Value, "'{}': received {} of {} and shape {}, expected {} and {}", scan.name,
       what, name_of(tensor->dtype), to_string(tensor->dims), name_of(dtype), to_string(shape));
}

}  // namespace

size_t Recurrence::carried() const { return std::ranges::count_if(roles, is_carried); }

std::vector<Slots> lay_out(const Recurrence& recurrence) {
  std::map<DType, Index> used;
  std::vector<Slots> layout;
  const size_t carried = recurrence.carried();
  for (const auto& [name, tensor] : recurrence.step.outputs) {
    const size_t position = layout.size();
    // Two slots take turns where only the latest value matters.
    Index count = recurrence.steps;
    if (position < carried) count = recurrence.roles[position] == Role::Stacked ? count + 1 : 2;
    Index& end = used[tensor->dtype];
    layout.push_back({end, tensor->dims.count(), count, position < carried});
    end = end + (count * layout.back().size);
  }
  return layout;
}

Index result_size(const Recurrence& recurrence, DType dtype) {
  const std::vector<Slots> layout = lay_out(recurrence);
  Index size;
  for (size_t i = 0; i < layout.size(); ++i) {
    if (recurrence.step.outputs[i].tensor->dtype == dtype)
      size = size + (layout[i].count * layout[i].size);
  }
  return size;
}

void check_scan(const TensorNode& scan) {
  const auto& [steps, roles, step, is_conditional] = *scan.recurrence;
  const size_t carried = scan.recurrence->carried();
  if (steps.range().max < 1 || roles.size() != scan.operands.size() ||
      roles.size() != step.inputs.size() || carried > step.outputs.size() ||
      !std::ranges::is_partitioned(roles, is_carried) || (is_conditional && carried == 0)) {
    fail(ErrorKind::Value,
         "'{}': received {} steps, {} operands, and a step with {} inputs and {} outputs, expected "
         "a step or more, an input for each operand, and first an output for each carried one",
         scan.name, to_string(steps), scan.operands.size(), step.inputs.size(),
         step.outputs.size());
  }
  for (size_t i = 0; i < roles.size(); ++i) {
    const Tensor& input = step.inputs[i];
    Dims shape = input->dims;
    if (i < carried)
      require_type(scan, "a next value", step.outputs[i].tensor, input->dtype, shape);
    if (roles[i] == Role::Sliced) shape.insert(shape.begin(), steps);
    require_type(scan, "an operand", scan.operands[i], input->dtype, shape);
  }
  if (is_conditional) require_type(scan, "a condition", scan.operands[0], DType::Bool, {});
  const Index size = result_size(*scan.recurrence, scan.dtype);
  if (size == 0 || scan.dims != Dims{size}) {
    fail(ErrorKind::Value, "'{}': received the shape {}, expected its {} results, and at least one",
         scan.name, to_string(scan.dims), to_string(size));
  }
}

}  // namespace plait
