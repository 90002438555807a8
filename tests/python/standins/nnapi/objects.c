/* Handles, and memory from a descriptor. */
#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

void* new_object(size_t bytes) {
  standin_acquired();
  standin_enter();
  void* object = calloc(1, bytes);
  standin_leave();
  return object;
}

void free_object(void* object) {
  standin_released();
  free(object);
}

int64_t ANeuralNetworks_getRuntimeFeatureLevel(void) {
  const char* level = getenv("NNAPI_STANDIN_LEVEL");
  return level ? atoll(level) : NN(FEATURE_LEVEL_6);
}

int ANeuralNetworksMemory_createFromFd(size_t size, int protect, int fd, size_t offset,
                                       ANeuralNetworksMemory** memory) {
  *memory = NULL;
  MAY_FAIL();
  struct stat status;
  standin_require(fstat(fd, &status) == 0, "a memory's descriptor is open");
  standin_require(size > 0 && offset + size <= (size_t)status.st_size,
                  "a memory lies within its file");
  standin_require(offset % (size_t)sysconf(_SC_PAGESIZE) == 0, "a memory starts on a page");
  /* A mapping of its own, as a driver in another process has. */
  void* data = mmap(NULL, size, protect, MAP_SHARED, fd, (off_t)offset);
  standin_require(data != MAP_FAILED && (protect & PROT_READ), "a memory can be mapped as asked");
  *memory = new_object(sizeof **memory);
  **memory = (ANeuralNetworksMemory){data, size, protect & PROT_WRITE, status.st_ino, offset, 0};
  return NN(NO_ERROR);
}

void ANeuralNetworksMemory_free(ANeuralNetworksMemory* memory) {
  if (!memory) return;
  standin_require(memory->users == 0, "a memory outlives its models and executions");
  munmap(memory->data, memory->bytes);
  free_object(memory);
}

Region region_of(const ANeuralNetworksMemory* memory, size_t offset, size_t bytes,
                 const Operand* operand) {
  standin_require(memory && offset <= memory->bytes && bytes <= memory->bytes - offset,
                  "a region lies within its memory");
  standin_require(offset % element_bytes(operand) == 0, "a region is aligned to its elements");
  const Region region = {(ANeuralNetworksMemory*)memory, offset, bytes};
  ++region.memory->users;
  return region;
}

bool overlap(Region a, Region b) {
  if (!a.memory || !b.memory || a.memory->inode != b.memory->inode) return false;
  const uint64_t first = a.memory->offset + a.offset, second = b.memory->offset + b.offset;
  return first < second + b.bytes && second < first + a.bytes;
}
