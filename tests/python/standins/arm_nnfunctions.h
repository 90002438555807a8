/* A stand-in for the part of CMSIS-NN that Plait calls. It has the library's names and layouts, and
   none of its code. */
#ifndef STANDIN_ARM_NNFUNCTIONS_H
#define STANDIN_ARM_NNFUNCTIONS_H

#include <stdint.h>

typedef enum { ARM_CMSIS_NN_SUCCESS = 0, ARM_CMSIS_NN_ARG_ERROR = -1 } arm_cmsis_nn_status;

typedef struct {
  void* buf;
  int32_t size;
} cmsis_nn_context;

typedef struct {
  int32_t n, h, w, c;
} cmsis_nn_dims;

typedef struct {
  int32_t w, h;
} cmsis_nn_tile;

typedef struct {
  int32_t min, max;
} cmsis_nn_activation;

typedef struct {
  int32_t *multiplier, *shift;
} cmsis_nn_per_channel_quant_params;

typedef struct {
  int32_t multiplier, shift;
} cmsis_nn_per_tensor_quant_params;

typedef struct {
  int32_t input_offset, output_offset;
  cmsis_nn_tile stride, padding, dilation;
  cmsis_nn_activation activation;
} cmsis_nn_conv_params;

typedef struct {
  int32_t input_offset, output_offset, ch_mult;
  cmsis_nn_tile stride, padding, dilation;
  cmsis_nn_activation activation;
} cmsis_nn_dw_conv_params;

typedef struct {
  int32_t input_offset, filter_offset, output_offset;
  cmsis_nn_activation activation;
} cmsis_nn_fc_params;

#define STANDIN_OPERANDS                                                                      \
  const cmsis_nn_dims *x_dims, const int8_t *x, const cmsis_nn_dims *w_dims, const int8_t *w, \
      const cmsis_nn_dims *bias_dims, const int32_t *bias
#define STANDIN_LAYER(name, params_type, scaling_type)                                 \
  arm_cmsis_nn_status name(const cmsis_nn_context* context, const params_type* params, \
                           const scaling_type* scaling, STANDIN_OPERANDS,              \
                           const cmsis_nn_dims* y_dims, int8_t* y)

arm_cmsis_nn_status arm_convolve_s8(const cmsis_nn_context* context,
                                    const cmsis_nn_conv_params* params,
                                    const cmsis_nn_per_channel_quant_params* scaling,
                                    STANDIN_OPERANDS, const cmsis_nn_dims* upscale,
                                    const cmsis_nn_dims* y_dims, int8_t* y);
STANDIN_LAYER(arm_convolve_1x1_s8_fast, cmsis_nn_conv_params, cmsis_nn_per_channel_quant_params);
STANDIN_LAYER(arm_depthwise_conv_s8, cmsis_nn_dw_conv_params, cmsis_nn_per_channel_quant_params);
STANDIN_LAYER(arm_depthwise_conv_wrapper_s8, cmsis_nn_dw_conv_params,
              cmsis_nn_per_channel_quant_params);
STANDIN_LAYER(arm_fully_connected_s8, cmsis_nn_fc_params, cmsis_nn_per_tensor_quant_params);
STANDIN_LAYER(arm_fully_connected_per_channel_s8, cmsis_nn_fc_params,
              cmsis_nn_per_channel_quant_params);
arm_cmsis_nn_status arm_elementwise_mul_s8(const int8_t* a, const int8_t* b, int32_t a_offset,
                                           int32_t b_offset, int8_t* y, int32_t y_offset,
                                           int32_t multiplier, int32_t shift, int32_t low,
                                           int32_t high, int32_t size);

#endif
