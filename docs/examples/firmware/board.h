/* What the example needs of its board. On a real one, replace board.c and memory.ld. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

/* Asks the debugger, or QEMU, to carry out one of Arm's semihosting operations. */
int32_t semihost(uint32_t operation, const void* argument);

void board_print(const char* text);

#endif
