/* Functions on the host's memory. Each returns 0, or 1 if a precondition does not hold. */
#ifndef MODELS_H
#define MODELS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "trace.h"

typedef struct {
  int input, output, kernel, stride, dilation, before;
} axis;

/* The input position under a tap, or -1 in the padding. */
static inline int under(axis a, int position, int tap) {
  const int at = position * a.stride + tap * a.dilation - a.before;
  return at >= 0 && at < a.input ? at : -1;
}

static inline int apart(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  return (uintptr_t)a + a_bytes <= (uintptr_t)b || (uintptr_t)b + b_bytes <= (uintptr_t)a;
}

static inline int check_aligned(const void* address, unsigned bytes) {
  REQUIRE((uintptr_t)address % bytes == 0, "misaligned");
  return 0;
}

static inline int matmul(const float* a, int lda, const float* b, int ldb, float* c, int ldc, int m,
                         int n, int k, int accumulate) {
  note("matmul M=%d N=%d K=%d lda=%d ldb=%d ldc=%d accumulate=%d", m, n, k, lda, ldb, ldc,
       accumulate);
  REQUIRE(m <= 1 || ldc >= n, "the result's rows overlap");
  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      /* Summing in the result shows if it shares memory with an operand. */
      if (!accumulate) c[i * ldc + j] = 0;
      for (int p = 0; p < k; ++p) c[i * ldc + j] += a[i * lda + p] * b[p * ldb + j];
    }
  }
  return 0;
}

/* y = clamp(a w' * scale + bias), then tanh if `squash`. w is in blocks of `block` rows. */
static inline int dense(const float* a, const float* w, const float* scale, const float* bias,
                        float* y, int m, int n, int k, int block, float low, float high,
                        int squash) {
  note("dense M=%d N=%d K=%d low=%g high=%g squash=%d", m, n, k, low, high, squash);
  for (int j = n; j % block != 0; ++j) {
    for (int p = 0; p < k; ++p) {
      REQUIRE(w[(j / block * k + p) * block + j % block] == 0, "a block's tail is not zero");
    }
  }
  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      float sum = 0;
      for (int p = 0; p < k; ++p) sum += a[i * k + p] * w[(j / block * k + p) * block + j % block];
      sum = sum * scale[j] + bias[j];
      sum = sum < low ? low : sum;
      sum = sum > high ? high : sum;
      y[i * n + j] = squash ? tanhf(sum) : sum;
    }
  }
  return 0;
}

/* (a + offset) w', in which the offset's share comes from `sums`, the sum of each row of w. */
static inline int offset_dense(const int8_t* a, const int8_t* w, const int32_t* sums, int32_t* y,
                               int m, int n, int k, int32_t offset) {
  note("offset_dense M=%d N=%d K=%d offset=%d", m, n, k, offset);
  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      y[i * n + j] = offset * sums[j];
      for (int p = 0; p < k; ++p) y[i * n + j] += a[i * k + p] * w[j * k + p];
    }
  }
  return 0;
}

/* One image. x and y are [channel / block][row][column][channel % block], and w is OHWI.
   As vector hardware would, it reads and writes whole blocks. */
static inline int conv(const float* x, const float* w, const float* bias, float* y, axis h, axis v,
                       int channels, int filters, int x_block, int y_block, float fill) {
  note("conv C=%d F=%d OH=%d OW=%d KH=%d KW=%d PH=%d PW=%d fill=%g", channels, filters, h.output,
       v.output, h.kernel, v.kernel, h.before, v.before, fill);
  for (int c = channels; c % x_block != 0; ++c) {
    for (int pixel = 0; pixel < h.input * v.input; ++pixel) {
      const float tail = x[(c / x_block * h.input * v.input + pixel) * x_block + c % x_block];
      REQUIRE(tail == 0, "a block's tail is not zero");
    }
  }
  for (int f = 0; f < filters || f % y_block != 0; ++f) {
    for (int pixel = 0; pixel < h.output * v.output; ++pixel) {
      float* sum = y + (f / y_block * h.output * v.output + pixel) * y_block + f % y_block;
      *sum = f < filters ? bias[f] : NAN;
      for (int tap = 0; f < filters && tap < h.kernel * v.kernel; ++tap) {
        const int row = under(h, pixel / v.output, tap / v.kernel);
        const int column = under(v, pixel % v.output, tap % v.kernel);
        for (int c = 0; c < channels; ++c) {
          const int at = ((c / x_block * h.input + row) * v.input + column) * x_block + c % x_block;
          *sum += (row < 0 || column < 0 ? fill : x[at]) *
                  w[(f * h.kernel * v.kernel + tap) * channels + c];
        }
      }
    }
  }
  return 0;
}

/* Transposes b into `workspace`, which holds n * k floats. */
static inline int staged_matmul(const float* a, const float* b, float* c, int m, int n, int k,
                                uint8_t* workspace) {
  const size_t bytes = sizeof(float) * n * k;
  note("staged_matmul M=%d N=%d K=%d", m, n, k);
  REQUIRE(apart(workspace, bytes, a, sizeof(float) * m * k) && apart(workspace, bytes, b, bytes) &&
              apart(workspace, bytes, c, sizeof(float) * m * n),
          "the workspace overlaps a tensor");
  for (int i = 0; i < n * k; ++i) memcpy(workspace + 4 * i, b + i % k * n + i / k, 4);
  for (int i = 0; i < m * n; ++i) {
    c[i] = 0;
    for (int p = 0; p < k; ++p) {
      float weight;
      memcpy(&weight, workspace + 4 * (i % n * k + p), 4);
      c[i] += a[i / n * k + p] * weight;
    }
  }
  memset(workspace, 0xff, bytes);
  return 0;
}

/* One HWC image. */
static inline int max_pool(const float* x, float* y, axis h, axis v, int channels) {
  note("max_pool C=%d KH=%d KW=%d SH=%d SW=%d PH=%d PW=%d", channels, h.kernel, v.kernel, h.stride,
       v.stride, h.before, v.before);
  for (int pixel = 0; pixel < h.output * v.output; ++pixel) {
    for (int c = 0; c < channels; ++c, ++y) {
      *y = -INFINITY;
      for (int tap = 0; tap < h.kernel * v.kernel; ++tap) {
        const int row = under(h, pixel / v.output, tap / v.kernel);
        const int column = under(v, pixel % v.output, tap % v.kernel);
        if (row >= 0 && column >= 0) *y = fmaxf(*y, x[(row * v.input + column) * channels + c]);
      }
    }
  }
  return 0;
}

static inline int subtract(const float* a, const float* b, float* y, int count) {
  note("subtract N=%d", count);
  /* No description says that a result may be written over an operand. */
  for (int i = 0; i < count; ++i) y[i] = NAN;
  for (int i = 0; i < count; ++i) y[i] = a[i] - b[i];
  return 0;
}

#endif
