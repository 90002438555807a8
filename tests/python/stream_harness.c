/* Runs the model "net", which has a context, on each input in stdin. Every buffer is exactly as
   long as the header says, for AddressSanitizer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

#ifdef NET_INPUT0_ROWS
static int32_t next_row;

static int read_row(void* camera, int32_t row, void* into) {
  if (row != next_row++ || row >= NET_INPUT0_ROWS) abort();
  if (getenv("FAILING_CAMERA") && row == NET_INPUT0_ROWS / 2) return 1;
  memcpy(into, (const char*)camera + ((size_t)row * NET_INPUT0_ROW_BYTES), NET_INPUT0_ROW_BYTES);
  return 0;
}
#endif

static void* dirty(size_t bytes) {
  void* memory = NULL;
  if (posix_memalign(&memory, 64, bytes) != 0) abort();
  return memset(memory, 0x7b, bytes);
}

int main(void) {
  void* const input = dirty(NET_INPUT0_BYTES);
  void* outputs[] = {dirty(NET_OUTPUT0_BYTES)};
  net_context context = {0};
  context.arena = dirty(NET_ARENA_BYTES);
#ifdef NET_OUTPUT0_OFFSET
  outputs[0] = (char*)context.arena + NET_OUTPUT0_OFFSET;
#endif
#ifdef NET_STATE_BYTES
  context.state = dirty(NET_STATE_BYTES);
  net_init_state(context.state);
#endif
  while (fread(input, NET_INPUT0_BYTES, 1, stdin) == 1) {
    memset(context.arena, 0x7b, NET_ARENA_BYTES);
#ifdef NET_INPUT0_OFFSET
    memcpy((char*)context.arena + NET_INPUT0_OFFSET, input, NET_INPUT0_BYTES);
#endif
#ifdef NET_INPUT0_ROWS
    context.read_row = read_row;
    context.camera = input;
    next_row = 0;
    if (net_run_with(&context, NULL, outputs) != 0) return 3;
    if (next_row != NET_INPUT0_ROWS) abort();
#else
    const void* const inputs[] = {input};
    if (net_run_with(&context, inputs, outputs) != 0) return 3;
#endif
    fwrite(outputs[0], NET_OUTPUT0_BYTES, 1, stdout);
  }
  return 0;
}
