#pragma once

#include <cstddef>
#include <memory>

namespace plait::runtime {

/// Uninitialized memory that starts on a cache line. A large block asks for huge pages, which miss
/// the TLB less and, being contiguous, spread evenly over the sets of the larger caches.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

}  // namespace plait::runtime
