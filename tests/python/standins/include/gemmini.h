/* A stand-in for Gemmini's `tiled_matmul_auto`, with its names and none of its code. Like the real
   one, it is all in a header, and it ends the program on arguments that it cannot take. */
#ifndef STANDIN_GEMMINI_H
#define STANDIN_GEMMINI_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef STANDIN_NARROW_READS
#define ACC_READ_FULL_WIDTH
#endif
#define MVIN_SCALE_IDENTITY 1.0
#define ACC_SCALE_IDENTITY 1.0
#define NO_ACTIVATION 0
#define RELU 1

enum tiled_matmul_type_t { OS, WS, CPU };

#define STANDIN_REQUIRE(condition)                        \
  do {                                                    \
    if (!(condition)) {                                   \
      fprintf(stderr, "stand-in needs %s\n", #condition); \
      exit(1);                                            \
    }                                                     \
  } while (0)

static bool standin_apart(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  return (uintptr_t)a + a_bytes <= (uintptr_t)b || (uintptr_t)b + b_bytes <= (uintptr_t)a;
}

/* Gemmini's TLB may be stale at the start, and again once pages have been locked. */
static bool standin_is_flushed;
#define gemmini_flush(skip) (standin_is_flushed = (skip) == 0)

#if defined(__linux__) && defined(__riscv)
/* Linux may move a page unless it is locked, and a fork moves even those. So each call needs locks
   of its own. STANDIN_NO_LOCKS stands for too low a limit on them. */
static struct {
  uintptr_t start, end;
} standin_locks[8];
static size_t standin_lock_count;

#define mlock standin_mlock
static int standin_mlock(const void* start, size_t bytes) {
#ifdef STANDIN_NO_LOCKS
  return -1;
#endif
  STANDIN_REQUIRE(standin_lock_count < 8);
  standin_locks[standin_lock_count].start = (uintptr_t)start;
  standin_locks[standin_lock_count++].end = (uintptr_t)start + bytes;
  standin_is_flushed = false;
  return 0;
}

/* Exactly, since mlock fails on a range that runs on into unmapped memory. */
static bool standin_is_locked(const void* start, size_t bytes) {
  for (size_t i = 0; i < standin_lock_count; ++i) {
    if (standin_locks[i].start == (uintptr_t)start &&
        standin_locks[i].end == (uintptr_t)start + bytes)
      return true;
  }
  return false;
}
#endif

static void tiled_matmul_auto(size_t rows, size_t columns, size_t depth, const int8_t* a,
                              const int8_t* b, const void* bias, void* c, size_t a_stride,
                              size_t b_stride, size_t bias_stride, size_t c_stride, float a_scale,
                              float b_scale, int32_t bias_scale, int activation, float scale,
                              float bert_scale, bool repeats_bias, bool transposes_a,
                              bool transposes_b, bool is_int32, bool has_int8_bias, uint8_t weight,
                              enum tiled_matmul_type_t mode) {
  const size_t width = is_int32 ? sizeof(int32_t) : sizeof(int8_t);
  const size_t c_bytes = ((rows - 1) * c_stride + columns) * width;
  (void)bert_scale, (void)weight;
  /* Options that are not modelled. */
  STANDIN_REQUIRE(a_scale == 1 && b_scale == 1 && bias_scale == 1);
  STANDIN_REQUIRE(!transposes_a && !transposes_b && !has_int8_bias);
  STANDIN_REQUIRE(activation == NO_ACTIVATION || activation == RELU);

  STANDIN_REQUIRE(rows > 0 && columns > 0 && depth > 0);
  STANDIN_REQUIRE(rows == 1 || (a_stride >= depth && c_stride >= columns));
  STANDIN_REQUIRE(depth == 1 || b_stride >= columns);
  STANDIN_REQUIRE((uintptr_t)bias % sizeof(int32_t) == 0 && (uintptr_t)c % width == 0);
  STANDIN_REQUIRE(standin_apart(a, (rows - 1) * a_stride + depth, c, c_bytes));
  STANDIN_REQUIRE(standin_apart(b, (depth - 1) * b_stride + columns, c, c_bytes));
  STANDIN_REQUIRE(standin_is_flushed);
#if defined(__linux__) && defined(__riscv)
  STANDIN_REQUIRE(standin_is_locked(a, (rows - 1) * a_stride + depth));
  STANDIN_REQUIRE(standin_is_locked(b, (depth - 1) * b_stride + columns));
  STANDIN_REQUIRE(standin_is_locked(c, c_bytes));
  STANDIN_REQUIRE(!bias || (repeats_bias && standin_is_locked(bias, columns * sizeof(int32_t))));
  standin_lock_count = 0;
#endif
  if (is_int32) STANDIN_REQUIRE(mode != CPU);
  if (is_int32) STANDIN_REQUIRE(activation == NO_ACTIVATION && scale == 1);

  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < columns; ++j) {
      uint32_t sum = bias ? ((const int32_t*)bias)[(repeats_bias ? 0 : i * bias_stride) + j] : 0;
      for (size_t k = 0; k < depth; ++k) sum += a[i * a_stride + k] * b[k * b_stride + j];
      if (is_int32) {
        ((int32_t*)c)[i * c_stride + j] = (int32_t)sum;
      } else {
        const float rounded = nearbyintf((float)(int32_t)sum * scale);
        const float low = activation == RELU ? 0 : INT8_MIN;
        ((int8_t*)c)[i * c_stride + j] = (int8_t)fminf(fmaxf(rounded, low), INT8_MAX);
      }
    }
  }
}

#endif
