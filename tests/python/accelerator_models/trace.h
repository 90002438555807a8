/* How the models tell a test what was asked of them. */
#ifndef TRACE_H
#define TRACE_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Adds a line, "event name=number...", to the file that MODEL_TRACE names. */
static inline void note(const char* format, ...) {
  const char* path = getenv("MODEL_TRACE");
  FILE* file = path ? fopen(path, "a") : NULL;
  va_list arguments;
  if (!file) return;
  va_start(arguments, format);
  vfprintf(file, format, arguments);
  va_end(arguments);
  fputc('\n', file);
  fclose(file);
}

#define REQUIRE(condition, fault)              \
  do {                                         \
    if (!(condition)) {                        \
      fprintf(stderr, "fault: %s\n", (fault)); \
      return 1;                                \
    }                                          \
  } while (0)

#endif
