/* What harness.c shares with models.c, which bench/board.py writes for each image. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdint.h>

/* Gives out the rows of an image that is in memory. */
struct camera {
  const char* image;
  uint32_t row_bytes;
  int32_t next_row;
};

struct call {
  void *arena, *state;
  const void* const* inputs;
  void* const* outputs;
};

struct model {
  int (*run)(const struct call* call);
  void (*init_state)(void* state); /* Null if it has no state. */
};

extern const struct model models[];

int serve_row(void* camera, int32_t row, void* into);

#endif
