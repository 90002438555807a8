/* Element-wise operations, softmax and mean. Quantized sums and products use the fixed point of
   NNAPI's reference. The rest round a real result. */
#include <math.h>
#include <stdlib.h>

#include "internal.h"

static double quantized_sum(const Operand* a, const Operand* b, const Operand* result, int x,
                            int y) {
  const double common = 2.0 * fmaxf(a->scale, b->scale);
  const int32_t sum =
      rescale(x * (1 << 20), a->scale / common) + rescale(y * (1 << 20), b->scale / common);
  return rescale(sum, common / ((1 << 20) * result->scale)) + result->zero_point;
}

static void binary(const Call* call) {
  const int32_t code = call->operation->code;
  const bool is_fused = code != NN(MAXIMUM) && code != NN(MINIMUM) && code != NN(PRELU);
  require_inputs(call, is_fused ? 3 : 2, is_fused ? 3 : 2);
  const int activation = is_fused ? activation_of(call, 2) : NN(FUSED_NONE);
  const Operand *a = activations(call, 0), *b = input(call, 1);
  standin_require(a->type == b->type, "both operands have one type");
  const int rank = a->rank > b->rank ? a->rank : b->rank;
  int shape[kMaxRank];
  for (int back = 1; back <= rank; ++back) {
    const int left = back <= a->rank ? a->shape[a->rank - back] : 1;
    const int right = back <= b->rank ? b->shape[b->rank - back] : 1;
    standin_require(left == right || left == 1 || right == 1, "shapes broadcast");
    shape[rank - back] = left == 1 ? right : left;
  }
  const Operand* result = result_of(call, a->type, rank, shape);
  const float product = a->scale * b->scale;
  if (is_quantized(a)) {
    standin_require(code != NN(DIV), "DIV is not quantized");
    standin_require(code != NN(MUL) || result->scale > product,
                    "MUL's result has a larger scale than its inputs' product");
  }
  for (size_t i = 0; call->computes && i < elements_of(result); ++i) {
    int at[kMaxRank];
    unravel(result, i, at);
    const size_t left = ravel(a, rank, at), right = ravel(b, rank, at);
    if (!is_fused) {
      const double x = load_real(a, left), y = load_real(b, right);
      store_real(result, i,
                 code == NN(PRELU)                  ? (x < 0 ? x * y : x)
                 : (x > y) == (code == NN(MAXIMUM)) ? x
                                                    : y);
      continue;
    }
    const double x = load(a, left) - a->zero_point;
    const double y = (load(b, right) - b->zero_point) * (code == NN(SUB) ? -1 : 1);
    double value;
    if (!is_quantized(a)) {
      value = code == NN(MUL) ? x * y : code == NN(DIV) ? x / y : x + y;
    } else if (code == NN(MUL)) {
      value = rescale((int64_t)(x * y), (double)product / result->scale) + result->zero_point;
    } else {
      value = quantized_sum(a, b, result, (int)x, (int)y);
    }
    store(result, i, activate(result, activation, value));
  }
}

static const Operand* result_like(const Call* call, const Operand* x) {
  return result_of(call, x->type, x->rank, x->shape);
}

static void rectify(const Call* call, int activation) {
  require_inputs(call, 1, 1);
  const Operand *x = activations(call, 0), *result = result_like(call, x);
  require_stored_alike(x, result);
  for (size_t i = 0; call->computes && i < elements_of(x); ++i) {
    store(result, i, activate(result, activation, load(x, i)));
  }
}

/* `zero_point` is that of a uint8. */
static void require_fixed_scale(const Operand* result, float scale, int zero_point) {
  if (result->type == NN(TENSOR_QUANT8_ASYMM_SIGNED)) zero_point -= 128;
  standin_require(
      !is_quantized(result) || (result->scale == scale && result->zero_point == zero_point),
      "a bounded function's result has its fixed scale and zero point");
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double identity(double x) { return x; }

static void unary(const Call* call, double (*function)(double)) {
  require_inputs(call, 1, 1);
  const int32_t code = call->operation->code;
  const Operand *x = activations(call, 0), *result = &call->operands[call->operation->output];
  if (code == NN(QUANTIZE) || code == NN(DEQUANTIZE)) {
    const Operand *floats = code == NN(QUANTIZE) ? x : result, *steps = floats == x ? result : x;
    standin_require(floats->type == NN(TENSOR_FLOAT32) && is_quantized(steps),
                    "a conversion is between float and asymmetric");
    result_of(call, result->type, x->rank, x->shape);
  } else {
    result_like(call, x);
  }
  standin_require(code != NN(EXP) || !is_quantized(x), "EXP is not quantized");
  if (code == NN(LOGISTIC)) require_fixed_scale(result, 1.0f / 256, 0);
  if (code == NN(TANH)) require_fixed_scale(result, 1.0f / 128, 128);
  for (size_t i = 0; call->computes && i < elements_of(x); ++i) {
    store_real(result, i, function(load_real(x, i)));
  }
}

static void softmax(const Call* call) {
  require_inputs(call, 2, 3);
  const Operand *x = activations(call, 0), *result = result_like(call, x);
  const double beta = scalar(call, 1, NN(FLOAT32));
  const int axis = axis_of(call->operation->input_count == 3 ? integer(call, 2) : -1, x->rank);
  standin_require(beta > 0, "beta is positive");
  require_fixed_scale(result, 1.0f / 256, 0);
  size_t step = 1;
  for (int d = axis + 1; d < x->rank; ++d) step *= (size_t)x->shape[d];
  const size_t span = step * (size_t)x->shape[axis];
  for (size_t first = 0; call->computes && first < elements_of(x); ++first) {
    if (first % span >= step) continue;
    double largest = -INFINITY, sum = 0;
    const size_t end = first + span;
    for (size_t i = first; i < end; i += step) largest = fmax(largest, load_real(x, i));
    for (size_t i = first; i < end; i += step) sum += exp(beta * (load_real(x, i) - largest));
    for (size_t i = first; i < end; i += step) {
      store_real(result, i, exp(beta * (load_real(x, i) - largest)) / sum);
    }
  }
}

static void mean(const Call* call) {
  require_inputs(call, 3, 3);
  const Operand* x = activations(call, 0);
  const size_t count = elements_of(input(call, 1));
  const int32_t* axes = integers(call, 1, count);
  standin_require(integer(call, 2) > 0, "the stand-in's means keep their axes");
  Operand kept = *x;
  for (size_t i = 0; i < count; ++i) kept.shape[axis_of(axes[i], x->rank)] = 1;
  const Operand* result = result_like(call, &kept);
  require_stored_alike(x, result);
  if (!call->computes) return;
  double* sums = calloc(elements_of(result), sizeof *sums);
  for (size_t i = 0; i < elements_of(x); ++i) {
    int at[kMaxRank];
    unravel(x, i, at);
    sums[ravel(result, x->rank, at)] += load_real(x, i);
  }
  for (size_t i = 0; i < elements_of(result); ++i) {
    store_real(result, i, sums[i] / ((double)elements_of(x) / (double)elements_of(result)));
  }
  free(sums);
}

bool run_arithmetic(const Call* call) {
  switch (call->operation->code) {
    case NN(ADD):
    case NN(SUB):
    case NN(MUL):
    case NN(DIV):
    case NN(MAXIMUM):
    case NN(MINIMUM):
    case NN(PRELU): binary(call); break;
    case NN(RELU): rectify(call, NN(FUSED_RELU)); break;
    case NN(RELU1): rectify(call, NN(FUSED_RELU1)); break;
    case NN(RELU6): rectify(call, NN(FUSED_RELU6)); break;
    case NN(LOGISTIC): unary(call, logistic); break;
    case NN(TANH): unary(call, tanh); break;
    case NN(EXP): unary(call, exp); break;
    case NN(QUANTIZE):
    case NN(DEQUANTIZE): unary(call, identity); break;
    case NN(SOFTMAX): softmax(call); break;
    case NN(MEAN): mean(call); break;
    default: return false;
  }
  return true;
}
