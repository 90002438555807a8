/* What the example needs of its board. On a real one, replace board.c and memory.ld. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

/* Asks the debugger, or QEMU, to carry out a semihosting operation. */
intptr_t semihost(uintptr_t operation, const void* argument);

void board_print(const char* text);

/* RISC-V assembly that uses control registers, which -march=rv32imc leaves out. */
#define WITH_CSRS(code) ".option push\n .option arch, +zicsr\n" code "\n .option pop"

#endif
