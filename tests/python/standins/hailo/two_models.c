/* A user's program with the stubs "net" and "other", on a machine with one device. */
#include <stdio.h>
#include <stdlib.h>

#include "net_hailo.h"
#include "other_hailo.h"
#include "standin.h"

static int is_failing;

int standin_fails(const char* call) { return (void)call, is_failing; }
void standin_require(int holds, const char* rule) {
  if (!holds) exit(puts(rule) + 1);
}
void standin_copied(size_t bytes) { (void)bytes; }
void standin_acquired(void) {}
void standin_released(void) {}
void standin_enter(void) {}
void standin_leave(void) {}

int main(int count, char** folders) {
  const net_options net_shared = {.group_id = "cameras"};
  const other_options other_shared = {.group_id = "cameras"};
  net_handle* net = NULL;
  other_handle* other;
  net_error error;
  other_error refusal;
  standin_require(count == 3 && !net_create(folders[1], &net_shared, &net, &error), "one opens");
  standin_require(other_create(folders[2], NULL, &other, &refusal), "the device is taken");
  puts(refusal.message);
  standin_require(!other_create(folders[2], &other_shared, &other, &refusal), "it can be shared");

  standin_require(!net_start(net, &error) && !other_start(other, &refusal), "both start");
  standin_require(!other_wait(other, &refusal) && !net_wait(net, &error), "both finish");
  printf("%.9g\n", *(const float*)net_output(net, 0).data);

  is_failing = 1;
  standin_require(net_run(net, &error), "a run fails");
  is_failing = 0;
  standin_require(net_run(net, &error), "the next run is refused");
  puts(error.message);
  net_destroy(net);
  standin_require(!other_run(other, &refusal), "the other model goes on");
  printf("%.9g\n", *(const float*)other_output(other, 0).data);
  other_destroy(other);
  return 0;
}
