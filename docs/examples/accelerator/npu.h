#ifndef NPU_H
#define NPU_H

#include <stdint.h>

/* An int8 NPU that works only in its own scratchpad. Every tensor is a byte offset into that.
   Images are NC8HW8, and filters [F/8][C/8][KH][KW][8 filters][8 channels].
   Each function returns 0, or 1 for a fault. */
#ifndef NPU_BYTES
#define NPU_BYTES 32768
#endif
#ifndef NPU_BLOCK
#define NPU_BLOCK 8
#endif

/* These start a transfer, which is done once npu_wait_dma has returned. */
int npu_load(int offset, int stride, const void* host, int host_stride, int rows, int row_bytes);
int npu_store(void* host, int host_stride, int offset, int stride, int rows, int row_bytes);
int npu_wait_dma(void);

typedef struct {
  int input, output, kernel, stride, padding_before;
} npu_axis;

typedef struct {
  npu_axis rows, columns;
  int channels;
} npu_window;

/* TFLite's fixed-point factor. */
typedef struct {
  int32_t multiplier, shift;
} npu_scale;

/* What is added to a result, and its range. */
typedef struct {
  int zero, low, high;
} npu_output;

typedef enum { NPU_MAX, NPU_AVERAGE, NPU_SCALED_SUM } npu_pooling;

/* These start the one compute unit, which is done once npu_wait has returned. */
int npu_conv(npu_window window, int filters, int x, int x_zero, int w, int bias, int multipliers,
             int shifts, npu_output output, int y);
int npu_pool(npu_window window, npu_pooling kind, int x, int32_t addend, npu_scale scale,
             npu_output output, int y);
int npu_add(int length, int a, int a_zero, npu_scale a_scale, int b, int b_zero, npu_scale b_scale,
            npu_scale scale, npu_output output, int y);
/* Of 16x16 matrices, with int32 sums. */
int npu_matmul(int a, int b, int accumulates, int c);
int npu_wait(void);

/* The model's clock, in cycles: all of them, and those for which each unit was busy. */
typedef struct {
  int64_t cycles, dma_cycles, compute_cycles, dma_bytes;
} npu_counters;
extern npu_counters npu_totals;

#endif
