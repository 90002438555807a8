// The machine's devices, which $HAILO_DEVICES counts. A thread of each one's own runs frames.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "network.h"

namespace standin {

// Whether $HAILO_STANDIN is `quirk`.
bool has_quirk(const char* quirk);

// Something that the stub must give back.
struct Held {
  Held() { standin_acquired(); }
  Held(const Held&) = delete;
  ~Held() { standin_released(); }
};

struct Transfer {
  hailort::MemoryView frame;
  hailort::Callback callback;  // May be empty.
  hailo_status status;
};

// A configured network. A frame runs once each of its ports has a transfer.
class Session {
 public:
  Session(Chip& chip, std::shared_ptr<Network> network, std::vector<Form> forms, size_t batch);
  ~Session();

  hailo_status wait_for_room(size_t port, std::chrono::milliseconds timeout);
  // Until its callback, AddressSanitizer reports any use of the frame.
  hailo_status enqueue(size_t port, Transfer transfer);
  void drain();
  void shut_down();
  // The frames stay in flight, and their callbacks use the session.
  void shut_down_after(std::chrono::milliseconds delay);

  const std::shared_ptr<Network> network;
  const std::vector<Form> forms;
  std::vector<size_t> copied_bytes;  // By a transform, for each frame of each port.

 private:
  friend class Chip;
  bool has_frame() const;
  void run_frame();
  void finish(size_t port, hailo_status status);

  Held held_;
  Chip& chip_;
  size_t capacity_;
  bool is_shut_down_ = false;
  std::vector<std::deque<Transfer>> queues_;
  std::vector<bool> has_waited_;
  std::thread late_;
};

class Chip {
 public:
  // `id` may be null. The devices are 0000:01:00.0, 0000:02:00.0 and so on.
  static hailort::Expected<std::shared_ptr<Chip>> acquire(const std::string& group, const char* id);
  explicit Chip(std::string group);
  ~Chip();

  // As in HailoRT 5.2. A network that is destroyed still counts.
  bool admit_network() { return ++networks_ <= 26; }
  void map(uint8_t* address, size_t size, hailo_dma_buffer_direction_t direction);
  void unmap(uint8_t* address, size_t size, hailo_dma_buffer_direction_t direction);

 private:
  friend class Session;
  struct Mapping {
    size_t size;
    hailo_dma_buffer_direction_t direction;
    bool is_in_flight;
  };
  void work();

  Held held_;
  std::string group_;
  std::mutex mutex_;  // Also guards each session.
  std::condition_variable changed_;
  std::map<uint8_t*, Mapping> mappings_;
  std::set<uint64_t> inodes_;  // Of all that was ever mapped. LeakSanitizer does not see it.
  std::vector<Session*> sessions_;
  int networks_ = 0;
  bool is_closing_ = false;
  std::thread worker_;
};

}  // namespace standin
