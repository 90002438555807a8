/* Each function refuses what any of the library's plain, DSP and Helium builds would refuse or get
   wrong, and names the condition on stderr. All then share one loop nest. */
#include <stdio.h>
#include <string.h>

#include "arm_nnfunctions.h"

#define REQUIRE(condition)                                \
  do {                                                    \
    if (!(condition)) {                                   \
      fprintf(stderr, "stand-in needs %s\n", #condition); \
      return ARM_CMSIS_NN_ARG_ERROR;                      \
    }                                                     \
  } while (0)

/* A grouped convolution. Weights are `per_filter` apart by output channel, and `per_tap` by tap. */
struct layer {
  cmsis_nn_conv_params params;
  cmsis_nn_dims x, w, y;
  int64_t per_filter, per_tap;
  const int32_t *multiplier, *shift;
  int per_channel;
};

static int64_t count(cmsis_nn_dims d) { return (int64_t)d.n * d.h * d.w * d.c; }
static int between(int64_t value, int64_t low, int64_t high) {
  return low <= value && value <= high;
}
static int both_are(cmsis_nn_tile tile, int32_t value) {
  return tile.h == value && tile.w == value;
}

static int apart(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  return (uintptr_t)a + a_bytes <= (uintptr_t)b || (uintptr_t)b + b_bytes <= (uintptr_t)a;
}

static int is_aligned(const void* pointer) { return (uintptr_t)pointer % sizeof(int32_t) == 0; }

/* Halves round up in the product, and away from zero in the shift. */
static int64_t rescale(int32_t sum, int32_t multiplier, int32_t shift) {
#ifdef CMSIS_NN_USE_SINGLE_ROUNDING
  return ((int64_t)sum * multiplier + ((int64_t)1 << (30 - shift))) >> (31 - shift);
#endif
  const int32_t raised = (int32_t)((uint32_t)sum << (shift > 0 ? shift : 0));
  const int64_t product = ((int64_t)raised * multiplier + (1 << 30)) >> 31;
  const int64_t divisor = (int64_t)1 << (shift < 0 ? -shift : 0);
  return (product + (product < 0 ? -divisor : divisor) / 2) / divisor;
}

static uint32_t window_sum(const struct layer* l, const int8_t* image, const int8_t* w,
                           int64_t pixel, int64_t k) {
  const cmsis_nn_conv_params* p = &l->params;
  const int64_t group = k / (l->y.c / (l->x.c / l->w.c));
  uint32_t sum = 0;
  for (int64_t tap = 0; tap < l->w.h * l->w.w; ++tap) {
    const int64_t row = pixel / l->y.w * p->stride.h + tap / l->w.w * p->dilation.h - p->padding.h;
    const int64_t col = pixel % l->y.w * p->stride.w + tap % l->w.w * p->dilation.w - p->padding.w;
    if (!between(row, 0, l->x.h - 1) || !between(col, 0, l->x.w - 1)) continue;
    const int8_t* values = image + (row * l->x.w + col) * l->x.c + group * l->w.c;
    const int8_t* weights = w + k * l->per_filter + tap * l->per_tap;
    for (int64_t c = 0; c < l->w.c; ++c) sum += (values[c] + p->input_offset) * weights[c];
  }
  return sum;
}

static arm_cmsis_nn_status run(const struct layer* l, const int8_t* x, const int8_t* w,
                               const cmsis_nn_dims* bias_dims, const int32_t* bias, int8_t* y) {
  const cmsis_nn_conv_params* p = &l->params;
  REQUIRE(between(p->input_offset, -127, 128));
  REQUIRE(between(p->output_offset, -128, 127));
  REQUIRE(l->x.n == l->y.n && l->w.n == l->y.c && bias_dims->c == l->y.c);
  REQUIRE(l->w.c > 0 && l->x.c % l->w.c == 0 && l->y.c % (l->x.c / l->w.c) == 0);
  REQUIRE(apart(x, count(l->x), y, count(l->y)));
  REQUIRE(is_aligned(bias) && is_aligned(l->multiplier) && is_aligned(l->shift));
  for (int64_t n = 0; n < l->y.n; ++n) {
    const int8_t* image = x + n * l->x.h * l->x.w * l->x.c;
    for (int64_t pixel = 0; pixel < (int64_t)l->y.h * l->y.w; ++pixel) {
      for (int64_t k = 0; k < l->y.c; ++k) {
        const int32_t shift = l->shift[k * l->per_channel];
        const int32_t sum = (int32_t)(window_sum(l, image, w, pixel, k) + (bias ? bias[k] : 0));
        REQUIRE(between(shift, -31, 31));
        int64_t value = rescale(sum, l->multiplier[k * l->per_channel], shift) + p->output_offset;
        if (value < p->activation.min) value = p->activation.min;
        if (value > p->activation.max) value = p->activation.max;
        *y++ = (int8_t)value;
      }
    }
  }
  return ARM_CMSIS_NN_SUCCESS;
}

/* Overwrites all of it, so that a workspace that is smaller than it claims does damage. */
static arm_cmsis_nn_status use_workspace(const cmsis_nn_context* context, int64_t bytes,
                                         const struct layer* l, const int8_t* x, const int8_t* y) {
  REQUIRE(context->buf && is_aligned(context->buf));
  REQUIRE(context->size >= bytes);
  REQUIRE(apart(context->buf, bytes, x, count(l->x)) && apart(context->buf, bytes, y, count(l->y)));
  memset(context->buf, 0x5a, bytes);
  return ARM_CMSIS_NN_SUCCESS;
}

static int fits_16_bits(const struct layer* l) {
  const cmsis_nn_conv_params* p = &l->params;
  const int64_t sizes[] = {l->x.h,
                           l->x.w,
                           l->x.c,
                           l->y.h,
                           l->y.w,
                           l->y.c,
                           p->stride.h,
                           p->stride.w,
                           p->padding.h,
                           p->padding.w,
                           (int64_t)l->w.h * l->w.w * l->w.c};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    if (!between(sizes[i], 0, UINT16_MAX)) return 0;
  }
  return 1;
}

static struct layer convolution(const cmsis_nn_conv_params* params,
                                const cmsis_nn_per_channel_quant_params* scaling, cmsis_nn_dims x,
                                cmsis_nn_dims w, cmsis_nn_dims y) {
  const int64_t per_filter = (int64_t)w.h * w.w * w.c;
  return (struct layer){*params, x, w, y, per_filter, w.c, scaling->multiplier, scaling->shift, 1};
}

arm_cmsis_nn_status arm_convolve_s8(const cmsis_nn_context* context,
                                    const cmsis_nn_conv_params* params,
                                    const cmsis_nn_per_channel_quant_params* scaling,
                                    STANDIN_OPERANDS, const cmsis_nn_dims* upscale,
                                    const cmsis_nn_dims* y_dims, int8_t* y) {
  const struct layer l = convolution(params, scaling, *x_dims, *w_dims, *y_dims);
  const int64_t vectors = (l.per_filter + 15) / 16;
  REQUIRE(!upscale);
  REQUIRE(fits_16_bits(&l));
  if (use_workspace(context, 4 * vectors * 16, &l, x, y)) return ARM_CMSIS_NN_ARG_ERROR;
  return run(&l, x, w, bias_dims, bias, y);
}

STANDIN_LAYER(arm_convolve_1x1_s8_fast, cmsis_nn_conv_params, cmsis_nn_per_channel_quant_params) {
  const struct layer l = convolution(params, scaling, *x_dims, *w_dims, *y_dims);
  (void)context;
  REQUIRE(both_are(params->padding, 0));
  REQUIRE(both_are(params->stride, 1));
  REQUIRE(l.w.h == 1 && l.w.w == 1 && l.w.c == l.x.c && l.x.h == l.y.h && l.x.w == l.y.w);
  return run(&l, x, w, bias_dims, bias, y);
}

static struct layer depthwise(const cmsis_nn_dw_conv_params* p,
                              const cmsis_nn_per_channel_quant_params* scaling, cmsis_nn_dims x,
                              cmsis_nn_dims w, cmsis_nn_dims y) {
  const cmsis_nn_conv_params params = {p->input_offset, p->output_offset, p->stride,
                                       p->padding,      p->dilation,      p->activation};
  const cmsis_nn_dims filters = {w.c, w.h, w.w, 1};
  return (struct layer){params, x, filters, y, 1, w.c, scaling->multiplier, scaling->shift, 1};
}

/* The row and column at which the last window starts. */
static cmsis_nn_tile last_window(const struct layer* l) {
  const cmsis_nn_conv_params* p = &l->params;
  return (cmsis_nn_tile){(l->y.w - 1) * p->stride.w - p->padding.w,
                         (l->y.h - 1) * p->stride.h - p->padding.h};
}

STANDIN_LAYER(arm_depthwise_conv_s8, cmsis_nn_dw_conv_params, cmsis_nn_per_channel_quant_params) {
  const struct layer l = depthwise(params, scaling, *x_dims, *w_dims, *y_dims);
  const cmsis_nn_tile last = last_window(&l);
  (void)context;
  REQUIRE(x_dims->n == 1 && w_dims->n == 1);
  REQUIRE(y_dims->c == x_dims->c * params->ch_mult);
  REQUIRE(fits_16_bits(&l));
  REQUIRE(last.h <= INT16_MAX && last.w <= INT16_MAX);
  REQUIRE(-params->padding.h >= INT16_MIN && -params->padding.w >= INT16_MIN);
  return run(&l, x, w, bias_dims, bias, y);
}

STANDIN_LAYER(arm_depthwise_conv_wrapper_s8, cmsis_nn_dw_conv_params,
              cmsis_nn_per_channel_quant_params) {
  const struct layer l = depthwise(params, scaling, *x_dims, *w_dims, *y_dims);
  const cmsis_nn_tile last = last_window(&l), padding = params->padding;
  /* With one channel, Helium takes another route, which is not modelled. */
  REQUIRE(l.x.c > 1);
  if (params->ch_mult == 1 && both_are(params->dilation, 1)) {
    const int is_3x3 = l.w.h == 3 && l.w.w == 3 && padding.h <= 1 && padding.w <= 1;
    const int64_t helium = 4 * 124, dsp = is_3x3 ? 0 : 2 * l.x.c;
    const int64_t bytes = l.w.h * l.w.w * (helium > dsp ? helium : dsp);
    /* Helium reads the constants four channels at a time. */
    REQUIRE(l.x.c % 4 == 0);
    if (is_3x3) REQUIRE(last.w + 1 < l.x.w);
    if (!is_3x3) REQUIRE(padding.h <= l.w.h && last.h <= l.x.h);
    if (use_workspace(context, bytes, &l, x, y)) return ARM_CMSIS_NN_ARG_ERROR;
  }
  return arm_depthwise_conv_s8(context, params, scaling, x_dims, x, w_dims, w, bias_dims, bias,
                               y_dims, y);
}

static arm_cmsis_nn_status dense(const cmsis_nn_context* context, const cmsis_nn_fc_params* p,
                                 const int32_t* multiplier, const int32_t* shift, int per_channel,
                                 STANDIN_OPERANDS, const cmsis_nn_dims* y_dims, int8_t* y) {
  const int32_t rows = x_dims->n, depth = w_dims->n, units = y_dims->c;
  const cmsis_nn_conv_params params = {p->input_offset, p->output_offset, {1, 1},
                                       {0, 0},          {1, 1},           p->activation};
  const cmsis_nn_dims inputs = {rows, 1, 1, depth}, filters = {w_dims->c, 1, 1, depth},
                      outputs = {y_dims->n, 1, 1, units};
  const struct layer l = {params, inputs,     filters, outputs,    depth,
                          0,      multiplier, shift,   per_channel};
  const int32_t* kernel_sums = context->buf;
  REQUIRE(p->filter_offset == 0);
  REQUIRE(depth == x_dims->h * x_dims->w * x_dims->c);
  REQUIRE(kernel_sums && is_aligned(kernel_sums) && context->size >= 4 * units);
  for (int64_t k = 0; k < units; ++k) {
    uint32_t sum = bias ? bias[k] : 0;
    for (int64_t c = 0; c < depth; ++c) sum += p->input_offset * w[k * depth + c];
    REQUIRE(kernel_sums[k] == (int32_t)sum);
  }
  return run(&l, x, w, bias_dims, bias, y);
}

STANDIN_LAYER(arm_fully_connected_s8, cmsis_nn_fc_params, cmsis_nn_per_tensor_quant_params) {
  return dense(context, params, &scaling->multiplier, &scaling->shift, 0, x_dims, x, w_dims, w,
               bias_dims, bias, y_dims, y);
}

STANDIN_LAYER(arm_fully_connected_per_channel_s8, cmsis_nn_fc_params,
              cmsis_nn_per_channel_quant_params) {
  return dense(context, params, scaling->multiplier, scaling->shift, 1, x_dims, x, w_dims, w,
               bias_dims, bias, y_dims, y);
}

arm_cmsis_nn_status arm_elementwise_mul_s8(const int8_t* a, const int8_t* b, int32_t a_offset,
                                           int32_t b_offset, int8_t* y, int32_t y_offset,
                                           int32_t multiplier, int32_t shift, int32_t low,
                                           int32_t high, int32_t size) {
  for (int32_t i = 0; i < size; ++i) {
    const int64_t value =
        rescale((a[i] + a_offset) * (b[i] + b_offset), multiplier, shift) + y_offset;
    y[i] = (int8_t)(value < low ? low : value > high ? high : value);
  }
  return ARM_CMSIS_NN_SUCCESS;
}
