/* A model of the Toy accelerator, which stands in for the hardware and its driver. */
#include "toy.h"

static int fits(toy_axis axis) { return axis.kernel <= 5 && axis.stride <= 2; }

/* The input position under a tap, or -1 in the padding. */
static int under(toy_axis axis, int position, int tap) {
  const int at = position * axis.stride + tap * axis.dilation - axis.padding_before;
  return at >= 0 && at < axis.input ? at : -1;
}

static float window(const toy_layer* layer, const float* image, const float* filter, int i, int j) {
  float sum = 0;
  for (int r = 0; r < layer->rows.kernel; ++r) {
    for (int s = 0; s < layer->columns.kernel; ++s) {
      const int row = under(layer->rows, i, r), column = under(layer->columns, j, s);
      if (row < 0 || column < 0) continue;
      const float* pixel = image + (row * layer->columns.input + column) * layer->channels;
      const float* tap = filter + (r * layer->columns.kernel + s) * layer->channels;
      for (int c = 0; c < layer->channels; ++c) sum += pixel[c] * tap[c];
    }
  }
  return sum;
}

int toy_conv2d(const toy_layer* layer, const float* x, const float* w, const float* bias,
               float* y) {
  const int image_size = layer->rows.input * layer->columns.input * layer->channels;
  const int filter_size = layer->rows.kernel * layer->columns.kernel * layer->channels;
  if (!fits(layer->rows) || !fits(layer->columns)) return 1;
  for (int n = 0; n < layer->batch; ++n) {
    for (int i = 0; i < layer->rows.output; ++i) {
      for (int j = 0; j < layer->columns.output; ++j) {
        for (int f = 0; f < layer->filters; ++f) {
          const float sum = window(layer, x + n * image_size, w + f * filter_size, i, j) + bias[f];
          *y++ = layer->relu && sum < 0 ? 0 : sum;
        }
      }
    }
  }
  return 0;
}
