/* Runs the model "net" with a dirty arena, and with every buffer of exactly its stated size.
   The arguments are each input's size, then each output's size, the input that holds it (or -1) and
   its offset there. It reads the inputs, and writes the status, the inputs and the outputs. */
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

static void *dirty(size_t bytes, size_t alignment) {
  void *memory = NULL;
  if (bytes == 0) return NULL;
  if (posix_memalign(&memory, alignment, bytes) != 0) exit(2);
  return memset(memory, 0xff, bytes);
}

static void put(const void *data, size_t bytes) {
  if (bytes > 0 && fwrite(data, 1, bytes, stdout) != bytes) exit(3);
}

#ifdef NET_THREADS
/* An order that no serial loop has: backwards, one task at a time, on each worker in turn. */
static int backwards(void *pool, net_tasks *tasks, void *closure, int64_t count) {
  int failed = 0;
  ++*(int *)pool;
  for (; count > 0; --count) failed |= tasks(closure, count - 1, count, count % NET_THREADS);
  return failed;
}
#endif

/* Static, so that nothing has leaked at exit. */
static void *arena, *inputs[NET_INPUT_COUNT + 1], *outputs[NET_OUTPUT_COUNT + 1];

int main(int count, char **arguments) {
  char **input_sizes = arguments + 1, **output_facts = input_sizes + NET_INPUT_COUNT;
  int i, status;
  if (count != 1 + NET_INPUT_COUNT + 3 * NET_OUTPUT_COUNT) return 1;
  arena = dirty(NET_ARENA_BYTES, NET_ARENA_ALIGN);
  for (i = 0; i < NET_INPUT_COUNT; ++i) {
    const size_t bytes = atol(input_sizes[i]);
    inputs[i] = dirty(bytes, sizeof(void *));
    if (bytes > 0 && fread(inputs[i], 1, bytes, stdin) != bytes) return 4;
  }
  for (i = 0; i < NET_OUTPUT_COUNT; ++i) {
    char **facts = output_facts + 3 * i;
    const int host = atoi(facts[1]);
    outputs[i] =
        host < 0 ? dirty(atol(facts[0]), sizeof(void *)) : (char *)inputs[host] + atol(facts[2]);
  }
#ifdef NET_THREADS
  {
    int launches = 0;
    const net_context context = {arena, backwards, &launches};
    status = net_run_with(&context, (const void *const *)inputs, outputs);
    if (launches == 0) return 5;
  }
#else
  status = net_run(arena, (const void *const *)inputs, outputs);
#endif
  put(&status, sizeof status);
  for (i = 0; i < NET_INPUT_COUNT; ++i) put(inputs[i], atol(input_sizes[i]));
  for (i = 0; i < NET_OUTPUT_COUNT; ++i) put(outputs[i], atol(output_facts[3 * i]));
  return 0;
}
