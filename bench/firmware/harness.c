/* Runs each case in cases.bin and writes what came of it to results.bin: see bench/board.py.
   It has no variables of its own, so the image's are the models'. */
#include "board.h"

enum { kOpen = 0x01, kWrite = 0x05, kRead = 0x06, kReadBinary = 1, kWriteBinary = 5 };
enum { kMaxPorts = 16, kMemoryAlign = 64, kStackPaint = 0x5AC3A53C };
enum { kEnable = 1 << 0, kProcessorClock = 1 << 2, kWrapped = 1 << 16, kMaxTicks = 0xFFFFFF };

struct system_timer {
  uint32_t control, reload, current;
};
#define SYSTICK ((volatile struct system_timer*)0xE000E010)

typedef int model_run(void* arena, const void* const inputs[], void* const outputs[]);
extern model_run* const models[];
extern uint32_t bss_end[], stack_bottom[];

/* The offsets of the inputs and then the outputs follow each, and then the memory's contents. */
struct request {
  uint32_t model, memory_bytes, inputs, outputs;
};
struct result {
  uint32_t status, has_wrapped, ticks, stack_bytes;
};

static int32_t open_file(const char* name, uint32_t length, uint32_t mode) {
  const uint32_t arguments[] = {(uint32_t)name, mode, length};
  return semihost(kOpen, arguments);
}

static int transfer(uint32_t operation, int32_t file, const void* data, uint32_t bytes) {
  const uint32_t arguments[] = {(uint32_t)file, (uint32_t)data, bytes};
  return semihost(operation, arguments) == 0;
}

static struct result measure(model_run* run, void* arena, void** inputs, void** outputs) {
  uint32_t* top;
  __asm__ volatile("mov %0, sp" : "=r"(top) : : "memory");
  volatile uint32_t* word = top;
  while (word > stack_bottom) *--word = kStackPaint;

  SYSTICK->reload = kMaxTicks;
  SYSTICK->current = 0;
  SYSTICK->control = kEnable | kProcessorClock;
  while (SYSTICK->current == 0) {
  }
  (void)SYSTICK->control; /* Reading it clears kWrapped. */
  const uint32_t start = SYSTICK->current;
  const int status = run(arena, (const void* const*)inputs, outputs);
  const uint32_t ticks = start - SYSTICK->current;

  while (word < top && *word == kStackPaint) ++word;
  return (struct result){status, SYSTICK->control & kWrapped, ticks, (top - word) * sizeof *word};
}

int main(void) {
  const int32_t cases = open_file("cases.bin", sizeof "cases.bin" - 1, kReadBinary);
  const int32_t results = open_file("results.bin", sizeof "results.bin" - 1, kWriteBinary);
  const uint32_t memory = ((uint32_t)bss_end + kMemoryAlign - 1) & -kMemoryAlign;
  struct request request;
  while (transfer(kRead, cases, &request, sizeof request)) {
    if (request.inputs + request.outputs > kMaxPorts ||
        request.memory_bytes > (uint32_t)stack_bottom - memory) {
      board_print("the model has too many inputs and outputs, or needs too much RAM\n");
      return 1;
    }
    void* ports[kMaxPorts];
    for (uint32_t i = 0; i < request.inputs + request.outputs; ++i) {
      uint32_t offset = 0;
      transfer(kRead, cases, &offset, sizeof offset);
      ports[i] = (void*)(memory + offset);
    }
    transfer(kRead, cases, (void*)memory, request.memory_bytes);
    const struct result result =
        measure(models[request.model], (void*)memory, ports, ports + request.inputs);
    transfer(kWrite, results, &result, sizeof result);
    transfer(kWrite, results, (void*)memory, request.memory_bytes);
  }
  return 0;
}
