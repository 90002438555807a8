#include "plait/runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <new>

namespace plait::runtime {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t small_page() { return sysconf(_SC_PAGESIZE); }
size_t page_for(size_t bytes) { return bytes >= kHugePage / 4 ? kHugePage : small_page(); }
size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

void unmap(std::byte* begin, std::byte* end) {
  if (begin != end) munmap(begin, end - begin);
}

}  // namespace

Pages::Pages(size_t bytes) : size_(round_up(bytes, page_for(bytes))) {
  if (bytes == 0) return;
  // An arena has room for its free dimensions' bounds, of which a run may touch little.
  // mmap aligns only to a small page, so take more and trim both ends.
  const size_t page = page_for(bytes), padded = size() + page - small_page();
  void* mapped = mmap(nullptr, padded, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  auto* start = static_cast<std::byte*>(mapped);
  data_ = start + (-reinterpret_cast<uintptr_t>(start) % page);
  unmap(start, data_);
  unmap(data_ + size(), start + padded);
  if (page == kHugePage) madvise(data_, size(), MADV_HUGEPAGE);
}

void Pages::shrink(size_t bytes) {
  const size_t kept = round_up(bytes, page_for(bytes));
  if (kept < size()) unmap(data_ + kept, data_ + size_.exchange(kept));
}

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  const auto pages = std::make_shared<Pages>(bytes);
  return {pages, pages->data()};
}

}  // namespace plait::runtime
