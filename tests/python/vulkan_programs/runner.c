/* runner FOLDER FRAMES OUTPUTS: runs the stub `net` on frames from standard input. */
#include <stdio.h>
#include <stdlib.h>

#include "net_vulkan.h"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  net_handle* handle;
  net_error error;
  if (net_create(argv[1], NULL, &handle, &error)) return fprintf(stderr, "%s\n", error.message), 1;
  FILE* outputs = fopen(argv[3], "wb");
  int failed = 0;
  for (int frame = atoi(argv[2]); frame > 0 && !failed; --frame) {
    for (int i = 0; i < NET_INPUT_COUNT; ++i) {
      const net_buffer input = net_input(handle, i);
      if (fread(input.data, input.bytes, 1, stdin) != 1) return 2;
    }
    failed = net_run(handle, &error);
    for (int i = 0; i < NET_OUTPUT_COUNT && !failed; ++i) {
      const net_buffer output = net_output(handle, i);
      if (fwrite(output.data, output.bytes, 1, outputs) != 1) return 2;
    }
  }
  if (failed) fprintf(stderr, "%s\n", error.message);
  net_destroy(handle);
  return fclose(outputs) ? 2 : failed;
}
