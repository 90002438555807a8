// Running sums and products.
#include "plait/ops/scan.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

/// A longer running total in float32 could lose more than 1e-4 of its terms.
constexpr int64_t kMaxFloat32Steps = 1536;

Tensor running(const char* op, const Elementwise& combine, double identity, const Tensor& x,
               int64_t axis, const RunningOptions& options) {
  check_domain(op, x->dtype, Domain::Numbers);
  const Index steps = x->dims[normalize_axis(op, axis, rank_of(x))];
  if (is_empty(x)) return fresh(x);
  const auto in_order = [&](const Tensor& rows) {
    return options.is_reversed ? slice(rows, {Slice{.step = -1}}) : rows;
  };
  const bool needs_double = is_float(x->dtype) && steps.range().max > kMaxFloat32Steps;
  const Tensor rows = as_type(in_order(move_axis(x, axis, 0)),
                              needs_double ? DType::Float64 : arithmetic_type(x->dtype));
  const Tensor nothing = broadcast_to(like(rows, identity), entries(rows->dims, 1));
  if (rows->dtype == x->dtype && steps.is_constant() && steps.constant() > 1) {
    const Tensor totals =
        options.is_exclusive
            ? accumulate(combine, nothing, slice(rows, {Slice{.stop = steps - 1}}))
            : accumulate(combine, slice(rows, {Index(0)}), slice(rows, {Slice{.start = 1}}));
    return move_axis(in_order(totals), 0, axis);
  }
  const auto step = [&](const std::vector<Tensor>& states, const std::vector<Tensor>& row) {
    const Tensor total = combine(states[0], row[0]);
    return Step{{total}, {as_type(total, x->dtype)}};
  };
  Tensor totals = scan(steps, step, {nothing}, {rows}).outputs[0];
  if (options.is_exclusive) {
    const Tensor first = expand_dims(as_type(nothing, x->dtype), {0});
    totals = slice(concatenate({first, totals}, 0), {Slice{.stop = steps}});
  }
  return move_axis(in_order(totals), 0, axis);
}

}  // namespace

Tensor cumsum(const Tensor& x, int64_t axis, const RunningOptions& options) {
  // Adding -0 changes nothing, where adding 0 would change a -0.
  return running("cumsum", add, options.is_exclusive ? 0.0 : -0.0, x, axis, options);
}

Tensor cumprod(const Tensor& x, int64_t axis, const RunningOptions& options) {
  return running("cumprod", multiply, 1, x, axis, options);
}

}  // namespace plait::ops
