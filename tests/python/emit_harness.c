/* Runs the model "net" with a dirty arena, and with every buffer of exactly its stated size and no
   more than its stated alignment. Each input, then each output, has four arguments: its size, its
   alignment, what holds it, and its offset there. It reads the inputs, and writes the status, the
   number of parallel launches, the inputs and the outputs. If the model has sizes, the variable
   SIZES holds a number for each slot, and the slots are written last. */
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"
#ifdef NET_WEIGHTS_BYTES
#include "net_weights.h"
#endif

/* Any other holder is the number of an input. */
enum { ITSELF = -1, ARENA = -2, PORTS = NET_INPUT_COUNT + NET_OUTPUT_COUNT };

/* Static, so that nothing has leaked at exit. */
static char *arena, *ports[PORTS];
static void* pointers[PORTS];
static size_t sizes[PORTS];
#ifdef NET_SIZE_SLOTS
static int64_t slots[NET_SIZE_SLOTS];
enum { HAS_SIZES = 1 };
#else
enum { HAS_SIZES = 0 };
#endif

/* SKEW is 0 under ASan, which can fence only the start of an allocation. */
static char* dirty(size_t bytes, size_t alignment) {
  const size_t skew = SKEW * alignment;
  void* memory = NULL;
  if (bytes == 0 && !HAS_SIZES) return NULL;
  if (posix_memalign(&memory, 128, skew + bytes) != 0) exit(2);
  return memset((char*)memory + skew, 0xff, bytes);
}

static void put(const void* data, size_t bytes) {
  if (bytes > 0 && fwrite(data, 1, bytes, stdout) != bytes) exit(3);
}

#ifdef NET_THREADS
/* An order that no serial loop has: backwards, one task at a time, on each worker in turn. */
static int backwards(void* pool, net_tasks* tasks, void* closure, int64_t count) {
  int failed = 0;
  ++*(int*)pool;
  for (; count > 0; --count) failed |= tasks(closure, count - 1, count, count % NET_THREADS);
  return failed;
}
#endif

int main(int count, char** arguments) {
  const void* const* inputs = (const void* const*)pointers;
  int i, status, launches = 0;
  if (count != 1 + 4 * PORTS) return 1;
  arena = dirty(NET_ARENA_BYTES, NET_ARENA_ALIGN);
  for (i = 0; i < PORTS; ++i) {
    char** facts = arguments + 1 + 4 * i;
    const int holder = atoi(facts[2]);
    sizes[i] = atol(facts[0]);
    if (sizes[i] == 0 && !HAS_SIZES) continue;
    ports[i] = holder == ITSELF ? dirty(sizes[i], atol(facts[1]))
                                : (holder == ARENA ? arena : ports[holder]) + atol(facts[3]);
    if (holder != ARENA) pointers[i] = ports[i];
    if (i < NET_INPUT_COUNT && fread(ports[i], 1, sizes[i], stdin) != sizes[i]) return 4;
  }
#if defined(NET_THREADS) || defined(NET_WEIGHTS_BYTES) || defined(NET_SIZE_SLOTS)
  {
    net_context context;
    context.arena = arena;
#ifdef NET_THREADS
    context.parallel_for = getenv("NO_POOL") ? NULL : backwards;
    context.pool = &launches;
#endif
#ifdef NET_WEIGHTS_BYTES
    net_weights weights;
    net_error error;
    if (net_map_weights(getenv("WEIGHTS"), &weights, &error))
      return fputs(error.message, stderr), 5;
    context.weights = weights.data;
#endif
#ifdef NET_SIZE_SLOTS
    char* text = getenv("SIZES");
    for (i = 0; i < NET_SIZE_SLOTS; ++i) slots[i] = strtoll(text, &text, 10);
    context.sizes = slots;
#endif
    status = net_run_with(&context, inputs, pointers + NET_INPUT_COUNT);
  }
#else
  status = net_run(arena, inputs, pointers + NET_INPUT_COUNT);
#endif
  put(&status, sizeof status);
  put(&launches, sizeof launches);
  for (i = 0; i < PORTS; ++i) put(ports[i], sizes[i]);
#ifdef NET_SIZE_SLOTS
  put(slots, sizeof slots);
#endif
  return 0;
}
