/* Lets a test choose the harness's options without building it again. */
#include <stdlib.h>

#include "net_hailo.h"

const net_options* harness_options(void) {
  static net_options options;
  const char* timeout = getenv("TIMEOUT_MS");
  options.timeout_ms = timeout ? (unsigned)atoi(timeout) : 0;
  options.no_copies = getenv("NO_COPIES") != NULL;
  return timeout || options.no_copies ? &options : NULL;
}
