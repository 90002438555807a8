/* Operations that only move elements. */
#include <math.h>
#include <string.h>

#include "internal.h"

static const Operand* moved(const Call* call, int rank, const int* shape) {
  const Operand* x = activations(call, 0);
  const Operand* result = result_of(call, x->type, rank, shape);
  require_stored_alike(x, result);
  return result;
}

/* Copies what fits of `x` into `result`, where its first element lands at `origin`. */
static void place(const Operand* x, const Operand* result, const int origin[kMaxRank]) {
  for (size_t i = 0; i < elements_of(x); ++i) {
    int at[kMaxRank];
    unravel(x, i, at);
    bool fits = true;
    for (int d = 0; d < x->rank; ++d) {
      at[d] += origin[d];
      fits = fits && at[d] >= 0 && at[d] < result->shape[d];
    }
    if (fits) store(result, ravel(result, x->rank, at), load(x, i));
  }
}

static void reshape(const Call* call) {
  require_inputs(call, 2, 2);
  const size_t rank = elements_of(input(call, 1));
  const int32_t* wanted = integers(call, 1, rank);
  standin_require(rank <= kMaxRank, "a tensor has 1 to 4 axes");
  int shape[kMaxRank];
  const int* declared = call->operands[call->operation->output].shape;
  for (size_t d = 0; d < rank; ++d) shape[d] = wanted[d] == -1 ? declared[d] : wanted[d];
  const Operand *x = input(call, 0), *result = moved(call, (int)rank, shape);
  standin_require(elements_of(x) == elements_of(result), "a reshape keeps the count of elements");
  if (call->computes) memcpy(result->data, x->data, bytes_of(x));
}

static void transpose(const Call* call) {
  require_inputs(call, 2, 2);
  const Operand* x = activations(call, 0);
  const int32_t* axes = integers(call, 1, (size_t)x->rank);
  int shape[kMaxRank], seen = 0;
  for (int d = 0; d < x->rank; ++d) {
    standin_require(axes[d] >= 0 && axes[d] < x->rank && !(seen >> axes[d] & 1),
                    "a permutation has each axis once");
    seen |= 1 << axes[d];
    shape[d] = x->shape[axes[d]];
  }
  const Operand* result = moved(call, x->rank, shape);
  for (size_t i = 0; call->computes && i < elements_of(x); ++i) {
    int at[kMaxRank], from[kMaxRank];
    unravel(result, i, at);
    for (int d = 0; d < x->rank; ++d) from[axes[d]] = at[d];
    store(result, i, load(x, ravel(x, x->rank, from)));
  }
}

static void concatenate(const Call* call) {
  const uint32_t count = call->operation->input_count - 1;
  Operand whole = *activations(call, 0);
  const int axis = integer(call, count);
  standin_require(axis >= 0 && axis < whole.rank, "an axis is within the rank");
  for (uint32_t i = 1; i < count; ++i) {
    const Operand* x = input(call, i);
    require_stored_alike(x, &whole);
    for (int d = 0; d < whole.rank; ++d) {
      standin_require(x->rank == whole.rank && (d == axis || x->shape[d] == whole.shape[d]),
                      "joined tensors agree on the other axes");
    }
    whole.shape[axis] += x->shape[axis];
  }
  const Operand* result = moved(call, whole.rank, whole.shape);
  int origin[kMaxRank] = {0};
  for (uint32_t i = 0; call->computes && i < count; ++i) {
    place(input(call, i), result, origin);
    origin[axis] += input(call, i)->shape[axis];
  }
}

static void pad(const Call* call) {
  const bool has_fill = call->operation->code == NN(PAD_V2);
  require_inputs(call, has_fill ? 3 : 2, has_fill ? 3 : 2);
  const Operand *x = activations(call, 0), *table = input(call, 1);
  const int32_t* widths = integers(call, 1, 2 * (size_t)x->rank);
  standin_require(table->rank == 2 && table->shape[1] == 2, "paddings are a row for each axis");
  const double fill =
      has_fill ? scalar(call, 2, is_quantized(x) ? NN(INT32) : NN(FLOAT32)) : x->zero_point;
  int shape[kMaxRank], origin[kMaxRank];
  for (int d = 0; d < x->rank; ++d) {
    standin_require(widths[2 * d] >= 0 && widths[2 * d + 1] >= 0, "padding is not negative");
    origin[d] = widths[2 * d];
    shape[d] = origin[d] + x->shape[d] + widths[2 * d + 1];
  }
  const Operand* result = moved(call, x->rank, shape);
  if (!call->computes) return;
  for (size_t i = 0; i < elements_of(result); ++i) store(result, i, fill);
  place(x, result, origin);
}

static void slice(const Call* call) {
  require_inputs(call, 3, 3);
  const Operand* x = activations(call, 0);
  const int32_t* begin = integers(call, 1, (size_t)x->rank);
  const Operand* result = moved(call, x->rank, integers(call, 2, (size_t)x->rank));
  int origin[kMaxRank];
  for (int d = 0; d < x->rank; ++d) {
    standin_require(begin[d] >= 0 && begin[d] + result->shape[d] <= x->shape[d],
                    "a slice lies within its tensor");
    origin[d] = -begin[d];
  }
  if (call->computes) place(x, result, origin);
}

static void resize(const Call* call) {
  require_inputs(call, 4, 6);
  require_channels_last(call, 3);
  const Operand* x = activations(call, 0);
  standin_require(x->rank == 4, "an image has 4 axes");
  const bool has_flags = call->operation->input_count == 6;
  standin_require(!has_flags || scalar(call, 4, NN(BOOL)) == 0, "the stand-in aligns no corners");
  const float centre = has_flags && scalar(call, 5, NN(BOOL)) ? 0.5f : 0;
  const Operand* result =
      moved(call, 4, (int[]){x->shape[0], integer(call, 2), integer(call, 1), x->shape[3]});
  for (size_t i = 0; call->computes && i < elements_of(result); ++i) {
    int at[kMaxRank];
    unravel(result, i, at);
    for (int d = 1; d <= 2; ++d) {
      /* In single precision, as in NNAPI's reference. */
      const float ratio = (float)x->shape[d] / (float)result->shape[d];
      at[d] = (int)fminf(floorf(((float)at[d] + centre) * ratio), (float)x->shape[d] - 1);
    }
    store(result, i, load(x, ravel(x, 4, at)));
  }
}

bool run_movement(const Call* call) {
  switch (call->operation->code) {
    case NN(RESHAPE): reshape(call); break;
    case NN(TRANSPOSE): transpose(call); break;
    case NN(CONCATENATION): concatenate(call); break;
    case NN(PAD):
    case NN(PAD_V2): pad(call); break;
    case NN(SLICE): slice(call); break;
    case NN(RESIZE_NEAREST_NEIGHBOR): resize(call); break;
    default: return false;
  }
  return true;
}
