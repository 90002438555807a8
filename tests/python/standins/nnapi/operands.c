/* Elements of operands, and the checks that operations share. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

bool is_quantized(const Operand* operand) {
  return operand->type == NN(TENSOR_QUANT8_ASYMM) ||
         operand->type == NN(TENSOR_QUANT8_ASYMM_SIGNED);
}

size_t element_bytes(const Operand* operand) {
  switch (operand->type) {
    case NN(FLOAT32):
    case NN(INT32):
    case NN(TENSOR_FLOAT32):
    case NN(TENSOR_INT32): return 4;
    case NN(BOOL):
    case NN(TENSOR_QUANT8_ASYMM):
    case NN(TENSOR_QUANT8_ASYMM_SIGNED):
    case NN(TENSOR_QUANT8_SYMM_PER_CHANNEL): return 1;
    default: return 0;
  }
}

size_t elements_of(const Operand* operand) {
  size_t count = 1;
  for (int d = 0; d < operand->rank; ++d) count *= (size_t)operand->shape[d];
  return count;
}

size_t bytes_of(const Operand* operand) { return elements_of(operand) * element_bytes(operand); }

double load(const Operand* operand, size_t position) {
  switch (operand->type) {
    case NN(FLOAT32):
    case NN(TENSOR_FLOAT32): return ((const float*)operand->data)[position];
    case NN(INT32):
    case NN(TENSOR_INT32): return ((const int32_t*)operand->data)[position];
    case NN(BOOL):
    case NN(TENSOR_QUANT8_ASYMM): return ((const uint8_t*)operand->data)[position];
    default: return ((const int8_t*)operand->data)[position];
  }
}

static double clamp(double value, double low, double high) {
  return value < low ? low : value > high ? high : value;
}

void store(const Operand* operand, size_t position, double value) {
  if (operand->type == NN(TENSOR_FLOAT32)) {
    ((float*)operand->data)[position] = (float)value;
  } else if (operand->type == NN(TENSOR_QUANT8_ASYMM)) {
    ((uint8_t*)operand->data)[position] = (uint8_t)clamp(value, 0, 255);
  } else {
    ((int8_t*)operand->data)[position] = (int8_t)clamp(value, -128, 127);
  }
}

double load_real(const Operand* operand, size_t position) {
  const double stored = load(operand, position);
  return is_quantized(operand) ? (stored - operand->zero_point) * operand->scale : stored;
}

void store_real(const Operand* operand, size_t position, double value) {
  store(operand, position,
        is_quantized(operand) ? round(value / operand->scale) + operand->zero_point : value);
}

void unravel(const Operand* operand, size_t position, int at[kMaxRank]) {
  for (int d = operand->rank - 1; d >= 0; --d) {
    at[d] = (int)(position % (size_t)operand->shape[d]);
    position /= (size_t)operand->shape[d];
  }
}

size_t ravel(const Operand* operand, int rank, const int at[kMaxRank]) {
  size_t position = 0;
  for (int d = 0; d < operand->rank; ++d) {
    const int extent = operand->shape[d];
    position = position * (size_t)extent + (size_t)(extent == 1 ? 0 : at[rank - operand->rank + d]);
  }
  return position;
}

int32_t rescale(int64_t value, double multiplier) {
  int exponent;
  int64_t fraction = llround(ldexp(frexp(multiplier, &exponent), 31));
  if (fraction == INT64_C(1) << 31) fraction /= 2, ++exponent;
  if (exponent < -31) return 0;
  if (exponent > 0) value *= INT64_C(1) << exponent;
  standin_require(value >= INT32_MIN && value <= INT32_MAX, "a sum fits in 32 bits");
  const int64_t high = (value * fraction + (1 << 30)) >> 31;
  const int shift = exponent < 0 ? -exponent : 0;
  const int64_t magnitude = (llabs(high) + (INT64_C(1) << shift) / 2) >> shift;
  return (int32_t)(high < 0 ? -magnitude : magnitude);
}

double activate(const Operand* result, int activation, double stored) {
  if (activation == NN(FUSED_NONE)) return stored;
  float low = activation == NN(FUSED_RELU1) ? -1 : 0;
  float high = activation == NN(FUSED_RELU1) ? 1 : activation == NN(FUSED_RELU6) ? 6 : INFINITY;
  if (is_quantized(result)) {
    low = roundf(low / result->scale) + (float)result->zero_point;
    high = roundf(high / result->scale) + (float)result->zero_point;
  }
  return clamp(stored, low, high);
}

void require_inputs(const Call* call, uint32_t least, uint32_t most) {
  const uint32_t count = call->operation->input_count;
  standin_require(count == least || count == most, "an operation has its number of inputs");
}

const Operand* input(const Call* call, uint32_t position) {
  standin_require(position < call->operation->input_count, "an operation has its number of inputs");
  return &call->operands[call->operation->inputs[position]];
}

const Operand* activations(const Call* call, uint32_t position) {
  const Operand* operand = input(call, position);
  standin_require(operand->type == NN(TENSOR_FLOAT32) || is_quantized(operand),
                  "a tensor of activations is float or asymmetric");
  return operand;
}

const Operand* result_of(const Call* call, int32_t type, int rank, const int* shape) {
  const Operand* result = &call->operands[call->operation->output];
  standin_require(result->type == type, "a result has its operation's type");
  standin_require(
      result->rank == rank && memcmp(result->shape, shape, (size_t)rank * sizeof *shape) == 0,
      "a result has its operation's shape");
  return result;
}

static const Operand* parameter(const Call* call, uint32_t position, int32_t type) {
  const Operand* operand = input(call, position);
  standin_require(operand->type == type && operand->role == kConstant,
                  "a parameter is a constant of its documented type");
  return operand;
}

double scalar(const Call* call, uint32_t position, int32_t type) {
  return load(parameter(call, position, type), 0);
}

int integer(const Call* call, uint32_t position) { return (int)scalar(call, position, NN(INT32)); }

int activation_of(const Call* call, uint32_t position) {
  const int code = integer(call, position);
  standin_require(code >= NN(FUSED_NONE) && code <= NN(FUSED_RELU6), "an activation is known");
  return code;
}

int axis_of(int axis, int rank) {
  standin_require(axis >= -rank && axis < rank, "an axis is within the rank");
  return axis < 0 ? axis + rank : axis;
}

const int32_t* integers(const Call* call, uint32_t position, size_t count) {
  const Operand* operand = parameter(call, position, NN(TENSOR_INT32));
  standin_require(elements_of(operand) == count, "a list has an entry for each axis");
  return operand->data;
}

void require_channels_last(const Call* call, uint32_t position) {
  if (position >= call->operation->input_count) return;
  standin_require(scalar(call, position, NN(BOOL)) == 0, "images are NHWC");
}

void require_stored_alike(const Operand* a, const Operand* b) {
  standin_require(a->type == b->type && a->scale == b->scale && a->zero_point == b->zero_point,
                  "an operation keeps the type, scale and zero point");
}
