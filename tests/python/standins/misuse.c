/* Makes one valid call to each stand-in, but for the mistake that its argument names. */
#include <string.h>

#include "arm_nnfunctions.h"
#include "include/gemmini.h"

static const char* mistake;
static int32_t workspace[2048], bias[8], multipliers[8], shifts[8], sums[8], totals[8];
static int8_t x[256], w[256] = {1}, y[256];

static int32_t unless(const char* name, int32_t wrong, int32_t right) {
  return strcmp(mistake, name) == 0 ? wrong : right;
}

static int convolutions(const cmsis_nn_per_channel_quant_params* scaling) {
  const cmsis_nn_context context = {workspace, unless("small_workspace", 191, 192)};
  cmsis_nn_conv_params params = {
      unless("zero_point", -128, 128), 0, {1, 1}, {0, 0}, {1, 1}, {-128, 127}};
  const cmsis_nn_dims x_dims = {1, 3, unless("wide_image", 65536, 3), 4};
  const cmsis_nn_dims w_dims = {4, 3, 3, 4}, one_tap = {4, 1, 1, 4}, pixel = {1, 1, 1, 4};
  int8_t* result = unless("in_place", 1, 0) ? x : y;
  if (arm_convolve_s8(&context, &params, scaling, &x_dims, x, &w_dims, w, &pixel, bias, 0, &pixel,
                      result))
    return 1;
  params.stride.w = unless("strided_1x1", 2, 1);
  return arm_convolve_1x1_s8_fast(&context, &params, scaling, &pixel, x, &one_tap, w, &pixel, bias,
                                  &pixel, y);
}

static int depthwise(const cmsis_nn_per_channel_quant_params* scaling) {
  const cmsis_nn_context context = {workspace, unless("small_depthwise_workspace", 4463, 4464)};
  const cmsis_nn_dw_conv_params params = {0, 0, 1, {1, 1}, {0, 0}, {1, 1}, {-128, 127}};
  const int32_t batch = unless("depthwise_batch", 2, 1), channels = unless("odd_channels", 3, 4);
  const cmsis_nn_dims x_dims = {batch, 3, 3, channels}, w_dims = {1, 3, 3, channels};
  const cmsis_nn_dims y_dims = {batch, 1, unless("padded_middle", 3, 2), channels};
  return arm_depthwise_conv_wrapper_s8(&context, &params, scaling, &x_dims, x, &w_dims, w, &y_dims,
                                       bias, &y_dims, y);
}

static int dense(void) {
  const cmsis_nn_context context = {unless("no_kernel_sums", 1, 0) ? 0 : sums, sizeof sums};
  const cmsis_nn_fc_params params = {5, 0, 0, {-128, 127}};
  const cmsis_nn_per_tensor_quant_params scaling = {1 << 30, 0};
  const cmsis_nn_dims row = {1, 1, 1, 4}, w_dims = {4, 1, 1, 4};
  sums[0] = unless("wrong_kernel_sums", 1, 5);
  return arm_fully_connected_s8(&context, &params, &scaling, &row, x, &w_dims, w, &row, bias, &row,
                                y);
}

int main(int count, char** arguments) {
  const cmsis_nn_per_channel_quant_params scaling = {multipliers, shifts};
  mistake = arguments[count - 1];
  if (unless("no_flush", 0, 1)) gemmini_flush(0);
  tiled_matmul_auto(2, 4, unless("empty_matrix", 0, 4), x, w, 0, totals,
                    unless("short_stride", 3, 4), 4, 4, 4, 1, 1, 1,
                    unless("relu_of_int32", RELU, NO_ACTIVATION), 1, 0, true, false, false, true,
                    false, 0, unless("int32_on_the_cpu", CPU, WS));
  return convolutions(&scaling) || depthwise(&scaling) || dense();
}
