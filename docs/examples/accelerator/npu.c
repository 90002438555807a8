/* A strict model of the NPU. The scratchpad starts as junk, and a transfer happens only when it is
   waited for. Touching a byte that is out of bounds, or that the other unit may be using, is a
   fault. */
#include "npu.h"

#include <stddef.h>
#include <stdio.h>

enum { LOADING = 1, STORING = 2, READING = 4, WRITING = 8 };
enum { MOST_TRANSFERS = 4096, MATRIX = 16 };
enum { CYCLES_TO_START = 16, BYTES_A_CYCLE = 4, PRODUCTS_A_CYCLE = 64, ELEMENTS_A_CYCLE = 8 };

typedef struct {
  int is_load, offset, stride, host_stride, rows, row_bytes;
  uint8_t* host;
} transfer;

npu_counters npu_totals;
/* Each byte is held XOR its junk, so that the static zeros read as junk. */
static uint8_t memory[NPU_BYTES], users[NPU_BYTES];
static transfer queue[MOST_TRANSFERS];
static int queued, is_computing, has_faulted;
static int64_t dma_free_at, compute_free_at;

static uint8_t junk(int offset) { return (uint8_t)(((uint32_t)offset * 2654435761U) >> 24); }

static int fault(const char* what, int offset) {
  if (!has_faulted) (void)fprintf(stderr, "npu: %s, at byte %d\n", what, offset);
  has_faulted = 1;
  return 1;
}

static int take_fault(void) {
  const int had_faulted = has_faulted;
  has_faulted = 0;
  return had_faulted;
}

/* Returns 0 if `user` may have the byte. */
static int claim(int offset, int user, int rivals) {
  if (offset < 0 || offset >= NPU_BYTES) return fault("out of bounds", offset);
  if (users[offset] & rivals) return fault("still in use", offset);
  users[offset] |= (uint8_t)user;
  return 0;
}

static void release(int finished) {
  for (int i = 0; i < NPU_BYTES; ++i) users[i] &= (uint8_t)~finished;
}

static void occupy(int64_t* free_at, int64_t* total, int64_t cycles) {
  if (*free_at < npu_totals.cycles) *free_at = npu_totals.cycles;
  *free_at += CYCLES_TO_START + cycles;
  *total += CYCLES_TO_START + cycles;
}

static int enqueue(transfer next) {
  if (queued == MOST_TRANSFERS) fault("too many transfers", next.offset);
  const int rivals = next.is_load ? LOADING | STORING | READING | WRITING : LOADING | WRITING;
  for (int row = 0; row < next.rows; ++row) {
    for (int i = 0; i < next.row_bytes; ++i)
      claim(next.offset + (row * next.stride) + i, next.is_load ? LOADING : STORING, rivals);
  }
  if (take_fault()) return 1;
  queue[queued++] = next;
  npu_totals.dma_bytes += (int64_t)next.rows * next.row_bytes;
  occupy(&dma_free_at, &npu_totals.dma_cycles,
         (int64_t)next.rows * (1 + (next.row_bytes / BYTES_A_CYCLE)));
  return 0;
}

int npu_load(int offset, int stride, const void* host, int host_stride, int rows, int row_bytes) {
  return enqueue((transfer){1, offset, stride, host_stride, rows, row_bytes, (uint8_t*)host});
}

int npu_store(void* host, int host_stride, int offset, int stride, int rows, int row_bytes) {
  return enqueue((transfer){0, offset, stride, host_stride, rows, row_bytes, host});
}

int npu_wait_dma(void) {
  /* The latest first, since no order is promised. */
  while (queued > 0) {
    const transfer* done = &queue[--queued];
    for (int row = 0; row < done->rows; ++row) {
      uint8_t* host = done->host + ((ptrdiff_t)row * done->host_stride);
      for (int i = 0, at = done->offset + (row * done->stride); i < done->row_bytes; ++i, ++at) {
        if (done->is_load) memory[at] = host[i] ^ junk(at);
        if (!done->is_load) host[i] = memory[at] ^ junk(at);
      }
    }
  }
  release(LOADING | STORING);
  if (npu_totals.cycles < dma_free_at) npu_totals.cycles = dma_free_at;
  return 0;
}

int npu_wait(void) {
  is_computing = 0;
  release(READING | WRITING);
  if (npu_totals.cycles < compute_free_at) npu_totals.cycles = compute_free_at;
  return 0;
}

static int started(int64_t cycles) {
  if (is_computing) fault("the compute unit is busy", 0);
  is_computing = 1;
  occupy(&compute_free_at, &npu_totals.compute_cycles, cycles);
  return take_fault();
}

static uint8_t read_byte(int offset) {
  return claim(offset, READING, LOADING | WRITING) ? 0 : memory[offset] ^ junk(offset);
}

static int32_t read_int8(int offset) { return (read_byte(offset) ^ 128) - 128; }

static int32_t read_int32(int offset) {
  if (offset % 4 != 0) fault("not aligned", offset);
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= (uint32_t)read_byte(offset + i) << (8 * i);
  return (int32_t)word;
}

static void write_bytes(int offset, int32_t value, int count, int rivals) {
  for (int i = 0; i < count; ++i) {
    if (claim(offset + i, WRITING, LOADING | STORING | rivals) == 0)
      memory[offset + i] = (uint8_t)((uint32_t)value >> (8 * i)) ^ junk(offset + i);
  }
}

static void write_output(int offset, int32_t value, npu_output output) {
  value += output.zero;
  if (value < output.low) value = output.low;
  write_bytes(offset, value > output.high ? output.high : value, 1, READING);
}

/* A product that rounds halves up, then a shift that rounds them away from zero. */
static int32_t scaled(int32_t value, npu_scale scale) {
  if (scale.shift < -31 || scale.shift > 31) return fault("a bad shift", 0);
  const int left = scale.shift > 0 ? scale.shift : 0;
  const int right = left - scale.shift;
  const int64_t product = (int64_t)(int32_t)((uint32_t)value << left) * scale.multiplier;
  const int64_t high = (product + (1 << 30)) >> 31;
  const int64_t half = ((int64_t)1 << right) >> 1;
  return (int32_t)(high < 0 ? -((half - high) >> right) : (high + half) >> right);
}

static int blocks(int count) { return (count + NPU_BLOCK - 1) / NPU_BLOCK; }

static int pixel(int height, int width, int i, int j, int c) {
  return ((((c / NPU_BLOCK * height) + i) * width + j) * NPU_BLOCK) + (c % NPU_BLOCK);
}

/* Where a tap of an output's window is in the input, or -1 in the padding. */
static int tap_of(const npu_window* window, int position, int tap, int c) {
  const npu_axis* rows = &window->rows;
  const npu_axis* columns = &window->columns;
  const int i =
      (position / columns->output * rows->stride) + (tap / columns->kernel) - rows->padding_before;
  const int j = (position % columns->output * columns->stride) + (tap % columns->kernel) -
                columns->padding_before;
  if (i < 0 || i >= rows->input || j < 0 || j >= columns->input) return -1;
  return pixel(rows->input, columns->input, i, j, c);
}

int npu_conv(npu_window window, int filters, int x, int x_zero, int w, int bias, int multipliers,
             int shifts, npu_output output, int y) {
  const int positions = window.rows.output * window.columns.output;
  const int taps = window.rows.kernel * window.columns.kernel;
  for (int f = 0; f < filters; ++f) {
    const npu_scale scale = {read_int32(multipliers + (4 * f)), read_int32(shifts + (4 * f))};
    for (int position = 0; position < positions; ++position) {
      int32_t sum = read_int32(bias + (4 * f));
      for (int c = 0; c < window.channels; ++c) {
        const int block = (f / NPU_BLOCK * blocks(window.channels)) + (c / NPU_BLOCK);
        for (int tap = 0; tap < taps; ++tap) {
          const int at = tap_of(&window, position, tap, c);
          const int weight = ((((block * taps) + tap) * NPU_BLOCK + (f % NPU_BLOCK)) * NPU_BLOCK) +
                             (c % NPU_BLOCK);
          if (at >= 0) sum += (read_int8(x + at) - x_zero) * read_int8(w + weight);
        }
      }
      write_output(y + pixel(1, positions, 0, position, f), scaled(sum, scale), output);
    }
  }
  const int64_t pairs = (int64_t)blocks(filters) * blocks(window.channels) * NPU_BLOCK * NPU_BLOCK;
  return started(pairs * positions * taps / PRODUCTS_A_CYCLE);
}

int npu_pool(npu_window window, npu_pooling kind, int x, int32_t addend, npu_scale scale,
             npu_output output, int y) {
  const int positions = window.rows.output * window.columns.output;
  const int taps = window.rows.kernel * window.columns.kernel;
  for (int c = 0; c < window.channels; ++c) {
    for (int position = 0; position < positions; ++position) {
      int32_t most = INT8_MIN;
      int32_t sum = 0;
      for (int tap = 0; tap < taps; ++tap) {
        const int at = tap_of(&window, position, tap, c);
        const int32_t value = at < 0 ? 0 : read_int8(x + at);
        if (at >= 0 && value > most) most = value;
        sum += value;
      }
      int32_t value = most;
      if (kind == NPU_AVERAGE) value = (sum + (sum < 0 ? -(taps / 2) : taps / 2)) / taps;
      if (kind == NPU_SCALED_SUM) value = scaled(sum + addend, scale);
      write_output(y + pixel(1, positions, 0, position, c), value, output);
    }
  }
  return started((int64_t)window.channels * positions * taps / ELEMENTS_A_CYCLE);
}

int npu_add(int length, int a, int a_zero, npu_scale a_scale, int b, int b_zero, npu_scale b_scale,
            npu_scale scale, npu_output output, int y) {
  for (int i = 0; i < length; ++i) {
    const int32_t left = scaled((read_int8(a + i) - a_zero) * (1 << 20), a_scale);
    const int32_t right = scaled((read_int8(b + i) - b_zero) * (1 << 20), b_scale);
    write_output(y + i, scaled(left + right, scale), output);
  }
  return started(length / ELEMENTS_A_CYCLE);
}

int npu_matmul(int a, int b, int accumulates, int c) {
  for (int i = 0; i < MATRIX * MATRIX; ++i) {
    int32_t sum = accumulates ? read_int32(c + (4 * i)) : 0;
    for (int k = 0; k < MATRIX; ++k)
      sum += read_int8(a + (i / MATRIX * MATRIX) + k) * read_int8(b + (k * MATRIX) + (i % MATRIX));
    write_bytes(c + (4 * i), sum, 4, 0);
  }
  return started(MATRIX * MATRIX * MATRIX / PRODUCTS_A_CYCLE);
}
