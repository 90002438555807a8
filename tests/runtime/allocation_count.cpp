#include "allocation_count.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<int64_t> count = 0;

}  // namespace

int64_t allocation_count() { return count; }

#ifndef __has_feature
#define __has_feature(name) 0
#endif

// A sanitizer brings its own operator new, and reports each allocation to this hook.
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)

extern "C" void __sanitizer_malloc_hook(const volatile void*, size_t) { ++count; }

#else

void* operator new(size_t size, std::align_val_t alignment) {
  ++count;
  void* block = nullptr;
  if (posix_memalign(&block, static_cast<size_t>(alignment), size) != 0) throw std::bad_alloc();
  return block;
}
void* operator new(size_t size) { return operator new(size, std::align_val_t{16}); }
void* operator new(size_t size, const std::nothrow_t&) noexcept { return operator new(size); }

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t) noexcept { std::free(block); }
void operator delete(void* block, size_t, std::align_val_t) noexcept { std::free(block); }

#endif
