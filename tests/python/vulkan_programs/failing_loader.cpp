// Stands before the real loader, and fails call number $FAIL_AT of those that return a status: with
// a status and a scribbled handle, or with an exception if $FAIL_BY_THROWING is set.
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace {

int calls = 0;

template <int kId, class Function>
struct Failing;

template <int kId, class... Args>
struct Failing<kId, VkResult (*)(Args...)> {
  static inline VkResult (*real)(Args...);
  static inline const char* name;

  static VkResult call(Args... args) {
    if (calls++ != std::atoi(std::getenv("FAIL_AT"))) return real(args...);
    std::fprintf(stderr, "failing %s\n", name);
    if (std::getenv("FAIL_BY_THROWING")) throw std::runtime_error("on purpose");
    auto last = std::get<sizeof...(Args) - 1>(std::tuple(args...));
    using Pointee = std::remove_pointer_t<decltype(last)>;
    if constexpr (std::is_pointer_v<Pointee> && !std::is_const_v<Pointee>) {
      std::memset(static_cast<void*>(last), 0x55, sizeof(Pointee));
    }
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  }
};

PFN_vkGetDeviceProcAddr real_device_lookup;
PFN_vkVoidFunction device_lookup(VkDevice device, const char* name);

PFN_vkVoidFunction wrap(std::string_view wanted, PFN_vkVoidFunction real) {
  if (real && wanted == "vkGetDeviceProcAddr") {
    real_device_lookup = reinterpret_cast<PFN_vkGetDeviceProcAddr>(real);
    return reinterpret_cast<PFN_vkVoidFunction>(device_lookup);
  }
#define WRAP(function)                                          \
  if (real && wanted == #function) {                            \
    using Wrapper = Failing<__COUNTER__, PFN_##function>;       \
    Wrapper::real = reinterpret_cast<PFN_##function>(real);     \
    Wrapper::name = #function;                                  \
    return reinterpret_cast<PFN_vkVoidFunction>(Wrapper::call); \
  }
#include "fallible_functions.h"
  return real;
}

PFN_vkVoidFunction device_lookup(VkDevice device, const char* name) {
  return wrap(name, real_device_lookup(device, name));
}

}  // namespace

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto lookup = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));
  return wrap(name, lookup(instance, name));
}
