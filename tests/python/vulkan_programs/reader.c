/* reader FOLDER FRAMES OUTPUTS [MISTAKE]: an application with a device and memory of its own, which
   it lends to the stub `net`. Its shader reads each 1x5x5x3 result where the graph left it. The
   CPU neither waits nor sets a barrier between the two. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net_vulkan.h"
#include "reader_spirv.h"

#define CHECK(call)                          \
  do {                                       \
    if ((call) != VK_SUCCESS) {              \
      fprintf(stderr, "%s failed\n", #call); \
      exit(2);                               \
    }                                        \
  } while (0)
#define INFO(Type, TYPE, ...) (&(Type){.sType = VK_STRUCTURE_TYPE_##TYPE, __VA_ARGS__})

enum { SIDE = 5, SUMS_BYTES = SIDE * SIDE * sizeof(float), PAGE = 4096 };
/* One allocation has a page for each. */
enum { SUMS_AT = 0, INPUT_AT = PAGE, OUTPUT_AT = 2 * PAGE, MEMORY_BYTES = 3 * PAGE };

static const char* mistake = "";
static int makes(const char* name) { return strcmp(mistake, name) == 0; }

static net_vulkan_context open_device(void) {
  net_vulkan_context context = {.get_instance_proc_addr = vkGetInstanceProcAddr};
  const char* layers[] = {"VK_LAYER_KHRONOS_validation", "VK_LAYER_ML_Graph_Emulation",
                          "VK_LAYER_ML_Tensor_Emulation"};
  CHECK(vkCreateInstance(INFO(VkInstanceCreateInfo, INSTANCE_CREATE_INFO, .enabledLayerCount = 3,
                              .ppEnabledLayerNames = layers,
                              .pApplicationInfo = INFO(VkApplicationInfo, APPLICATION_INFO,
                                                       .apiVersion = VK_API_VERSION_1_3)),
                         NULL, &context.instance));
  uint32_t count = 1;
  CHECK(vkEnumeratePhysicalDevices(context.instance, &count, &context.physical_device));

  /* Exactly what the stub's README asks for, and shaderTensorAccess. */
  const char* extensions[] = {"VK_KHR_maintenance5", "VK_KHR_deferred_host_operations",
                              "VK_ARM_tensors", "VK_ARM_data_graph"};
  void* features = NULL;
#define ADD(Type, TYPE, ...) \
  features = INFO(VkPhysicalDevice##Type, PHYSICAL_DEVICE_##TYPE, .pNext = features, __VA_ARGS__)
  ADD(DataGraphFeaturesARM, DATA_GRAPH_FEATURES_ARM, .dataGraph = 1, .dataGraphShaderModule = 1);
  ADD(TensorFeaturesARM, TENSOR_FEATURES_ARM, .tensors = 1, .shaderTensorAccess = 1);
  ADD(Maintenance5Features, MAINTENANCE_5_FEATURES, .maintenance5 = 1);
  ADD(Vulkan13Features, VULKAN_1_3_FEATURES, .synchronization2 = 1);
  ADD(Vulkan12Features, VULKAN_1_2_FEATURES, .shaderInt8 = 1, .vulkanMemoryModel = 1);
  const float priority = 1;
  CHECK(vkCreateDevice(
      context.physical_device,
      INFO(VkDeviceCreateInfo, DEVICE_CREATE_INFO,
           .pNext = INFO(VkPhysicalDeviceFeatures2, PHYSICAL_DEVICE_FEATURES_2, .pNext = features),
           .enabledExtensionCount = 4, .ppEnabledExtensionNames = extensions,
           .queueCreateInfoCount = 1,
           .pQueueCreateInfos = INFO(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO,
                                     .queueCount = 1, .pQueuePriorities = &priority)),
      NULL, &context.device));
  vkGetDeviceQueue(context.device, 0, 0, &context.queue);
  return context;
}

typedef struct shader {
  VkBuffer sums;
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout layout;
  VkPipeline pipeline;
  VkDescriptorPool descriptors;
  VkCommandPool pool;
  VkCommandBuffer commands;
} shader;

static void create_pipeline(VkDevice device, shader* s) {
  const VkDescriptorSetLayoutBinding bindings[] = {
      {0, VK_DESCRIPTOR_TYPE_TENSOR_ARM, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL},
      {1, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL}};
  CHECK(vkCreateDescriptorSetLayout(
      device,
      INFO(VkDescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 2,
           .pBindings = bindings),
      NULL, &s->set_layout));
  CHECK(vkCreatePipelineLayout(device,
                               INFO(VkPipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO,
                                    .setLayoutCount = 1, .pSetLayouts = &s->set_layout),
                               NULL, &s->layout));
  VkPipelineShaderStageCreateInfo stage = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
      .stage = VK_SHADER_STAGE_COMPUTE_BIT,
      .pName = "main"};
  CHECK(vkCreateShaderModule(device,
                             INFO(VkShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO,
                                  .codeSize = sizeof reader_spirv, .pCode = reader_spirv),
                             NULL, &stage.module));
  CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1,
                                 INFO(VkComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO,
                                      .stage = stage, .layout = s->layout),
                                 NULL, &s->pipeline));
  vkDestroyShaderModule(device, stage.module, NULL);
}

static VkDescriptorSet create_descriptors(VkDevice device, VkTensorViewARM view, shader* s) {
  const VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_TENSOR_ARM, 1},
                                        {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}};
  CHECK(vkCreateDescriptorPool(device,
                               INFO(VkDescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO,
                                    .maxSets = 1, .poolSizeCount = 2, .pPoolSizes = sizes),
                               NULL, &s->descriptors));
  VkDescriptorSet set;
  CHECK(vkAllocateDescriptorSets(
      device,
      INFO(VkDescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorSetCount = 1,
           .descriptorPool = s->descriptors, .pSetLayouts = &s->set_layout),
      &set));
  const VkWriteDescriptorSet writes[] = {
      *INFO(VkWriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .descriptorCount = 1,
            .descriptorType = VK_DESCRIPTOR_TYPE_TENSOR_ARM,
            .pNext = INFO(VkWriteDescriptorSetTensorARM, WRITE_DESCRIPTOR_SET_TENSOR_ARM,
                          .tensorViewCount = 1, .pTensorViews = &view)),
      *INFO(VkWriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .dstBinding = 1,
            .descriptorCount = 1, .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            .pBufferInfo = &(VkDescriptorBufferInfo){s->sums, 0, SUMS_BYTES})};
  vkUpdateDescriptorSets(device, 2, writes, 0, NULL);
  return set;
}

static shader create_shader(VkDevice device, VkDeviceMemory memory, VkTensorViewARM view) {
  shader s;
  CHECK(vkCreateBuffer(device,
                       INFO(VkBufferCreateInfo, BUFFER_CREATE_INFO, .size = SUMS_BYTES,
                            .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT),
                       NULL, &s.sums));
  CHECK(vkBindBufferMemory(device, s.sums, memory, SUMS_AT));
  create_pipeline(device, &s);
  const VkDescriptorSet set = create_descriptors(device, view, &s);
  CHECK(vkCreateCommandPool(
      device, INFO(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO, .flags = 0), NULL, &s.pool));
  CHECK(vkAllocateCommandBuffers(device,
                                 INFO(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandPool = s.pool, .commandBufferCount = 1),
                                 &s.commands));
  CHECK(vkBeginCommandBuffer(
      s.commands, INFO(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO, .flags = 0)));
  vkCmdBindPipeline(s.commands, VK_PIPELINE_BIND_POINT_COMPUTE, s.pipeline);
  vkCmdBindDescriptorSets(s.commands, VK_PIPELINE_BIND_POINT_COMPUTE, s.layout, 0, 1, &set, 0,
                          NULL);
  vkCmdDispatch(s.commands, SIDE, SIDE, 1);
  vkCmdPipelineBarrier(
      s.commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
      INFO(VkMemoryBarrier, MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
           .dstAccessMask = VK_ACCESS_HOST_READ_BIT),
      0, NULL, 0, NULL);
  CHECK(vkEndCommandBuffer(s.commands));
  return s;
}

static void destroy_shader(VkDevice device, const shader* s) {
  vkDestroyCommandPool(device, s->pool, NULL);
  vkDestroyDescriptorPool(device, s->descriptors, NULL);
  vkDestroyPipeline(device, s->pipeline, NULL);
  vkDestroyPipelineLayout(device, s->layout, NULL);
  vkDestroyDescriptorSetLayout(device, s->set_layout, NULL);
  vkDestroyBuffer(device, s->sums, NULL);
}

static int run(net_handle* handle, VkDeviceMemory memory, char* mapped, char** argv,
               net_error* error) {
  const net_vulkan_context context = net_vulkan_context_of(handle);
  net_vulkan_tensor input, result;
  if (net_vulkan_input(handle, makes("index"), &input, error)) return 1;
  if (net_vulkan_output(handle, 0, &result, error)) return 1;
  if (input.memory.offset != INPUT_AT || result.memory.memory != memory) exit(2);
  if (net_output(handle, 0).data != mapped + OUTPUT_AT) exit(2);

  const shader s = create_shader(context.device, memory, result.view);
  FILE* outputs = fopen(argv[3], "wb");
  for (int frame = atoi(argv[2]); frame > 0; --frame) {
    if (fread(mapped + INPUT_AT, net_input(handle, 0).bytes, 1, stdin) != 1) exit(2);
    if (net_start(handle, error)) return 1;
    CHECK(vkQueueSubmit(
        context.queue, 1,
        INFO(VkSubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &s.commands),
        VK_NULL_HANDLE));
    if (net_wait(handle, error)) return 1;
    CHECK(vkQueueWaitIdle(context.queue));
    if (fwrite(mapped + SUMS_AT, SUMS_BYTES, 1, outputs) != 1) exit(2);
  }
  if (fclose(outputs)) exit(2);
  destroy_shader(context.device, &s);
  return 0;
}

int main(int argc, char** argv) {
  if (argc > 4) mistake = argv[4];
  const net_vulkan_context context = open_device();
  VkDeviceMemory memory;
  void* mapped;
  CHECK(vkAllocateMemory(
      context.device,
      INFO(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = MEMORY_BYTES), NULL,
      &memory));
  CHECK(vkMapMemory(context.device, memory, 0, VK_WHOLE_SIZE, 0, &mapped));
  const net_vulkan_memory input = {memory, 0, INPUT_AT, PAGE, (char*)mapped + INPUT_AT};
  net_vulkan_memory output = {memory, 0, OUTPUT_AT, PAGE, (char*)mapped + OUTPUT_AT};
  net_options options = {.context = context, .inputs = &input, .outputs = &output};
  if (makes("size")) output.bytes = 100;
  if (makes("offset")) output.offset += 4;
  if (makes("type")) output.type_index = 7;
  if (makes("mapping")) output.data = NULL;
  if (makes("family")) options.context.queue_family = 3;
  if (makes("queue")) options.context.queue = VK_NULL_HANDLE;
  if (makes("context")) options.context = (net_vulkan_context){0};

  net_handle* handle;
  net_error error;
  const int failed =
      net_create(argv[1], &options, &handle, &error) || run(handle, memory, mapped, argv, &error);
  if (failed) fprintf(stderr, "%s\n", error.message);
  net_destroy(handle);
  if (!makes("leak")) vkFreeMemory(context.device, memory, NULL);
  vkDestroyDevice(context.device, NULL);
  vkDestroyInstance(context.instance, NULL);
  return failed;
}
