/* Start-up code for a Cortex-M or a RISC-V core, with a console and an exit through semihosting. */
#include "board.h"

enum { kWriteText = 0x04, kExitWithStatus = 0x20, kApplicationExit = 0x20026 };

/* From memory.ld. */
extern uint32_t data_image[], data_begin[], data_end[], bss_end[], stack_top[];

int main(void);

void board_print(const char* text) { semihost(kWriteText, text); }

static void stop(int status) {
  const uintptr_t reason[] = {kApplicationExit, (uintptr_t)status};
  for (;;) semihost(kExitWithStatus, reason);
}

static void run_program(void) {
  volatile uint32_t* word = data_begin;
  for (const uint32_t* source = data_image; word < data_end;) *word++ = *source++;
  while (word < bss_end) *word++ = 0;
  stop(main());
}

/* RISC-V's mtvec holds only multiples of 4. */
__attribute__((aligned(4))) static void on_fault(void) {
  board_print("fault\n");
  stop(1);
}

#ifdef __riscv

intptr_t semihost(uintptr_t operation, const void* argument) {
  register uintptr_t a0 __asm__("a0") = operation;
  register const void* a1 __asm__("a1") = argument;
  /* The debugger looks for these three instructions, uncompressed and in one page. */
  __asm__ volatile(
      ".balign 16\n .option push\n .option norvc\n"
      "slli zero, zero, 31\n ebreak\n srai zero, zero, 7\n .option pop"
      : "+r"(a0)
      : "r"(a1)
      : "memory");
  return (intptr_t)a0;
}

void on_reset(void) {
  /* Floating-point and vector instructions fault until mstatus turns their units on. */
  enum { kFloatsOn = 1 << 13, kVectorsOn = 1 << 9 };
  __asm__ volatile(WITH_CSRS("csrw mtvec, %0\n csrs mstatus, %1")
                   :
                   : "r"(on_fault), "r"(kFloatsOn | kVectorsOn)
                   : "memory");
  run_program();
}

/* The core starts here, with no stack. */
__attribute__((section(".boot"), naked, used)) static void boot(void) {
  __asm__("lla sp, stack_top\n tail on_reset");
}

#else

intptr_t semihost(uintptr_t operation, const void* argument) {
  register uintptr_t r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return (intptr_t)r0;
}

void on_reset(void) {
#ifdef __ARM_FP
  /* Floating-point and Helium instructions fault until CPACR opens coprocessors 10 and 11. */
  *(volatile uint32_t*)0xE000ED88 |= 0xFu << 20;
#endif
#ifdef __ARM_ARCH_6M__
  /* An M0+ faults on an unaligned access. The M3 that stands in for it needs CCR.UNALIGN_TRP. */
  *(volatile uint32_t*)0xE000ED14 |= 1u << 3;
#endif
  __asm__ volatile("dsb\n isb" ::: "memory");
  run_program();
}

/* Nothing enables another exception, so every fault arrives as a hard fault. */
__attribute__((section(".boot"), used)) static const struct {
  uint32_t* stack;
  void (*reset)(void);
  void (*non_maskable)(void);
  void (*hard_fault)(void);
} vectors = {stack_top, on_reset, on_fault, on_fault};

#endif
