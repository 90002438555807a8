/* The one function of libandroid.so that the stub uses. */
#define _GNU_SOURCE
#include <android/sharedmem.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../standin.h"

#define NAME "android-shared-memory"

int ASharedMemory_create(const char* name, size_t size) {
  if (standin_fails(__func__)) {
    errno = ENOMEM;
    return -1;
  }
  standin_require(name && size > 0, "shared memory has a name and a size");
  const int descriptor = memfd_create(NAME, MFD_CLOEXEC);
  standin_require(descriptor >= 0 && ftruncate(descriptor, (off_t)size) == 0, "memfd works here");
  return descriptor;
}

/* The stub gives shared memory back with close and munmap, which only the kernel sees. */
__attribute__((destructor)) static void require_all_given_back(void) {
  char path[64], line[1024];
  for (int descriptor = 0; descriptor < 256; ++descriptor) {
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const ssize_t length = readlink(path, line, sizeof line - 1);
    line[length > 0 ? length : 0] = '\0';
    standin_require(!strstr(line, "memfd:" NAME), "shared memory is closed");
  }
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) {
    standin_require(!strstr(line, "memfd:" NAME), "shared memory is unmapped");
  }
  fclose(maps);
}
