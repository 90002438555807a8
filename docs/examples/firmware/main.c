/* Runs an int8 model once, and prints its first output. */
#include <stddef.h>

#include "board.h"
#include "net.h"

/* All of the model's RAM. Between runs, other code or another model may use it. */
static _Alignas(NET_ARENA_ALIGN) int8_t arena[NET_ARENA_BYTES];

/* Stands in for a microphone or a camera. */
static void read_sensor(int8_t* samples, int count) {
  for (int i = 0; i < count; ++i) samples[i] = (int8_t)(i % 256 - 128);
}

static void print_number(int number) {
  char text[16] = "";
  char* start = text + sizeof text - 1;
  unsigned rest = number < 0 ? -(unsigned)number : (unsigned)number;
  do {
    *--start = (char)('0' + rest % 10);
  } while (rest /= 10);
  if (number < 0) *--start = '-';
  *--start = ' ';
  board_print(start);
}

int main(void) {
  read_sensor(arena + NET_INPUT0_OFFSET, NET_INPUT0_BYTES);
  if (net_run(arena, NULL, NULL) != 0) return 1;

  const NET_OUTPUT0_TYPE* scores = arena + NET_OUTPUT0_OFFSET;
  board_print("output:");
  for (int i = 0; i < NET_OUTPUT0_BYTES; ++i) print_number(scores[i]);
  board_print("\n");
  return 0;
}
