/* An accelerator with 4 KiB of memory, and a DMA engine that is as late as it may be: a transfer
   poisons its destination when it starts, and moves its bytes only in spad_wait. Any access that
   could race with a transfer on real hardware is a fault. */
#ifndef SPAD_H
#define SPAD_H

#include "models.h"

enum { SPAD_BYTES = 4096, SPAD_QUEUE = 4096, POISON = 0xff };

typedef struct {
  int is_load;
  int64_t offset, stride, host_stride, rows, row_bytes;
  uint8_t* host;
} transfer;

static float spad[SPAD_BYTES / sizeof(float)];
static uint8_t spad_defined[SPAD_BYTES], spad_loading[SPAD_BYTES], spad_storing[SPAD_BYTES];
static transfer spad_pending[SPAD_QUEUE];
static int spad_count;

static inline int spad_claim(int64_t offset, int64_t bytes, int reads, int writes) {
  REQUIRE(offset >= 0 && bytes >= 0 && offset + bytes <= SPAD_BYTES, "overrun");
  for (int64_t i = offset; i < offset + bytes; ++i) {
    REQUIRE(!spad_loading[i], "touched the bytes of a pending load");
    REQUIRE(!writes || !spad_storing[i], "overwrote the bytes of a pending store");
    REQUIRE(!reads || spad_defined[i], "read bytes that nothing wrote");
  }
  if (writes) memset(spad_defined + offset, 1, bytes);
  return 0;
}

static inline int spad_meets_on_host(const transfer* t, const uint8_t* run, int64_t bytes) {
  for (int64_t row = 0; row < t->rows; ++row) {
    if (!apart(t->host + row * t->host_stride, t->row_bytes, run, bytes)) return 1;
  }
  return 0;
}

static inline int spad_start(int is_load, int64_t offset, int64_t stride, const void* host,
                             int64_t host_stride, int64_t rows, int64_t row_bytes) {
  const transfer t = {is_load, offset, stride, host_stride, rows, row_bytes, (uint8_t*)host};
  note("%s bytes=%d", is_load ? "load" : "store", (int)(rows * row_bytes));
  REQUIRE(spad_count < SPAD_QUEUE, "too many pending transfers");
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t at = offset + row * stride;
    uint8_t* run = t.host + row * host_stride;
    if (spad_claim(at, row_bytes, !is_load, is_load)) return 1;
    for (const transfer* other = spad_pending; other < spad_pending + spad_count; ++other) {
      REQUIRE((is_load && other->is_load) || !spad_meets_on_host(other, run, row_bytes),
              "pending transfers overlap on the host");
    }
    memset((is_load ? spad_loading : spad_storing) + at, 1, row_bytes);
    memset(is_load ? (uint8_t*)spad + at : run, POISON, row_bytes);
  }
  spad_pending[spad_count++] = t;
  return 0;
}

static inline void spad_wait(void) {
  note("wait");
  while (spad_count > 0) {
    const transfer t = spad_pending[--spad_count];
    for (int64_t row = 0; row < t.rows; ++row) {
      uint8_t* here = (uint8_t*)spad + t.offset + row * t.stride;
      uint8_t* there = t.host + row * t.host_stride;
      memcpy(t.is_load ? here : there, t.is_load ? there : here, t.row_bytes);
    }
  }
  memset(spad_loading, 0, SPAD_BYTES);
  memset(spad_storing, 0, SPAD_BYTES);
}

static inline int spad_operand(int64_t offset, int64_t floats) {
  REQUIRE(offset % 4 == 0, "misaligned");
  return spad_claim(offset, 4 * floats, 1, 0);
}

static inline int spad_result(int64_t offset, int64_t floats, int accumulate) {
  note("compute loading=%d", memchr(spad_loading, 1, SPAD_BYTES) != NULL);
  REQUIRE(offset % 4 == 0, "misaligned");
  return spad_claim(offset, 4 * floats, accumulate, 1);
}

static inline int spad_matmul(int64_t a, int64_t b, int64_t c, int m, int n, int k,
                              int accumulate) {
  return spad_operand(a, m * k) || spad_operand(b, k * n) || spad_result(c, m * n, accumulate) ||
         matmul(spad + a / 4, k, spad + b / 4, n, spad + c / 4, n, m, n, k, accumulate);
}

static inline int spad_conv(int64_t x, int64_t w, int64_t bias, int64_t y, axis h, axis v,
                            int channels, int filters) {
  return spad_operand(x, h.input * v.input * channels) ||
         spad_operand(w, filters * h.kernel * v.kernel * channels) || spad_operand(bias, filters) ||
         spad_result(y, h.output * v.output * filters, 0) ||
         conv(spad + x / 4, spad + w / 4, spad + bias / 4, spad + y / 4, h, v, channels, filters,
              channels, filters, 0);
}

#endif
