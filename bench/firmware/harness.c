/* Runs each case in cases.bin and writes what came of it to results.bin: see bench/board.py.
   It has no variables of its own, so the image's are the models'. */
#include "harness.h"

#include "board.h"

enum { kOpen = 0x01, kWrite = 0x05, kRead = 0x06, kReadBinary = 1, kWriteBinary = 5 };
enum { kMaxPorts = 16, kMemoryAlign = 64, kStackPaint = 0x5AC3A53C };

extern uint32_t bss_end[], stack_bottom[];

/* The offsets of the inputs and then the outputs follow each, and then the memory's contents.
   If it continues the case before it, those end where the state begins. */
struct request {
  uint32_t model, memory_bytes, state_offset, continues, inputs, outputs;
};
struct result {
  uint32_t status, has_wrapped, ticks, stack_bytes;
};

#ifdef __riscv

#define READ_STACK_POINTER "mv %0, sp"

static uint64_t read_clock(void) {
  uintptr_t low, high = 0;
  __asm__ volatile(WITH_CSRS("csrr %0, minstret") : "=r"(low) : : "memory");
#if __riscv_xlen == 32
  __asm__ volatile(WITH_CSRS("csrr %0, minstreth") : "=r"(high));
#endif
  return (uint64_t)high << 32 | low;
}

static uint64_t start_clock(void) { return read_clock(); }

static struct result stop_clock(uint64_t start) {
  const uint64_t ticks = read_clock() - start;
  return (struct result){.ticks = ticks, .has_wrapped = ticks > UINT32_MAX};
}

#else

#define READ_STACK_POINTER "mov %0, sp"

enum { kEnable = 1 << 0, kProcessorClock = 1 << 2, kWrapped = 1 << 16, kMaxTicks = 0xFFFFFF };
struct system_timer {
  uint32_t control, reload, current;
};
#define SYSTICK ((volatile struct system_timer*)0xE000E010)

static uint64_t start_clock(void) {
  SYSTICK->reload = kMaxTicks;
  SYSTICK->current = 0;
  SYSTICK->control = kEnable | kProcessorClock;
  while (SYSTICK->current == 0) {
  }
  (void)SYSTICK->control; /* Reading it clears kWrapped. */
  return SYSTICK->current;
}

static struct result stop_clock(uint64_t start) {
  const uint32_t ticks = start - SYSTICK->current;
  return (struct result){.ticks = ticks, .has_wrapped = SYSTICK->control & kWrapped};
}

#endif

static intptr_t open_file(const char* name, uintptr_t length, uintptr_t mode) {
  const uintptr_t arguments[] = {(uintptr_t)name, mode, length};
  return semihost(kOpen, arguments);
}

static int transfer(uintptr_t operation, intptr_t file, const void* data, uintptr_t bytes) {
  const uintptr_t arguments[] = {(uintptr_t)file, (uintptr_t)data, bytes};
  return semihost(operation, arguments) == 0;
}

/* The copy counts as part of the run, so it takes words where it can: the library's takes bytes. */
int serve_row(void* camera, int32_t row, void* into) {
  typedef uint32_t __attribute__((may_alias)) word;
  struct camera* self = camera;
  if (row != self->next_row++) return 1;
  const uint32_t bytes = self->row_bytes;
  const char* from = self->image + row * bytes;
  if (((uintptr_t)from | (uintptr_t)into | bytes) % sizeof(word)) {
    __builtin_memcpy(into, from, bytes);
    return 0;
  }
  volatile word* to = into;
  for (const char* end = from + bytes; from != end; from += sizeof *to) *to++ = *(const word*)from;
  return 0;
}

static struct result measure(const struct model* model, const struct call* call) {
  uint32_t* top;
  __asm__ volatile(READ_STACK_POINTER : "=r"(top) : : "memory");
  volatile uint32_t* word = top;
  while (word > stack_bottom) *--word = kStackPaint;

  const uint64_t start = start_clock();
  const int status = model->run(call);
  struct result result = stop_clock(start);

  while (word < top && *word == kStackPaint) ++word;
  result.status = status;
  result.stack_bytes = (top - word) * sizeof *word;
  return result;
}

int main(void) {
  const intptr_t cases = open_file("cases.bin", sizeof "cases.bin" - 1, kReadBinary);
  const intptr_t results = open_file("results.bin", sizeof "results.bin" - 1, kWriteBinary);
  char* const memory = (char*)(((uintptr_t)bss_end + kMemoryAlign - 1) & -kMemoryAlign);
  struct request request;
  while (transfer(kRead, cases, &request, sizeof request)) {
    if (request.inputs + request.outputs > kMaxPorts ||
        request.memory_bytes > (uintptr_t)stack_bottom - (uintptr_t)memory) {
      board_print("the model has too many inputs and outputs, or needs too much RAM\n");
      return 1;
    }
    void* ports[kMaxPorts];
    for (uint32_t i = 0; i < request.inputs + request.outputs; ++i) {
      uint32_t offset = 0;
      transfer(kRead, cases, &offset, sizeof offset);
      ports[i] = memory + offset;
    }
    transfer(kRead, cases, memory, request.continues ? request.state_offset : request.memory_bytes);

    const struct model* model = &models[request.model];
    const struct call call = {memory, memory + request.state_offset, (const void* const*)ports,
                              ports + request.inputs};
    if (model->init_state && !request.continues) model->init_state(call.state);
    const struct result result = measure(model, &call);
    transfer(kWrite, results, &result, sizeof result);
    transfer(kWrite, results, memory, request.memory_bytes);
  }
  return 0;
}
