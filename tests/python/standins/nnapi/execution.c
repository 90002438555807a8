/* Executions and bursts. A computation takes $NNAPI_STANDIN_MS, or else a millisecond. */
#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "internal.h"

struct ANeuralNetworksBurst {
  ANeuralNetworksCompilation* compilation;
};

struct ANeuralNetworksExecution {
  ANeuralNetworksCompilation* compilation;
  enum { kPreparing, kComputing, kCompleted } state;
  bool is_reusable, takes_padding, is_bound;
  Region ports[]; /* As in the model. */
};

int ANeuralNetworksBurst_create(ANeuralNetworksCompilation* compilation,
                                ANeuralNetworksBurst** burst) {
  *burst = NULL;
  MAY_FAIL();
  *burst = new_object(sizeof **burst);
  (*burst)->compilation = use(compilation);
  return NN(NO_ERROR);
}

void ANeuralNetworksBurst_free(ANeuralNetworksBurst* burst) {
  if (!burst) return;
  --burst->compilation->users;
  free_object(burst);
}

static uint32_t port_count(const ANeuralNetworksModel* model) {
  return model->input_count + model->output_count;
}

int ANeuralNetworksExecution_create(ANeuralNetworksCompilation* compilation,
                                    ANeuralNetworksExecution** execution) {
  *execution = NULL;
  MAY_FAIL();
  *execution = new_object(sizeof **execution + port_count(compilation->model) * sizeof(Region));
  (*execution)->compilation = use(compilation);
  return NN(NO_ERROR);
}

static void require_preparing(const ANeuralNetworksExecution* execution) {
  standin_require(execution->state == kPreparing, "an execution that has run does not change");
}

int ANeuralNetworksExecution_setReusable(ANeuralNetworksExecution* execution, bool reusable) {
  MAY_FAIL();
  require_preparing(execution);
  execution->is_reusable = reusable;
  return NN(NO_ERROR);
}

/* Like many drivers, this one takes no notice. */
int ANeuralNetworksExecution_setTimeout(ANeuralNetworksExecution* execution, uint64_t nanoseconds) {
  MAY_FAIL();
  require_preparing(execution);
  const char* devices = execution->compilation->devices;
  standin_require(*devices && !strchr(devices, ','), "a timeout is for one chosen device");
  log_line("timeout %g s\n", (double)nanoseconds / 1e9);
  return NN(NO_ERROR);
}

int ANeuralNetworksExecution_enableInputAndOutputPadding(ANeuralNetworksExecution* execution,
                                                         bool enable) {
  MAY_FAIL();
  standin_require(!execution->is_bound, "padding is enabled before anything is bound");
  execution->takes_padding = enable;
  return NN(NO_ERROR);
}

static int bind(ANeuralNetworksExecution* execution, bool is_output, uint32_t index,
                const ANeuralNetworksOperandType* type, const ANeuralNetworksMemory* memory,
                size_t offset, size_t length) {
  const ANeuralNetworksModel* model = execution->compilation->model;
  require_preparing(execution);
  standin_require(!type, "a static shape is not given again");
  standin_require(index < (is_output ? model->output_count : model->input_count),
                  "an index is a position in its list");
  const uint32_t port = is_output ? model->input_count + index : index;
  const Operand* operand = &model->operands[model->ports[port]];
  standin_require(!execution->ports[port].memory, "an input or output is bound once");
  standin_require(
      execution->takes_padding ? length >= bytes_of(operand) : length == bytes_of(operand),
      "a buffer has its operand's size");
  execution->ports[port] = region_of(memory, offset, length, operand);
  standin_require(!is_output || memory->is_writable, "an output's memory is writable");
  execution->is_bound = true;
  return NN(NO_ERROR);
}

int ANeuralNetworksExecution_setInputFromMemory(ANeuralNetworksExecution* execution, int32_t index,
                                                const ANeuralNetworksOperandType* type,
                                                const ANeuralNetworksMemory* memory, size_t offset,
                                                size_t length) {
  MAY_FAIL();
  return bind(execution, false, (uint32_t)index, type, memory, offset, length);
}

int ANeuralNetworksExecution_setOutputFromMemory(ANeuralNetworksExecution* execution, int32_t index,
                                                 const ANeuralNetworksOperandType* type,
                                                 const ANeuralNetworksMemory* memory, size_t offset,
                                                 size_t length) {
  MAY_FAIL();
  return bind(execution, true, (uint32_t)index, type, memory, offset, length);
}

/* Leaves rubbish in the outputs and their padding, for anyone who reads them too soon. */
static void begin(ANeuralNetworksExecution* execution, const char* function) {
  const ANeuralNetworksModel* model = execution->compilation->model;
  standin_require(execution->state != kComputing, "an execution has one computation at a time");
  standin_require(execution->state == kPreparing || execution->is_reusable,
                  "an execution runs once, unless it is reusable");
  execution->state = kComputing;
  log_line("%s\n", function);
  for (uint32_t i = 0; i < port_count(model); ++i) {
    const Region region = execution->ports[i];
    const bool is_output = i >= model->input_count;
    standin_require(region.memory != NULL, "every input and output is bound");
    /* A driver may stage a buffer that is not as it prefers. */
    if (region.offset % (is_output ? kOutputAlignment : kInputAlignment) != 0 ||
        region.bytes % (is_output ? kOutputPadding : kInputPadding) != 0) {
      standin_copied(bytes_of(&model->operands[model->ports[i]]));
    }
    if (!is_output) continue;
    bool overlaps = false;
    for (uint32_t j = 0; j < i; ++j) overlaps |= overlap(region, execution->ports[j]);
    for (uint32_t j = 0; j < model->operand_count; ++j) {
      overlaps |= overlap(region, model->operands[j].region);
    }
    standin_require(!overlaps, "an output overlaps no input, output or constant");
    memset(region.memory->data + region.offset, 0x7b, region.bytes);
  }
}

static uint64_t digest_of_inputs(const ANeuralNetworksExecution* execution) {
  uint64_t digest = 0;
  for (uint32_t i = 0; i < execution->compilation->model->input_count; ++i) {
    const Region region = execution->ports[i];
    for (size_t at = 0; at < region.bytes; ++at) {
      digest = digest * 1000003 + (uint8_t)region.memory->data[region.offset + at];
    }
  }
  return digest;
}

/* If it is set, each computation calls this, as another thread might. */
void (*meanwhile)(void);

static int complete(ANeuralNetworksExecution* execution, const char* function) {
  const ANeuralNetworksModel* model = execution->compilation->model;
  const uint64_t digest = digest_of_inputs(execution);
  const char* setting = getenv("NNAPI_STANDIN_MS");
  const long ms = setting ? atol(setting) : 1;
  nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
  if (meanwhile) meanwhile();
  standin_require(digest_of_inputs(execution) == digest,
                  "inputs do not change during a computation");
  execution->state = kCompleted;
  if (standin_fails(function)) return NN(OP_FAILED);
  standin_enter();
  Operand* operands = malloc(model->operand_count * sizeof *operands);
  memcpy(operands, model->operands, model->operand_count * sizeof *operands);
  for (uint32_t i = 0; i < port_count(model); ++i) {
    operands[model->ports[i]].data = execution->ports[i].memory->data + execution->ports[i].offset;
  }
  for (uint32_t i = 0; i < model->operation_count; ++i) {
    Operand* result = &operands[model->operations[i].output];
    if (!result->is_output) result->data = malloc(bytes_of(result));
    run(&(Call){&model->operations[i], operands, true});
  }
  for (uint32_t i = 0; i < model->operand_count; ++i) {
    if (operands[i].role == kResult && !operands[i].is_output) free(operands[i].data);
  }
  free(operands);
  standin_leave();
  return NN(NO_ERROR);
}

int ANeuralNetworksExecution_compute(ANeuralNetworksExecution* execution) {
  begin(execution, "compute");
  return complete(execution, __func__);
}

int ANeuralNetworksExecution_burstCompute(ANeuralNetworksExecution* execution,
                                          ANeuralNetworksBurst* burst) {
  standin_require(burst->compilation == execution->compilation, "a burst serves one compilation");
  begin(execution, "burstCompute");
  return complete(execution, __func__);
}

void ANeuralNetworksExecution_free(ANeuralNetworksExecution* execution) {
  if (!execution) return;
  standin_require(execution->state != kComputing, "an execution outlives its computation");
  for (uint32_t i = 0; i < port_count(execution->compilation->model); ++i) {
    if (execution->ports[i].memory) --execution->ports[i].memory->users;
  }
  --execution->compilation->users;
  free_object(execution);
}
