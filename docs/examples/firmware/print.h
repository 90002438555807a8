/* Prints numbers without printf, which is large and whose small version has no floats. */
#ifndef PRINT_H
#define PRINT_H

#include <float.h>
#include <stdint.h>

#include "board.h"

static inline void print_unsigned(uint64_t number) {
  char text[21] = "";
  char* start = text + sizeof text - 1;
  do {
    *--start = (char)('0' + number % 10);
  } while (number /= 10);
  board_print(start);
}

static inline void print_signed(int64_t number) {
  if (number < 0) board_print("-");
  print_unsigned(number < 0 ? -(uint64_t)number : (uint64_t)number);
}

/* As 2.50000000e-1. Nine digits tell any two floats apart. */
static inline void print_float(double number) {
  if (number < 0) {
    board_print("-");
    number = -number;
  }
  if (!(number <= DBL_MAX)) {
    board_print(number > DBL_MAX ? "inf" : "nan");
    return;
  }
  int exponent = 0;
  for (; number >= 10; ++exponent) number /= 10;
  for (; number > 0 && number < 1; --exponent) number *= 10;
  number += 0.5e-8; /* The digits below are cut off, so this rounds them. */
  print_unsigned((unsigned)number);
  board_print(".");
  for (int place = 0; place < 8; ++place) {
    number = (number - (unsigned)number) * 10;
    print_unsigned((unsigned)number);
  }
  board_print("e");
  print_signed(exponent);
}

#define PRINT_NUMBER(x)         \
  _Generic((x),                 \
      float: print_float,       \
      double: print_float,      \
      uint64_t: print_unsigned, \
      default: print_signed)(x)

#endif
