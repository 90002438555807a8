/* runner FOLDER FRAMES OUTPUTS [DEVICE TIMEOUT_MS]: runs the stub `net` on frames from standard
   input. A frame that fails has no outputs. */
#include <stdio.h>
#include <stdlib.h>

#include "net_vulkan.h"

int main(int argc, char** argv) {
  if (argc != 4 && argc != 6) return 2;
  net_options options = {0};
  if (argc == 6) options = (net_options){.device = argv[4], .timeout_ms = (unsigned)atoi(argv[5])};
  net_handle* handle;
  net_error error;
  if (net_create(argv[1], argc == 6 ? &options : NULL, &handle, &error)) {
    return fprintf(stderr, "%s\n", error.message), 1;
  }
  FILE* outputs = fopen(argv[3], "wb");
  int failed = 0;
  for (int frame = atoi(argv[2]); frame > 0; --frame) {
    for (int i = 0; i < NET_INPUT_COUNT; ++i) {
      const net_buffer input = net_input(handle, i);
      if (fread(input.data, input.bytes, 1, stdin) != 1) return 2;
    }
    if (net_run(handle, &error)) {
      fprintf(stderr, "%s\n", error.message);
      failed = 1;
      continue;
    }
    for (int i = 0; i < NET_OUTPUT_COUNT; ++i) {
      const net_buffer output = net_output(handle, i);
      if (fwrite(output.data, output.bytes, 1, outputs) != 1) return 2;
    }
  }
  net_destroy(handle);
  return fclose(outputs) ? 2 : failed;
}
