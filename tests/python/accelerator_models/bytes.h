/* Quantized functions of bytes, a dense layer in spad.h's memory, and a product with a wait. */
#ifndef BYTES_H
#define BYTES_H

#include "spad.h"

static inline int32_t high_product(int32_t a, int32_t b) {
  return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

static inline int32_t rounding_shift(int32_t value, int bits) {
  const int64_t half = ((int64_t)1 << bits) >> 1;
  return (int32_t)(value < 0 ? -((half - value) >> bits) : (value + half) >> bits);
}

static inline int8_t finish(int32_t value, int32_t multiplier, int shift, int zero, int low,
                            int high) {
  const int32_t product = high_product(shift > 0 ? value * (1 << shift) : value, multiplier);
  const int32_t result = rounding_shift(product, shift > 0 ? 0 : -shift) + zero;
  if (result < low) return (int8_t)low;
  return (int8_t)(result > high ? high : result);
}

/* In floats, so within a step of TFLite's. */
static inline void softmax_row(const int8_t* x, int8_t* y, int length, int32_t multiplier,
                               int shift) {
  const double scale = ldexp(multiplier, shift - 31 - 26);
  double sum = 0;
  for (int i = 0; i < length; ++i) sum += exp(scale * x[i]);
  for (int i = 0; i < length; ++i)
    y[i] = (int8_t)fmin(round(256 * exp(scale * x[i]) / sum) - 128, 127);
}

/* `w` is in blocks of 4 rows, and `room` gets a row of `a` less 1, which `sums` makes up for. */
static inline int centred_dense(int a, int lda, int w, int sums, int room, float* y, int m, int n,
                                int k) {
  note("dense rows=%d", m);
  if (spad_operand(w, (n + 3) / 4 * 4 * k) || spad_operand(sums, n) || spad_result(room, k, 0))
    return 1;
  for (int i = 0; i < m; ++i) {
    if (spad_operand(a + (4 * i * lda), k)) return 1;
    for (int c = 0; c < k; ++c) spad[(room / 4) + c] = spad[(a / 4) + (i * lda) + c] - 1;
    for (int j = 0; j < n; ++j) {
      y[(i * n) + j] = spad[(sums / 4) + j];
      for (int c = 0; c < k; ++c)
        y[(i * n) + j] += spad[(room / 4) + c] * spad[(w / 4) + (((j / 4 * k) + c) * 4) + (j % 4)];
    }
  }
  return 0;
}

/* A product that reads its operands only when it is waited for. */
static struct {
  const float *a, *b;
  float* c;
  int m, n, k;
} late;

static inline void start_matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  late.a = a, late.b = b, late.c = c;
  late.m = m, late.n = n, late.k = k;
  memset(c, POISON, sizeof(float) * m * n);
}

static inline int finish_matmul(void) {
  return matmul(late.a, late.k, late.b, late.n, late.c, late.n, late.m, late.n, late.k, 0);
}

#endif
