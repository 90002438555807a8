// What the stand-ins for bmlib, BMRuntime and BMCV share. The environment picks the device:
//
//   SOPHON_CHIP   bm1684 or bm1684x
//   SOPHON_MODE   soc, pcie, or absent for a machine without the driver
//   SOPHON_THROWS if set, a BMRuntime call that is made to fail throws
//   SOPHON_STALLS how many waits the driver gives up on, while the launch goes on
//   SOPHON_NO_VPP if set, the process could not open /dev/bm-vpp
//
// The CPU's view of mapped memory and the device's meet only at a flush or an invalidation, and a
// launch computes nothing until it is waited for.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "bmlib_runtime.h"
#include "standin.h"

namespace sophon {

// While one lives, allocations are the stand-in's own.
struct Inside {
  Inside() { standin_enter(); }
  ~Inside() { standin_leave(); }
};

std::string setting(const char* name);
bool is_soc();
bool is_bm1684();
void require_handle(bm_handle_t handle);
// A handle cannot be freed while anything that was made with it is left.
void hold(bm_handle_t handle);
void let_go(bm_handle_t handle);

constexpr uint64_t kHeap1 = 0x300000000;
bm_device_mem_t allocate(bm_handle_t handle, int heaps, unsigned bytes);

// The device's own bytes. No launch may be using them, and no dirty cache line may cover them.
uint8_t* device_bytes(bm_device_mem_t range);

// `work` runs when the launch is waited for.
void enqueue(bm_handle_t handle, std::vector<bm_device_mem_t> ranges, std::function<void()> work);

// `index` counts elements. An integer is rounded half away from zero, and saturated.
enum class Element { Float32, Int8, UInt8 };
float load(const uint8_t* bytes, Element type, size_t index);
void store(uint8_t* bytes, Element type, size_t index, float value);

}  // namespace sophon
