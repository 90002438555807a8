#include "chip.h"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

namespace standin {
namespace {

const auto kPage = static_cast<size_t>(sysconf(_SC_PAGESIZE));

size_t in_whole_pages(size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

// The inodes of this process's shared mappings: all of them, or the one that holds `address`.
std::set<uint64_t> shared_mappings(const uint8_t* address = nullptr) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  std::set<uint64_t> inodes;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t start = 0, end = 0;
    uint64_t inode = 0;
    char dash = 0;
    std::string rights, offset, device;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> rights >> offset >> device >>
        std::dec >> inode;
    if (rights.back() == 's' && (!address || (start <= wanted && wanted < end)))
      inodes.insert(inode);
  }
  return inodes;
}

}  // namespace

void require(bool holds, const char* rule) { standin_require(holds, rule); }

bool has_quirk(const char* quirk) {
  const char* chosen = std::getenv("HAILO_STANDIN");
  return chosen && strcmp(chosen, quirk) == 0;
}

Session::Session(Chip& chip, std::shared_ptr<Network> network, std::vector<Form> forms,
                 size_t batch)
    : network(std::move(network)),
      forms(std::move(forms)),
      copied_bytes(this->forms.size()),
      chip_(chip),
      capacity_(std::max<size_t>(batch, 2)),
      queues_(this->forms.size()),
      has_waited_(this->forms.size()) {
  require(batch < 64, "a batch has at most 63 frames");
  const std::lock_guard lock(chip_.mutex_);
  chip_.sessions_.push_back(this);
}

Session::~Session() {
  if (late_.joinable()) {
    {
      const std::lock_guard lock(chip_.mutex_);
      require(!has_frame(), "a model outlives its callbacks");
    }
    late_.join();
  }
  shut_down();
  const std::lock_guard lock(chip_.mutex_);
  chip_.sessions_.erase(std::find(chip_.sessions_.begin(), chip_.sessions_.end(), this));
}

hailo_status Session::wait_for_room(size_t port, std::chrono::milliseconds timeout) {
  std::unique_lock lock(chip_.mutex_);
  has_waited_[port] =
      chip_.changed_.wait_for(lock, timeout, [&] { return queues_[port].size() < capacity_; });
  return has_waited_[port] ? HAILO_SUCCESS : HAILO_TIMEOUT;
}

hailo_status Session::enqueue(size_t port, Transfer transfer) {
  const std::lock_guard lock(chip_.mutex_);
  require(!is_shut_down_, "nothing is queued after a shutdown");
  require(has_waited_[port], "wait_for_async_ready comes before each transfer");
  has_waited_[port] = false;
  const hailort::MemoryView frame = transfer.frame;
  if (frame.size() != forms[port].bytes) return HAILO_INVALID_OPERATION;
  const auto found = chip_.mappings_.find(frame.data());
  const auto direction = network->ports[port].is_output ? HAILO_DMA_BUFFER_DIRECTION_D2H
                                                        : HAILO_DMA_BUFFER_DIRECTION_H2D;
  require(found != chip_.mappings_.end() && found->second.size == frame.size() &&
              found->second.direction == direction,
          "a frame is mapped, in its direction");
  require(!found->second.is_in_flight, "a frame is in one transfer at a time");
  found->second.is_in_flight = true;
  standin_copied(copied_bytes[port]);
  ASAN_POISON_MEMORY_REGION(frame.data(), in_whole_pages(frame.size()));
  queues_[port].push_back(std::move(transfer));
  chip_.changed_.notify_all();
  return HAILO_SUCCESS;
}

void Session::drain() {
  std::unique_lock lock(chip_.mutex_);
  chip_.changed_.wait(lock, [&] { return !has_frame(); });
}

void Session::shut_down() {
  const std::lock_guard lock(chip_.mutex_);
  is_shut_down_ = true;
  for (size_t port = 0; port < queues_.size(); ++port) {
    while (!queues_[port].empty()) finish(port, HAILO_STREAM_ABORT);
  }
}

void Session::shut_down_after(std::chrono::milliseconds delay) {
  require(!late_.joinable(), "a model is shut down once");
  late_ = std::thread([this, delay] {
    std::this_thread::sleep_for(delay);
    shut_down();
  });
}

bool Session::has_frame() const {
  return std::none_of(queues_.begin(), queues_.end(), [](auto& queue) { return queue.empty(); });
}

void Session::run_frame() {
  std::vector<Port>& ports = network->ports;
  for (size_t i = 0; i < ports.size(); ++i) {
    const hailort::MemoryView frame = queues_[i].front().frame;
    ASAN_UNPOISON_MEMORY_REGION(frame.data(), in_whole_pages(frame.size()));
    if (ports[i].is_output) {
      // Padding, and the rest of the last page, are the device's to overwrite.
      memset(frame.data(), 0xa5, in_whole_pages(frame.size()));
    } else {
      ports[i].read(forms[i], frame.data());
    }
  }
  network->compute();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].is_output) ports[i].write(forms[i], queues_[i].front().frame.data());
  }
  for (size_t i = 0; i < ports.size(); ++i) finish(i, queues_[i].front().status);
}

void Session::finish(size_t port, hailo_status status) {
  const Transfer& transfer = queues_[port].front();
  ASAN_UNPOISON_MEMORY_REGION(transfer.frame.data(), in_whole_pages(transfer.frame.size()));
  chip_.mappings_.at(transfer.frame.data()).is_in_flight = false;
  if (transfer.callback) transfer.callback({status});
  queues_[port].pop_front();
}

hailort::Expected<std::shared_ptr<Chip>> Chip::acquire(const std::string& group, const char* id) {
  const char* count = std::getenv("HAILO_DEVICES");
  static std::vector<std::weak_ptr<Chip>> all(count ? std::atoi(count) : 1);
  const auto is_wanted = [&](size_t i) {
    return !id || id == "0000:0" + std::to_string(i + 1) + ":00.0";
  };
  for (size_t i = 0; i < all.size(); ++i) {
    const std::shared_ptr<Chip> chip = all[i].lock();
    if (!chip || chip->group_ != group || group == "UNIQUE") continue;
    if (!is_wanted(i)) return HAILO_INVALID_OPERATION;
    return chip;
  }
  hailo_status refusal = HAILO_INVALID_ARGUMENT;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_wanted(i)) continue;
    refusal = HAILO_OUT_OF_PHYSICAL_DEVICES;
    if (!all[i].expired()) continue;
    const auto chip = std::make_shared<Chip>(group);
    all[i] = chip;
    return chip;
  }
  return refusal;
}

Chip::Chip(std::string group) : group_(std::move(group)), worker_([this] { work(); }) {}

Chip::~Chip() {
  {
    const std::lock_guard lock(mutex_);
    require(mappings_.empty() && sessions_.empty(), "the device outlives its networks and maps");
    for (const uint64_t inode : shared_mappings()) {
      require(inodes_.count(inode) == 0, "the frames' pages are given back");
    }
    is_closing_ = true;
  }
  changed_.notify_all();
  worker_.join();
}

void Chip::map(uint8_t* address, size_t size, hailo_dma_buffer_direction_t direction) {
  const std::lock_guard lock(mutex_);
  require(reinterpret_cast<uintptr_t>(address) % kPage == 0, "a frame starts on a page");
  require(!__asan_region_is_poisoned(address, in_whole_pages(size)), "a frame owns its last page");
  // The driver pins the pages that are there now, and a fork would move private ones.
  std::set<uint64_t> inode = shared_mappings(address);
  require(!inode.empty(), "a frame is in a shared mapping");
  inodes_.merge(inode);
  for (const auto& [start, other] : mappings_) {
    require(address + size <= start || start + other.size <= address, "frames share no page");
  }
  mappings_[address] = {size, direction, false};
}

void Chip::unmap(uint8_t* address, size_t size, hailo_dma_buffer_direction_t direction) {
  const std::lock_guard lock(mutex_);
  const auto found = mappings_.find(address);
  require(found != mappings_.end() && found->second.size == size &&
              found->second.direction == direction,
          "dma_unmap repeats the arguments of dma_map");
  require(!found->second.is_in_flight, "a frame stays mapped until its callback");
  require(!shared_mappings(address).empty(), "a frame is unmapped before it is freed");
  mappings_.erase(found);
}

void Chip::work() {
  const auto is_ready = [](Session* session) { return session->has_frame(); };
  std::unique_lock lock(mutex_);
  while (!is_closing_) {
    const auto next = std::find_if(sessions_.begin(), sessions_.end(), is_ready);
    if (next == sessions_.end() || has_quirk("hangs")) {
      changed_.wait(lock);
    } else {
      (*next)->run_frame();
      changed_.notify_all();
    }
  }
}

}  // namespace standin
