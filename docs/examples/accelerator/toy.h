#ifndef TOY_H
#define TOY_H

/* One axis of a convolution. Any padding after the input follows from the other fields. */
typedef struct {
  int input, output, kernel, stride, dilation, padding_before;
} toy_axis;

typedef struct {
  int batch, channels, filters;
  toy_axis rows, columns;
  int relu;
} toy_layer;

/* x and y are NHWC, and w is OHWI. The kernel is at most 5x5, and the strides are at most 2.
   Returns 0, or 1 for a layer that the hardware cannot do. */
int toy_conv2d(const toy_layer* layer, const float* x, const float* w, const float* bias, float* y);

#endif
