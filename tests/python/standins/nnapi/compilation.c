/* Devices and compilations. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

struct ANeuralNetworksDevice {
  const char* name;
  bool takes_floats;
};

static ANeuralNetworksDevice all_devices[] = {{"standin-npu", false}, {"nnapi-reference", true}};
enum { kDeviceCount = sizeof all_devices / sizeof all_devices[0] };

void log_line(const char* format, ...) {
  const char* path = getenv("NNAPI_STANDIN_LOG");
  if (!path) return;
  va_list arguments;
  va_start(arguments, format);
  standin_enter();
  FILE* file = fopen(path, "a");
  vfprintf(file, format, arguments);
  fclose(file);
  standin_leave();
  va_end(arguments);
}

int ANeuralNetworks_getDeviceCount(uint32_t* count) {
  MAY_FAIL();
  *count = kDeviceCount;
  return NN(NO_ERROR);
}

int ANeuralNetworks_getDevice(uint32_t index, ANeuralNetworksDevice** device) {
  MAY_FAIL();
  standin_require(index < kDeviceCount, "a device's index is under the count");
  *device = &all_devices[index];
  return NN(NO_ERROR);
}

int ANeuralNetworksDevice_getName(const ANeuralNetworksDevice* device, const char** name) {
  MAY_FAIL();
  *name = device->name;
  return NN(NO_ERROR);
}

static bool supports(const ANeuralNetworksModel* model, uint32_t operation,
                     const ANeuralNetworksDevice* const* devices, uint32_t count) {
  standin_require(model->is_finished, "a model is finished before it meets a device");
  standin_require(count == 1 || (count == 2 && devices[0] != devices[1]), "devices are distinct");
  return devices[0]->takes_floats || devices[count - 1]->takes_floats ||
         is_quantized(&model->operands[model->operations[operation].output]);
}

int ANeuralNetworksModel_getSupportedOperationsForDevices(
    const ANeuralNetworksModel* model, const ANeuralNetworksDevice* const* devices, uint32_t count,
    bool* supported) {
  MAY_FAIL();
  for (uint32_t i = 0; i < model->operation_count; ++i) {
    supported[i] = supports(model, i, devices, count);
  }
  return NN(NO_ERROR);
}

static ANeuralNetworksCompilation* new_compilation(ANeuralNetworksModel* model) {
  standin_require(model->is_finished, "a model is finished before it is compiled");
  ANeuralNetworksCompilation* compilation = new_object(sizeof *compilation);
  compilation->model = model;
  compilation->preference = NN(PREFER_FAST_SINGLE_ANSWER);
  ++model->users;
  return compilation;
}

int ANeuralNetworksCompilation_create(ANeuralNetworksModel* model,
                                      ANeuralNetworksCompilation** compilation) {
  *compilation = NULL;
  MAY_FAIL();
  *compilation = new_compilation(model);
  return NN(NO_ERROR);
}

int ANeuralNetworksCompilation_createForDevices(ANeuralNetworksModel* model,
                                                const ANeuralNetworksDevice* const* devices,
                                                uint32_t count,
                                                ANeuralNetworksCompilation** compilation) {
  *compilation = NULL;
  MAY_FAIL();
  for (uint32_t i = 0; i < model->operation_count; ++i) {
    standin_require(supports(model, i, devices, count), "the devices support every operation");
  }
  *compilation = new_compilation(model);
  for (uint32_t i = 0; i < count; ++i) {
    strcat(strcat((*compilation)->devices, i ? "," : ""), devices[i]->name);
  }
  return NN(NO_ERROR);
}

static void require_finished(const ANeuralNetworksCompilation* compilation, bool is_finished) {
  standin_require(compilation->is_finished == is_finished,
                  "a compilation is set up, then finished, then used");
}

int ANeuralNetworksCompilation_setPreference(ANeuralNetworksCompilation* compilation,
                                             int32_t preference) {
  MAY_FAIL();
  require_finished(compilation, false);
  standin_require(preference >= 0 && preference <= 2, "a preference is known");
  compilation->preference = preference;
  return NN(NO_ERROR);
}

int ANeuralNetworksCompilation_setCaching(ANeuralNetworksCompilation* compilation,
                                          const char* directory, const uint8_t* token) {
  MAY_FAIL();
  require_finished(compilation, false);
  char* end = compilation->cache + sprintf(compilation->cache, "%.160s/", directory);
  for (int i = 0; i < NN(BYTE_SIZE_OF_CACHE_TOKEN); ++i) end += sprintf(end, "%02x", token[i]);
  return NN(NO_ERROR);
}

int ANeuralNetworksCompilation_finish(ANeuralNetworksCompilation* compilation) {
  MAY_FAIL();
  require_finished(compilation, false);
  compilation->is_finished = true;
  log_line("compile preference=%d relaxed=%d devices=%s cache=%s\n", compilation->preference,
           compilation->model->is_relaxed, compilation->devices, compilation->cache);
  return NN(NO_ERROR);
}

#define DEFINE_PREFERENCE(name, count, value)                                                 \
  int ANeuralNetworksCompilation_getPreferredMemory##name(                                    \
      const ANeuralNetworksCompilation* compilation, uint32_t index, uint32_t* bytes) {       \
    MAY_FAIL();                                                                               \
    require_finished(compilation, true);                                                      \
    standin_require(index < compilation->model->count, "an index is a position in its list"); \
    *bytes = value;                                                                           \
    return NN(NO_ERROR);                                                                      \
  }
DEFINE_PREFERENCE(AlignmentForInput, input_count, kInputAlignment)
DEFINE_PREFERENCE(AlignmentForOutput, output_count, kOutputAlignment)
DEFINE_PREFERENCE(PaddingForInput, input_count, kInputPadding)
DEFINE_PREFERENCE(PaddingForOutput, output_count, kOutputPadding)

void ANeuralNetworksCompilation_free(ANeuralNetworksCompilation* compilation) {
  if (!compilation) return;
  standin_require(compilation->users == 0, "a compilation outlives its executions and bursts");
  --compilation->model->users;
  free_object(compilation);
}

ANeuralNetworksCompilation* use(ANeuralNetworksCompilation* compilation) {
  require_finished(compilation, true);
  ++compilation->users;
  return compilation;
}
