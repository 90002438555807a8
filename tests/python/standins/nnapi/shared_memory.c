/* The one function of libandroid.so that the stub uses. */
#define _GNU_SOURCE
#include <android/sharedmem.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../standin.h"

int ASharedMemory_create(const char* name, size_t size) {
  if (standin_fails(__func__)) {
    errno = ENOMEM;
    return -1;
  }
  standin_require(size > 0, "shared memory is not empty");
  const int descriptor = memfd_create(name, MFD_CLOEXEC);
  standin_require(descriptor >= 0 && ftruncate(descriptor, (off_t)size) == 0, "memfd works here");
  return descriptor;
}
