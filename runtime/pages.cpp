#include "plait/runtime/pages.h"

#include <sys/mman.h>

#include <new>

namespace plait::runtime {

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t unit = bytes >= kHugePage / 4 ? kHugePage : kCacheLine;
  const size_t rounded = (bytes + unit - 1) / unit * unit;
  const std::align_val_t alignment{unit};
  void* block = ::operator new(rounded, alignment);
  if (unit == kHugePage) madvise(block, rounded, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block),
          [alignment](std::byte* start) { ::operator delete(start, alignment); }};
}

}  // namespace plait::runtime
