/* The tutorial's model, with each call traced. */
#define toy_conv2d untraced_conv2d
#include "../../../docs/examples/accelerator/toy.c" /* NOLINT(bugprone-suspicious-include) */
#undef toy_conv2d

#include "trace.h"

int toy_conv2d(const toy_layer* layer, const float* x, const float* w, const float* bias,
               float* y) {
  const toy_axis h = layer->rows, v = layer->columns;
  note("toy N=%d C=%d F=%d KH=%d KW=%d SH=%d SW=%d DH=%d DW=%d PH=%d PW=%d relu=%d", layer->batch,
       layer->channels, layer->filters, h.kernel, v.kernel, h.stride, v.stride, h.dilation,
       v.dilation, h.padding_before, v.padding_before, layer->relu);
  return untraced_conv2d(layer, x, w, bias, y);
}
