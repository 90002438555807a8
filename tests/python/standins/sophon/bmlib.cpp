#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <thread>

#include "device.h"

struct standin_context {
  int device, dependents;
  std::map<std::thread::id, unsigned long> finished;  // Launches, for each thread that made any.
};

namespace sophon {
namespace {

constexpr uint64_t kPage = 4096, kLine = 64;
constexpr uint8_t kPoison = 0xff;  // Four of these are a NaN.

struct Range {
  uint64_t start, end;

  Range(uint64_t start, uint64_t end) : start(start), end(end) {}
  Range(bm_device_mem_t memory)
      : Range(memory.standin_address, memory.standin_address + memory.standin_bytes) {}
  uint64_t bytes() const { return end - start; }
  bool holds(Range other) const { return start <= other.start && other.end <= end; }
  bool meets(Range other) const { return start < other.end && other.start < end; }
  Range whole(uint64_t unit) const { return {start / unit * unit, (end + unit - 1) / unit * unit}; }
};

struct Block {
  Range range;
  std::vector<uint8_t> bytes;  // Whole pages.
};

struct Mapping {
  Range range;
  uint8_t* cache;
  std::vector<uint8_t> clean;  // The cache as it was last flushed or filled.
};

struct Launch {
  bm_handle_t handle;
  std::thread::id thread;
  std::vector<bm_device_mem_t> ranges;
  std::function<void()> work;
};

std::list<standin_context> contexts;
std::list<Block> blocks;
std::list<Mapping> mappings;
std::list<Launch> launches;
uint64_t heap_ends[] = {0x100000000, kHeap1};  // Addresses are never used twice.

void require_idle(Range range) {
  for (const Launch& launch : launches) {
    for (Range used : launch.ranges) {
      standin_require(!used.meets(range), "a launch's memory is left alone until it is waited for");
    }
  }
}

uint8_t* bytes_of(Range range, uint64_t unit = 1) {
  require_idle(range);
  const auto block = std::find_if(blocks.begin(), blocks.end(), [&](const Block& block) {
    return block.range.whole(unit).holds(range);
  });
  standin_require(block != blocks.end(), "a range lies within one allocation");
  return block->bytes.data() + (range.start - block->range.start);
}

// Calls `visit(cache, clean, part)` on each mapping's share of the cache lines of `range`.
template <typename Visit>
void for_cached(Range range, Visit visit) {
  range = range.whole(kLine);
  for (Mapping& mapping : mappings) {
    if (!mapping.range.meets(range)) continue;
    const Range part(std::max(range.start, mapping.range.start),
                     std::min(range.end, mapping.range.end));
    const uint64_t offset = part.start - mapping.range.start;
    visit(mapping.cache + offset, mapping.clean.data() + offset, part);
  }
}

bm_status_t reconcile(const char* call, bm_handle_t handle, Range range, bool is_flush) {
  Inside inside;
  require_handle(handle);
  if (!is_soc() || standin_fails(call)) return BM_ERR_FAILURE;
  bytes_of(range);
  for_cached(range, [&](uint8_t* cache, uint8_t* clean, Range part) {
    uint8_t* const device = bytes_of(part, kPage);
    std::memcpy(is_flush ? device : cache, is_flush ? cache : device, part.bytes());
    std::memcpy(clean, cache, part.bytes());
  });
  return BM_SUCCESS;
}

// A wait that fails loses its launches, as a timeout does.
bm_status_t wait(const char* call, bm_handle_t handle, bool is_for_all_threads) {
  Inside inside;
  require_handle(handle);
  static int stalls = std::atoi(setting("SOPHON_STALLS").c_str());
  if (stalls-- > 0) return BM_ERR_FAILURE;
  const bool fails = standin_fails(call);
  for (auto launch = launches.begin(); launch != launches.end();) {
    if (launch->handle != handle ||
        (!is_for_all_threads && launch->thread != std::this_thread::get_id())) {
      ++launch;
      continue;
    }
    const std::function<void()> work = std::move(launch->work);
    handle->finished[launch->thread] += fails ? 0 : 1;
    launch = launches.erase(launch);
    if (!fails) work();
  }
  return fails ? BM_ERR_FAILURE : BM_SUCCESS;
}

}  // namespace

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

bool is_soc() { return setting("SOPHON_MODE") == "soc"; }

bool is_bm1684() { return setting("SOPHON_CHIP") == "bm1684"; }

void require_handle(bm_handle_t handle) {
  const auto is_it = [&](const standin_context& context) { return &context == handle; };
  standin_require(std::any_of(contexts.begin(), contexts.end(), is_it), "a handle is open");
}

void hold(bm_handle_t handle) {
  require_handle(handle);
  ++handle->dependents;
  standin_acquired();
}

void let_go(bm_handle_t handle) {
  require_handle(handle);
  --handle->dependents;
  standin_released();
}

bm_device_mem_t allocate(bm_handle_t handle, int heaps, unsigned bytes) {
  standin_require(bytes > 0 && (heaps & 7) != 0, "an allocation has a size and a heap");
  uint64_t& end = heap_ends[heaps & 1 ? 0 : 1];
  const bm_device_mem_t memory = {end, bytes};
  const Range pages = Range(memory).whole(kPage);
  blocks.push_back({memory, std::vector<uint8_t>(pages.bytes(), kPoison)});
  end = pages.end + kPage;
  hold(handle);
  return memory;
}

uint8_t* device_bytes(bm_device_mem_t range) {
  for_cached(range, [](const uint8_t* cache, const uint8_t* clean, Range part) {
    standin_require(std::memcmp(cache, clean, part.bytes()) == 0,
                    "what the CPU wrote is flushed before the device uses that memory");
  });
  return bytes_of(range);
}

void enqueue(bm_handle_t handle, std::vector<bm_device_mem_t> ranges, std::function<void()> work) {
  for (const bm_device_mem_t range : ranges) device_bytes(range);
  launches.push_back({handle, std::this_thread::get_id(), std::move(ranges), std::move(work)});
}

float load(const uint8_t* bytes, Element type, size_t index) {
  if (type == Element::Float32) return reinterpret_cast<const float*>(bytes)[index];
  return type == Element::Int8 ? static_cast<int8_t>(bytes[index]) : bytes[index];
}

void store(uint8_t* bytes, Element type, size_t index, float value) {
  if (type == Element::Float32) {
    reinterpret_cast<float*>(bytes)[index] = value;
  } else {
    const float low = type == Element::Int8 ? -128 : 0;
    bytes[index] = static_cast<uint8_t>(std::lround(std::clamp(value, low, low + 255)));
  }
}

}  // namespace sophon

using namespace sophon;

bm_status_t bm_dev_request(bm_handle_t* handle, int device) {
  Inside inside;
  const bool exists = setting("SOPHON_MODE") != "absent" && (device == 0 || device == 1);
  if (!exists || standin_fails(__func__)) return BM_ERR_FAILURE;
  *handle = &contexts.emplace_back(standin_context{device, 0, {}});
  standin_acquired();
  return BM_SUCCESS;
}

void bm_dev_free(bm_handle_t handle) {
  require_handle(handle);
  standin_require(handle->dependents == 0, "a handle outlives what was made with it");
  contexts.remove_if([&](const standin_context& context) { return &context == handle; });
  standin_released();
}

int bm_get_devid(bm_handle_t handle) {
  require_handle(handle);
  return handle->device;
}

bm_status_t bm_get_misc_info(bm_handle_t handle, bm_misc_info* info) {
  require_handle(handle);
  if (standin_fails(__func__)) return BM_ERR_FAILURE;
  info->pcie_soc_mode = is_soc();
  return BM_SUCCESS;
}

bm_status_t bm_get_chipid(bm_handle_t handle, unsigned* chip) {
  require_handle(handle);
  if (standin_fails(__func__)) return BM_ERR_FAILURE;
  *chip = is_bm1684() ? 0x1684 : 0x1686;
  return BM_SUCCESS;
}

bm_status_t bm_get_profile(bm_handle_t handle, bm_profile_t* profile) {
  require_handle(handle);
  const auto found = handle->finished.find(std::this_thread::get_id());
  if (found == handle->finished.end() || standin_fails(__func__)) return BM_ERR_FAILURE;
  profile->completed_api_counter = found->second;
  return BM_SUCCESS;
}

bm_status_t bm_thread_sync(bm_handle_t handle) { return wait(__func__, handle, false); }
bm_status_t bm_handle_sync(bm_handle_t handle) { return wait(__func__, handle, true); }

bm_status_t bm_malloc_device_byte(bm_handle_t handle, bm_device_mem_t* memory, unsigned bytes) {
  if (standin_fails(__func__)) return BM_ERR_NOMEM;
  *memory = allocate(handle, 7, bytes);
  return BM_SUCCESS;
}

bm_status_t bm_malloc_device_byte_heap_mask(bm_handle_t handle, bm_device_mem_t* memory, int heaps,
                                            unsigned bytes) {
  if (standin_fails(__func__)) return BM_ERR_NOMEM;
  *memory = allocate(handle, heaps, bytes);
  return BM_SUCCESS;
}

void bm_free_device(bm_handle_t handle, bm_device_mem_t memory) {
  const Range range = memory;
  require_idle(range);
  for (const Mapping& mapping : mappings) {
    standin_require(!mapping.range.meets(range), "memory is unmapped before it is freed");
  }
  const auto block = std::find_if(blocks.begin(), blocks.end(), [&](const Block& block) {
    return block.range.holds(range) && range.holds(block.range);
  });
  standin_require(block != blocks.end(), "only a whole allocation is freed, once");
  blocks.erase(block);
  let_go(handle);
}

bm_device_mem_t bm_mem_from_device(unsigned long long address, unsigned bytes) {
  return {address, bytes};
}

unsigned long long bm_mem_get_device_addr(bm_device_mem_t memory) { return memory.standin_address; }

bm_status_t bm_memcpy_s2d(bm_handle_t handle, bm_device_mem_t to, void* from) {
  require_handle(handle);
  if (standin_fails(__func__)) return BM_ERR_FAILURE;
  std::memcpy(device_bytes(to), from, to.standin_bytes);
  standin_copied(to.standin_bytes);
  return BM_SUCCESS;
}

bm_status_t bm_memcpy_d2s(bm_handle_t handle, void* to, bm_device_mem_t from) {
  require_handle(handle);
  if (standin_fails(__func__)) return BM_ERR_FAILURE;
  std::memcpy(to, device_bytes(from), from.standin_bytes);
  standin_copied(from.standin_bytes);
  return BM_SUCCESS;
}

bm_status_t bm_mem_mmap_device_mem(bm_handle_t handle, bm_device_mem_t* memory,
                                   unsigned long long* host) {
  if (!is_soc() || standin_fails(__func__)) return BM_ERR_FAILURE;
  standin_require(memory->standin_address % kPage == 0, "a mapping starts at a page");
  bytes_of(*memory);
  const Range pages = Range(*memory).whole(kPage);
  uint8_t* const cache = static_cast<uint8_t*>(std::aligned_alloc(kPage, pages.bytes()));
  std::memset(cache, kPoison, pages.bytes());
  mappings.push_back({pages, cache, std::vector<uint8_t>(pages.bytes(), kPoison)});
  *host = reinterpret_cast<uintptr_t>(cache);
  hold(handle);
  return BM_SUCCESS;
}

bm_status_t bm_mem_unmap_device_mem(bm_handle_t handle, void* host, int bytes) {
  const auto mapping = std::find_if(mappings.begin(), mappings.end(), [&](const Mapping& mapping) {
    return mapping.cache == host && mapping.range.bytes() == Range(0, bytes).whole(kPage).end;
  });
  standin_require(mapping != mappings.end(), "only a whole mapping is unmapped, once");
  std::free(host);
  mappings.erase(mapping);
  let_go(handle);
  return BM_SUCCESS;
}

bm_status_t bm_mem_flush_device_mem(bm_handle_t handle, bm_device_mem_t* memory) {
  return reconcile(__func__, handle, *memory, true);
}

bm_status_t bm_mem_invalidate_device_mem(bm_handle_t handle, bm_device_mem_t* memory) {
  return reconcile(__func__, handle, *memory, false);
}
