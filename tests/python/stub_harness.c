/* Drives the stub "net" as a user would, and keeps the books for a stand-in.

     harness frames DIRECTORY COUNT own|mine|halves   reads inputs, and writes outputs
     harness failures DIRECTORY                       fails each vendor call in turn
     harness create DIRECTORY                         prints the error, if there is one
     harness misuse DIRECTORY                         prints the error for each mistake
     harness twice DIRECTORY                          prints how two runs end, and what is left */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net.h"
#include "standin.h"

/* A test may define these, to pass options or to start a run in its runtime's own way. */
__attribute__((weak)) const net_options* harness_options(void) { return NULL; }
__attribute__((weak)) int harness_start(net_handle* handle, net_error* error) {
  return net_start(handle, error);
}

int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                              void (*)(const volatile void*));

static long calls, failing_call, live, allocations;
static const char* failed;
static size_t copied;
static __thread int is_counting, depth;

int standin_fails(const char* call) {
  if (++calls != failing_call) return 0;
  failed = call;
  return 1;
}

void standin_require(int holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "broken rule: %s\n", rule);
  _Exit(3);
}

void standin_copied(size_t bytes) { copied += bytes; }
void standin_acquired(void) { ++live; }
void standin_released(void) { --live; }
void standin_enter(void) { ++depth; }
void standin_leave(void) { --depth; }

static void on_malloc(const volatile void* memory, size_t bytes) {
  (void)memory, (void)bytes;
  if (is_counting && depth == 0) ++allocations;
}

static void on_free(const volatile void* memory) { (void)memory; }

static net_error error;

static void check(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", error.message);
  _Exit(1);
}

static FILE* open_in(const char* directory, const char* name, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", directory, name);
  FILE* file = fopen(path, mode);
  standin_require(file != NULL, "the harness finds its files");
  return file;
}

static void run_frames(const char* directory, int count, const char* mode) {
  net_handle* handle;
  check(net_create(directory, harness_options(), &handle, &error));
  net_buffer inputs[NET_INPUT_COUNT], outputs[NET_OUTPUT_COUNT];
  const int is_mine = strcmp(mode, "mine") == 0;
  for (int i = 0; i < NET_INPUT_COUNT + NET_OUTPUT_COUNT; ++i) {
    const int output = i - NET_INPUT_COUNT;
    net_buffer* buffer = output < 0 ? &inputs[i] : &outputs[output];
    *buffer = output < 0 ? net_input(handle, i) : net_output(handle, output);
    if (is_mine) buffer->data = malloc(buffer->bytes);
  }
  check(net_bind(handle, inputs, outputs, &error));

  FILE *from = open_in(directory, "inputs.bin", "rb"),
       *to = open_in(directory, "outputs.bin", "wb");
  copied = 0;
  for (int frame = 0; frame < count; ++frame) {
    for (int i = 0; i < NET_INPUT_COUNT; ++i) {
      standin_require(fread(inputs[i].data, 1, inputs[i].bytes, from) == inputs[i].bytes,
                      "there are inputs for each frame");
    }
    is_counting = 1;
    check(strcmp(mode, "halves") == 0 ? harness_start(handle, &error) || net_wait(handle, &error)
                                      : net_run(handle, &error));
    is_counting = 0;
    for (int i = 0; i < NET_OUTPUT_COUNT; ++i) fwrite(outputs[i].data, 1, outputs[i].bytes, to);
  }
  printf("%ld %zu\n", allocations, copied);
  fclose(from);
  fclose(to);
  net_destroy(handle);
  for (int i = 0; is_mine && i < NET_INPUT_COUNT; ++i) free(inputs[i].data);
  for (int i = 0; is_mine && i < NET_OUTPUT_COUNT; ++i) free(outputs[i].data);
}

static void fail_each_call(const char* directory) {
  for (failing_call = 1;; ++failing_call) {
    net_handle* handle;
    calls = 0;
    failed = NULL;
    error.message[0] = '\0';
    int status = net_create(directory, harness_options(), &handle, &error);
    standin_require(status == 0 || handle == NULL, "a failed creation gives no handle");
    for (int run = 0; status == 0 && run < 2; ++run) {
      status = harness_start(handle, &error) || net_wait(handle, &error);
    }
    const char* before_destroying = failed;
    net_destroy(handle);
    standin_require(live == 0, "everything is released after a failure");
    if (!failed) {
      check(status);
      return;
    }
    printf("%s\t%s\t%s\n", failed, before_destroying ? "use" : "destroy", error.message);
  }
}

static void refused(int status) {
  standin_require(status != 0, "a mistake is refused");
  puts(error.message);
}

static void misuse(const char* directory) {
  net_handle* handle;
  check(net_create(directory, harness_options(), &handle, &error));
  net_buffer inputs[NET_INPUT_COUNT] = {{NULL, 0}}, outputs[NET_OUTPUT_COUNT] = {{NULL, 0}};
  char* memory = malloc(NET_INPUT0_BYTES + NET_OUTPUT0_BYTES + 1);
  inputs[0].data = outputs[0].data = memory;
  inputs[0].bytes = NET_INPUT0_BYTES + 1;
  refused(net_bind(handle, inputs, NULL, &error));
  inputs[0].bytes = NET_INPUT0_BYTES;
  outputs[0].bytes = NET_OUTPUT0_BYTES;
  refused(net_bind(handle, inputs, outputs, &error));
  standin_require(net_input(handle, 0).data != memory, "a refused binding changes nothing");
  standin_require(!net_input(handle, -1).data && !net_output(handle, NET_OUTPUT_COUNT).data,
                  "a port that does not exist has no buffer");
  refused(net_wait(handle, &error));
  check(net_start(handle, &error));
  refused(net_start(handle, &error));
  net_destroy(handle);
  free(memory);
}

static void run_twice(const char* directory) {
  net_handle* handle;
  check(net_create(directory, harness_options(), &handle, &error));
  for (int run = 0; run < 2; ++run) puts(net_run(handle, &error) ? error.message : "ran");
  net_destroy(handle);
  puts(live == 0 ? "released" : "kept");
  fflush(stdout);
  if (live == 0) return;
  /* A late device has time to touch what it still holds. Keeping that is no leak to report. */
  sleep(1);
  _Exit(0);
}

int main(int count, char** words) {
  __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
  standin_require(count >= 3, "there is a command and a directory");
  if (strcmp(words[1], "frames") == 0) run_frames(words[2], atoi(words[3]), words[4]);
  if (strcmp(words[1], "failures") == 0) fail_each_call(words[2]);
  if (strcmp(words[1], "misuse") == 0) misuse(words[2]);
  if (strcmp(words[1], "twice") == 0) run_twice(words[2]);
  if (strcmp(words[1], "create") == 0) {
    net_handle* handle;
    if (net_create(words[2], harness_options(), &handle, &error)) puts(error.message);
    net_destroy(handle);
  }
  standin_require(live == 0, "everything is released");
  return 0;
}
