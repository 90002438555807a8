/* Operations that sum over a window or an axis: convolutions, pools and products of matrices. */
#include <math.h>
#include <stdlib.h>

#include "internal.h"

/* Rows, then columns. NNAPI's parameters have them the other way round. */
typedef struct Window {
  int before[2], after[2], stride[2], kernel[2], dilation[2];
} Window;

static Window window_at(const Call* call, uint32_t first) {
  return (Window){.before = {integer(call, first + 2), integer(call, first)},
                  .after = {integer(call, first + 3), integer(call, first + 1)},
                  .stride = {integer(call, first + 5), integer(call, first + 4)},
                  .dilation = {1, 1}};
}

static const Operand* window_result(const Call* call, const Window* window, int channels) {
  const Operand* x = activations(call, 0);
  standin_require(x->rank == 4, "an image has 4 axes");
  int shape[4] = {x->shape[0], 0, 0, channels};
  for (int d = 0; d < 2; ++d) {
    const int before = window->before[d], after = window->after[d];
    const int span = (window->kernel[d] - 1) * window->dilation[d] + 1;
    standin_require(window->stride[d] > 0 && window->dilation[d] > 0, "steps are positive");
    standin_require(before >= 0 && after >= 0 && before < span && after < span,
                    "padding is narrower than the window");
    shape[d + 1] =
        (x->shape[d + 1] + before + after - span + window->stride[d]) / window->stride[d];
  }
  return result_of(call, x->type, 4, shape);
}

/* The position of the pixel under a tap, or -1 in the padding. */
static long pixel_at(const Operand* x, const Window* window, const int at[4], int tap) {
  const int taps[2] = {tap / window->kernel[1], tap % window->kernel[1]};
  long pixel = at[0];
  for (int d = 0; d < 2; ++d) {
    const int i = at[d + 1] * window->stride[d] + taps[d] * window->dilation[d] - window->before[d];
    if (i < 0 || i >= x->shape[d + 1]) return -1;
    pixel = pixel * x->shape[d + 1] + i;
  }
  return pixel * x->shape[3];
}

/* `channel_axis` is the filter's axis of outputs. */
static void check_filter_and_bias(const Call* call, int rank, int channel_axis) {
  const Operand *x = activations(call, 0), *filter = input(call, 1), *bias = input(call, 2);
  standin_require(filter->rank == rank, "a filter has its operation's rank");
  standin_require(bias->rank == 1 && bias->shape[0] == filter->shape[channel_axis],
                  "a bias has an entry for each output channel");
  standin_require(bias->type == (is_quantized(x) ? NN(TENSOR_INT32) : x->type),
                  "a bias is float, or int32 if the input is quantized");
  if (filter->type == NN(TENSOR_QUANT8_SYMM_PER_CHANNEL)) {
    standin_require(is_quantized(x) && rank == 4, "only quantized convolutions are per-channel");
    standin_require(filter->channel_scales && filter->channel_axis == channel_axis,
                    "a per-channel filter has scales along its outputs");
    standin_require(bias->scale == 0, "a per-channel bias has a scale of 0");
    return;
  }
  standin_require(filter->type == x->type, "a filter has its input's type");
  const double product = x->scale * filter->scale;
  standin_require(fabs(product - bias->scale) <= 1e-6 * product,
                  "a bias's scale is the input's times the filter's");
}

static double* centred(const Operand* operand) {
  const size_t count = elements_of(operand);
  double* values = malloc(count * sizeof *values);
  for (size_t i = 0; i < count; ++i) values[i] = load(operand, i) - operand->zero_point;
  return values;
}

static double dot(const double* a, const double* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

static void store_sum(const Call* call, size_t position, int channel, int activation, double sum) {
  const Operand *x = input(call, 0), *filter = input(call, 1);
  const Operand* result = &call->operands[call->operation->output];
  sum += load(input(call, 2), (size_t)channel);
  if (is_quantized(result)) {
    /* In single precision, as in NNAPI's reference. TFLite has double for int8 convolutions. */
    const float product =
        x->scale * (filter->channel_scales ? filter->channel_scales[channel] : filter->scale);
    sum = rescale((int64_t)sum, (double)product / result->scale) + result->zero_point;
  }
  store(result, position, activate(result, activation, sum));
}

static void convolve(const Call* call) {
  const int32_t code = call->operation->code;
  const bool is_depthwise = code == NN(DEPTHWISE_CONV_2D);
  check_filter_and_bias(call, 4, is_depthwise ? 3 : 0);
  const Operand *x = input(call, 0), *filter = input(call, 1);
  const int channels = input(call, 2)->shape[0];
  Window window = window_at(call, 3);
  window.kernel[0] = filter->shape[1];
  window.kernel[1] = filter->shape[2];

  const uint32_t next = code == NN(CONV_2D) ? 9 : 10;
  const int activation = activation_of(call, next);
  require_channels_last(call, next + 1);
  if (code == NN(GROUPED_CONV_2D)) {
    require_inputs(call, 12, 12);
  } else if (call->operation->input_count > next + 2) {
    require_inputs(call, next + 4, next + 4);
    window.dilation[1] = integer(call, next + 2);
    window.dilation[0] = integer(call, next + 3);
  }
  const Operand* result = window_result(call, &window, channels);
  const int groups = is_depthwise ? x->shape[3] : code == NN(CONV_2D) ? 1 : integer(call, 9);
  const int depth = filter->shape[is_depthwise ? 0 : 3];
  standin_require(depth * groups == x->shape[3] && channels % groups == 0 &&
                      (!is_depthwise || integer(call, 9) * groups == channels),
                  "the filter's channels agree with the input's");
  if (!call->computes) return;

  double *pixels = centred(x), *weights = centred(filter);
  const int taps = window.kernel[0] * window.kernel[1];
  double* sums = malloc((size_t)channels * sizeof *sums);
  for (size_t i = 0; i < elements_of(result); i += (size_t)channels) {
    int at[kMaxRank];
    unravel(result, i, at);
    for (int c = 0; c < channels; ++c) sums[c] = 0;
    for (int tap = 0; tap < taps; ++tap) {
      const long pixel = pixel_at(x, &window, at, tap);
      for (int c = 0; c < channels && pixel >= 0; ++c) {
        const int first = is_depthwise ? tap * channels + c : (c * taps + tap) * depth;
        sums[c] += dot(pixels + pixel + c / (channels / groups) * depth, weights + first, depth);
      }
    }
    for (int c = 0; c < channels; ++c) store_sum(call, i + (size_t)c, c, activation, sums[c]);
  }
  free(sums);
  free(pixels);
  free(weights);
}

static void fully_connect(const Call* call) {
  require_inputs(call, 4, 4);
  check_filter_and_bias(call, 2, 0);
  const Operand *x = input(call, 0), *filter = input(call, 1);
  const int units = filter->shape[0], depth = filter->shape[1], count = (int)elements_of(x);
  const int activation = activation_of(call, 3);
  standin_require(x->rank >= 2 && count % depth == 0, "the input flattens to the filter's rows");
  result_of(call, x->type, 2, (int[]){count / depth, units});
  if (!call->computes) return;
  double *rows = centred(x), *weights = centred(filter);
  for (int i = 0; i < count / depth * units; ++i) {
    store_sum(call, (size_t)i, i % units, activation,
              dot(rows + i / units * depth, weights + i % units * depth, depth));
  }
  free(rows);
  free(weights);
}

static void pool(const Call* call) {
  require_inputs(call, 10, 11);
  require_channels_last(call, 10);
  const Operand* x = activations(call, 0);
  Window window = window_at(call, 1);
  window.kernel[1] = integer(call, 7);
  window.kernel[0] = integer(call, 8);
  const int activation = activation_of(call, 9);
  const Operand* result = window_result(call, &window, x->shape[3]);
  require_stored_alike(x, result);
  for (size_t i = 0; call->computes && i < elements_of(result); ++i) {
    int at[kMaxRank], count = 0;
    unravel(result, i, at);
    double sum = 0, largest = -INFINITY;
    for (int tap = 0; tap < window.kernel[0] * window.kernel[1]; ++tap) {
      const long pixel = pixel_at(x, &window, at, tap);
      if (pixel < 0) continue;
      const double value = load(x, (size_t)(pixel + at[3]));
      largest = fmax(largest, value);
      sum += value;
      ++count;
    }
    const double mean = is_quantized(x) ? round(sum / count) : sum / count;
    const bool is_max = call->operation->code == NN(MAX_POOL_2D);
    store(result, i, activate(result, activation, is_max ? largest : mean));
  }
}

static void multiply_matrices(const Call* call) {
  standin_require(ANeuralNetworks_getRuntimeFeatureLevel() >= NN(FEATURE_LEVEL_6),
                  "BATCH_MATMUL needs feature level 6");
  require_inputs(call, 4, 4); /* The header calls the last two optional. The runtime does not. */
  standin_require(scalar(call, 2, NN(BOOL)) == 0 && scalar(call, 3, NN(BOOL)) == 0,
                  "the stand-in's matrices are not transposed");
  const Operand *a = input(call, 0), *b = input(call, 1);
  const int rank = a->rank;
  standin_require(a->type == NN(TENSOR_FLOAT32) && b->type == a->type, "matrices are float");
  standin_require(rank >= 2 && b->rank == rank && a->shape[rank - 1] == b->shape[rank - 2],
                  "matrices conform");
  int shape[kMaxRank];
  for (int d = 0; d < rank; ++d) {
    standin_require(d >= rank - 2 || a->shape[d] == b->shape[d], "batches are equal");
    shape[d] = (d == rank - 1 ? b : a)->shape[d];
  }
  const Operand* result = result_of(call, a->type, rank, shape);
  const size_t rows = (size_t)shape[rank - 2], columns = (size_t)shape[rank - 1];
  const size_t depth = (size_t)a->shape[rank - 1];
  for (size_t i = 0; call->computes && i < elements_of(result); ++i) {
    const size_t row = i / columns;
    double sum = 0;
    for (size_t k = 0; k < depth; ++k) {
      sum += load(a, row * depth + k) * load(b, (row / rows * depth + k) * columns + i % columns);
    }
    store(result, i, sum);
  }
}

bool run_layer(const Call* call) {
  switch (call->operation->code) {
    case NN(CONV_2D):
    case NN(DEPTHWISE_CONV_2D):
    case NN(GROUPED_CONV_2D): convolve(call); break;
    case NN(FULLY_CONNECTED): fully_connect(call); break;
    case NN(AVERAGE_POOL_2D):
    case NN(MAX_POOL_2D): pool(call); break;
    case NN(BATCH_MATMUL): multiply_matrices(call); break;
    default: return false;
  }
  return true;
}
