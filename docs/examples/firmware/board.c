/* Start-up code for a Cortex-M4 or Cortex-M55, with a console and an exit through semihosting. */
#include "board.h"

enum { kWriteText = 0x04, kExitWithStatus = 0x20, kApplicationExit = 0x20026 };

/* From memory.ld. */
extern uint32_t data_image[], data_begin[], data_end[], bss_end[], stack_top[];

int main(void);

int32_t semihost(uint32_t operation, const void* argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return (int32_t)r0;
}

void board_print(const char* text) { semihost(kWriteText, text); }

static void stop(int status) {
  const uint32_t reason[] = {kApplicationExit, (uint32_t)status};
  for (;;) semihost(kExitWithStatus, reason);
}

void on_reset(void) {
  /* Floating-point and Helium instructions fault until CPACR opens coprocessors 10 and 11. */
  *(volatile uint32_t*)0xE000ED88 |= 0xFu << 20;
  __asm__ volatile("dsb\n isb" ::: "memory");

  volatile uint32_t* word = data_begin;
  for (const uint32_t* source = data_image; word < data_end;) *word++ = *source++;
  while (word < bss_end) *word++ = 0;
  stop(main());
}

static void on_fault(void) {
  board_print("fault\n");
  stop(1);
}

/* Nothing enables another exception, so every fault arrives as a hard fault. */
__attribute__((section(".vectors"), used)) static const struct {
  uint32_t* stack;
  void (*reset)(void);
  void (*non_maskable)(void);
  void (*hard_fault)(void);
} vectors = {stack_top, on_reset, on_fault, on_fault};
