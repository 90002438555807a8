/* Runs any model that was compiled with --io-in-arena on made-up inputs, and prints its outputs. */
#include <stddef.h>

#include "board.h"
#include "net.h"
#include "ports.h"
#include "print.h"

#ifdef NET_SIZE_SLOTS
#error "the model has a free dimension: fix it with --shape"
#endif

/* Between runs, other code or another model may use it. */
static _Alignas(NET_ARENA_ALIGN) int8_t arena[NET_ARENA_BYTES];

#define ELEMENTS(PORT) ((NET_##PORT##_TYPE*)(arena + NET_##PORT##_OFFSET))
#define COUNT(PORT) (int)(NET_##PORT##_BYTES / sizeof(NET_##PORT##_TYPE))

/* Stands in for a microphone or a camera: a sawtooth of bytes, or of floats from -1 to 1.
   Wide integers are often indices, so they are 0. */
static inline int sawtooth(int time) { return time % 256 - 128; }
#define SAMPLE(element, time)         \
  _Generic((element),                 \
      float: sawtooth(time) / 128.0f, \
      double: sawtooth(time) / 128.0, \
      int32_t: 0,                     \
      int64_t: 0,                     \
      default: sawtooth(time))

#define READ_INPUT(n) \
  for (int i = 0; i < COUNT(INPUT##n); ++i) ELEMENTS(INPUT##n)[i] = SAMPLE(*ELEMENTS(INPUT##n), i);

#define PRINT_OUTPUT(n)                        \
  board_print("output:");                      \
  for (int i = 0; i < COUNT(OUTPUT##n); ++i) { \
    board_print(" ");                          \
    PRINT_NUMBER(ELEMENTS(OUTPUT##n)[i]);      \
  }                                            \
  board_print("\n");

#ifdef NET_STATE_BYTES
/* What the model remembers, so that the same input may give another output in each run. */
static _Alignas(NET_STATE_ALIGN) int8_t state[NET_STATE_BYTES];
enum { kRuns = 3 };
#else
enum { kRuns = 1 };
#endif

#ifdef NET_INPUT0_ROWS
static int read_row(void* camera, int32_t row, void* into) {
  (void)camera;
  NET_INPUT0_TYPE* samples = into;
  const int count = NET_INPUT0_ROW_BYTES / sizeof *samples;
  for (int i = 0; i < count; ++i) samples[i] = SAMPLE(*samples, row * count + i);
  return 0;
}
#endif

#if defined(NET_STATE_BYTES) || defined(NET_INPUT0_ROWS)
static const net_context context = {
    .arena = arena,
#ifdef NET_STATE_BYTES
    .state = state,
#endif
#ifdef NET_INPUT0_ROWS
    .read_row = read_row,
#endif
};
#define MEMORY (&context)
#define RUN net_run_with
#else
#define MEMORY arena
#define RUN net_run
#endif

static void read_inputs(void) {
#ifdef NET_INPUT0_OFFSET
  READ_INPUT(0)
#endif
  AFTER_FIRST(NET_INPUT_COUNT, READ_INPUT)
}

static void print_outputs(void) {
  PRINT_OUTPUT(0)
  AFTER_FIRST(NET_OUTPUT_COUNT, PRINT_OUTPUT)
}

int main(void) {
#ifdef SELF_TEST
  const int verdict = net_self_test(MEMORY);
  board_print(verdict == 0 ? "self-test: passed\n" : "self-test: failed\n");
  if (verdict != 0) return 1;
#endif
#ifdef NET_STATE_BYTES
  net_init_state(state);
#endif
  for (int run = 0; run < kRuns; ++run) {
    read_inputs();
    if (RUN(MEMORY, NULL, NULL) != 0) {
      board_print("the run failed\n");
      return 1;
    }
    print_outputs();
  }
  return 0;
}
