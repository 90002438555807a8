// Stands before the real loader, and has lavapipe pose as other hardware:
//
//   DEVICES   their names, with commas between them. Each is a GPU, unless it is named "cpu".
//   FAMILIES  a letter for each queue family: g for data graphs, c for compute, or b for both
//   LIMIT     a field of VkPhysicalDeviceTensorPropertiesARM, and its value
//   STALLS    how many waits time out, before one is passed on
//
// It ends the program on what such hardware forbids, and tells standard error what it is asked.
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace {

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value ? value : otherwise;
}

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n", rule);
  std::_Exit(3);
}

std::vector<std::string> split(const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, ',');) parts.push_back(part);
  return parts;
}

// The address of a name is the handle of its device, and that of a letter the handle of its queue.
auto devices = split(setting("DEVICES", "cpu"));
auto families = setting("FAMILIES", "b");
int stalls = std::stoi(setting("STALLS", "0"));
bool is_busy = false;
VkPhysicalDevice lavapipe;
VkQueue its_queue;
uint32_t created_families = 0;
std::map<VkCommandPool, char*> pools;
struct Recording {
  char* family;
  std::string commands;
};
std::map<VkCommandBuffer, Recording> recordings;
std::map<std::string, PFN_vkVoidFunction> real;
#define REAL(name) reinterpret_cast<PFN_vk##name>(real.at("vk" #name))

const std::string& name_of(VkPhysicalDevice device) {
  return *reinterpret_cast<std::string*>(device);
}

VkResult EnumeratePhysicalDevices(VkInstance instance, uint32_t* count, VkPhysicalDevice* found) {
  uint32_t one = 1;
  const VkResult status = REAL(EnumeratePhysicalDevices)(instance, &one, &lavapipe);
  *count = devices.size();
  for (size_t i = 0; i < *count; ++i) found[i] = reinterpret_cast<VkPhysicalDevice>(&devices[i]);
  return status;
}

void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(GetPhysicalDeviceProperties)(lavapipe, properties);
  std::snprintf(properties->deviceName, sizeof properties->deviceName, "%s",
                name_of(device).c_str());
  if (name_of(device) != "cpu") properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

void GetPhysicalDeviceProperties2(VkPhysicalDevice, VkPhysicalDeviceProperties2* properties) {
  REAL(GetPhysicalDeviceProperties2)(lavapipe, properties);
  auto* limits = static_cast<VkPhysicalDeviceTensorPropertiesARM*>(properties->pNext);
  const auto limit = split(setting("LIMIT", "none"));
#define LIMIT(field) \
  if (limit[0] == #field) limits->field = std::stoul(limit[1]);
  LIMIT(maxTensorDimensionCount)
  LIMIT(maxTensorElements)
  LIMIT(maxPerDimensionTensorElements)
  LIMIT(maxTensorSize)
  LIMIT(maxDescriptorSetStorageTensors)
  LIMIT(maxPerStageDescriptorSetStorageTensors)
}

void GetPhysicalDeviceFeatures2(VkPhysicalDevice, VkPhysicalDeviceFeatures2* features) {
  REAL(GetPhysicalDeviceFeatures2)(lavapipe, features);
}

void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice, VkPhysicalDeviceMemoryProperties* memory) {
  REAL(GetPhysicalDeviceMemoryProperties)(lavapipe, memory);
}

VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice, const char* layer, uint32_t* count,
                                            VkExtensionProperties* found) {
  return REAL(EnumerateDeviceExtensionProperties)(lavapipe, layer, count, found);
}

void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice, uint32_t* count,
                                            VkQueueFamilyProperties* found) {
  *count = families.size();
  for (size_t i = 0; i < *count; ++i) {
    found[i] = {};
    found[i].queueCount = 1;
    if (families[i] != 'c') found[i].queueFlags |= VK_QUEUE_DATA_GRAPH_BIT_ARM;
    if (families[i] != 'g') found[i].queueFlags |= VK_QUEUE_COMPUTE_BIT;
  }
}

VkResult GetPhysicalDeviceQueueFamilyDataGraphPropertiesARM(
    VkPhysicalDevice, uint32_t, uint32_t* count, VkQueueFamilyDataGraphPropertiesARM* found) {
  return REAL(GetPhysicalDeviceQueueFamilyDataGraphPropertiesARM)(lavapipe, 0, count, found);
}

VkResult CreateDevice(VkPhysicalDevice device, const VkDeviceCreateInfo* info,
                      const VkAllocationCallbacks* allocator, VkDevice* created) {
  std::fprintf(stderr, "open %s\n", name_of(device).c_str());
  for (uint32_t i = 0; i < info->queueCreateInfoCount; ++i) {
    const uint32_t bit = 1 << info->pQueueCreateInfos[i].queueFamilyIndex;
    require(!(created_families & bit), "a family is asked for once");
    created_families |= bit;
  }
  VkDeviceQueueCreateInfo queue = info->pQueueCreateInfos[0];
  queue.queueFamilyIndex = 0;
  VkDeviceCreateInfo own = *info;
  own.queueCreateInfoCount = 1;
  own.pQueueCreateInfos = &queue;
  return REAL(CreateDevice)(lavapipe, &own, allocator, created);
}

void DestroyDevice(VkDevice device, const VkAllocationCallbacks* allocator) {
  std::fprintf(stderr, "close\n");
  REAL(DestroyDevice)(device, allocator);
}

void GetDeviceQueue(VkDevice device, uint32_t family, uint32_t index, VkQueue* queue) {
  require(created_families >> family & 1, "a queue was created with the device");
  REAL(GetDeviceQueue)(device, 0, index, &its_queue);
  *queue = reinterpret_cast<VkQueue>(&families.at(family));
}

VkResult CreateCommandPool(VkDevice device, const VkCommandPoolCreateInfo* info,
                           const VkAllocationCallbacks* allocator, VkCommandPool* pool) {
  VkCommandPoolCreateInfo own = *info;
  own.queueFamilyIndex = 0;
  const VkResult status = REAL(CreateCommandPool)(device, &own, allocator, pool);
  pools[*pool] = &families.at(info->queueFamilyIndex);
  return status;
}

VkResult AllocateCommandBuffers(VkDevice device, const VkCommandBufferAllocateInfo* info,
                                VkCommandBuffer* commands) {
  const VkResult status = REAL(AllocateCommandBuffers)(device, info, commands);
  recordings[*commands].family = pools.at(info->commandPool);
  return status;
}

void CmdPipelineBarrier2(VkCommandBuffer commands, const VkDependencyInfo* info) {
  Recording& recording = recordings.at(commands);
  const VkMemoryBarrier2& barrier = info->pMemoryBarriers[0];
  const auto stages = barrier.srcStageMask | barrier.dstStageMask;
  require(*recording.family != 'g', "a queue that has only data graphs takes no barrier");
  require(*recording.family != 'c' || !(stages & VK_PIPELINE_STAGE_2_DATA_GRAPH_BIT_ARM),
          "a barrier names only its queue's stages");
  recording.commands +=
      barrier.dstStageMask & VK_PIPELINE_STAGE_2_HOST_BIT ? " to-host" : " barrier";
  REAL(CmdPipelineBarrier2)(commands, info);
}

void CmdDispatchDataGraphARM(VkCommandBuffer commands, VkDataGraphPipelineSessionARM session,
                             const VkDataGraphPipelineDispatchInfoARM* info) {
  require(*recordings.at(commands).family != 'c', "a graph's queue has data graphs");
  recordings.at(commands).commands += " graph";
  REAL(CmdDispatchDataGraphARM)(commands, session, info);
}

VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
  const Recording& recording = recordings.at(info->pCommandBuffers[0]);
  require(recording.family == reinterpret_cast<char*>(queue), "commands go to their own family");
  std::fprintf(stderr, "%c:%s\n", *recording.family, recording.commands.c_str());
  is_busy = true;
  return REAL(QueueSubmit)(its_queue, count, info, fence);
}

VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence* fences, VkBool32 all,
                       uint64_t nanoseconds) {
  std::fprintf(stderr, "wait %g s\n", nanoseconds / 1e9);
  // Lavapipe always gets to finish, so that none of its threads is at work when the program ends.
  const VkResult status = REAL(WaitForFences)(device, count, fences, all, UINT64_MAX);
  is_busy = stalls-- > 0;
  // The destructors of Arm's layers abort if a device is left at the end.
  std::atexit([] {
    if (!is_busy) return;
    std::fflush(nullptr);
    std::_Exit(1);
  });
  return is_busy ? VK_TIMEOUT : status;
}

VkResult ResetFences(VkDevice device, uint32_t count, const VkFence* fences) {
  require(!is_busy, "a fence is not reset while it is in use");
  return REAL(ResetFences)(device, count, fences);
}

void DestroyFence(VkDevice device, VkFence fence, const VkAllocationCallbacks* allocator) {
  require(!is_busy, "nothing is destroyed while it is in use");
  REAL(DestroyFence)(device, fence, allocator);
}

PFN_vkVoidFunction wrap(const char* name, PFN_vkVoidFunction function);

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name) {
  return wrap(name, REAL(GetDeviceProcAddr)(device, name));
}

PFN_vkVoidFunction wrap(const char* name, PFN_vkVoidFunction function) {
#define OWN(own) {"vk" #own, reinterpret_cast<PFN_vkVoidFunction>(PFN_vk##own{own})}
  static const std::map<std::string, PFN_vkVoidFunction> wrappers = {
      OWN(EnumeratePhysicalDevices),
      OWN(GetPhysicalDeviceProperties),
      OWN(GetPhysicalDeviceProperties2),
      OWN(GetPhysicalDeviceFeatures2),
      OWN(GetPhysicalDeviceMemoryProperties),
      OWN(EnumerateDeviceExtensionProperties),
      OWN(GetPhysicalDeviceQueueFamilyProperties),
      OWN(GetPhysicalDeviceQueueFamilyDataGraphPropertiesARM),
      OWN(CreateDevice),
      OWN(DestroyDevice),
      OWN(GetDeviceProcAddr),
      OWN(GetDeviceQueue),
      OWN(CreateCommandPool),
      OWN(AllocateCommandBuffers),
      OWN(CmdPipelineBarrier2),
      OWN(CmdDispatchDataGraphARM),
      OWN(QueueSubmit),
      OWN(WaitForFences),
      OWN(ResetFences),
      OWN(DestroyFence)};
  real[name] = function;
  return function && wrappers.count(name) ? wrappers.at(name) : function;
}

}  // namespace

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto lookup = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));
  return wrap(name, lookup(instance, name));
}
