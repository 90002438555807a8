/* Lets a test choose the harness's options without building it again, and have it fork. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net_hailo.h"
#include "standin.h"

const net_options* harness_options(void) {
  static net_options options;
  const char* timeout = getenv("TIMEOUT_MS");
  options.timeout_ms = timeout ? (unsigned)atoi(timeout) : 0;
  options.no_copies = getenv("NO_COPIES") != NULL;
  options.device_id = getenv("DEVICE_ID");
  options.group_id = getenv("GROUP_ID");
  return timeout || options.no_copies || options.device_id || options.group_id ? &options : NULL;
}

/* With $SECOND_DEVICE_ID, a second handle asks for that device, in the same group. */
static int open_second(net_error* error) {
  const net_options options = {.group_id = getenv("GROUP_ID"),
                               .device_id = getenv("SECOND_DEVICE_ID")};
  net_handle* second;
  const int status = net_create(getenv("FOLDER"), &options, &second, error);
  net_destroy(second);
  return status;
}

/* With $FORKS, a child tries the handle before each run. */
int harness_start(net_handle* handle, net_error* error) {
  if (getenv("SECOND_DEVICE_ID") && open_second(error)) return 1;
  if (!getenv("FORKS")) return net_start(handle, error);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const int is_refused = net_run(handle, error) && strstr(error->message, "before a fork");
    net_destroy(handle);
    _exit(!is_refused);
  }
  int status = 1;
  waitpid(child, &status, 0);
  standin_require(status == 0, "a child is refused its parent's handle, and can destroy it");
  return net_start(handle, error);
}
