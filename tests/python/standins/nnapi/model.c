/* Building a model. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static void* copy_of(const void* data, size_t bytes) { return memcpy(malloc(bytes), data, bytes); }

static void require_open(const ANeuralNetworksModel* model) {
  standin_require(!model->is_finished, "a finished model does not change");
}

static Operand* operand_at(ANeuralNetworksModel* model, uint32_t index) {
  require_open(model);
  standin_require(index < model->operand_count, "an operand is added before it is used");
  return &model->operands[index];
}

static Operand* assign(ANeuralNetworksModel* model, uint32_t index, Role role) {
  Operand* operand = operand_at(model, index);
  standin_require(operand->role == kUnset, "an operand is one of input, constant and result");
  operand->role = role;
  return operand;
}

int ANeuralNetworksModel_create(ANeuralNetworksModel** model) {
  *model = NULL;
  MAY_FAIL();
  *model = new_object(sizeof **model);
  return NN(NO_ERROR);
}

static bool is_quantized_well(const ANeuralNetworksOperandType* type) {
  const int zero = type->zeroPoint;
  switch (type->type) {
    case NN(TENSOR_QUANT8_ASYMM): return type->scale > 0 && zero >= 0 && zero <= 255;
    case NN(TENSOR_QUANT8_ASYMM_SIGNED): return type->scale > 0 && zero >= -128 && zero <= 127;
    case NN(TENSOR_INT32): return type->scale >= 0 && zero == 0;
    default: return type->scale == 0 && zero == 0;
  }
}

int ANeuralNetworksModel_addOperand(ANeuralNetworksModel* model,
                                    const ANeuralNetworksOperandType* type) {
  MAY_FAIL();
  require_open(model);
  const uint32_t rank = type->dimensionCount;
  if (type->type == NN(FLOAT32) || type->type == NN(INT32) || type->type == NN(BOOL)) {
    standin_require(rank == 0 && !type->dimensions, "a scalar has no dimensions");
  } else {
    standin_require(rank >= 1 && rank <= kMaxRank, "a tensor has 1 to 4 axes");
  }
  standin_require(is_quantized_well(type), "a scale and a zero point suit their type");
  Operand operand = {
      .type = type->type, .rank = (int)rank, .scale = type->scale, .zero_point = type->zeroPoint};
  for (uint32_t d = 0; d < rank; ++d) {
    standin_require(type->dimensions[d] > 0, "every extent is known");
    operand.shape[d] = (int)type->dimensions[d];
  }
  standin_require(element_bytes(&operand) > 0, "an operand's type is known");
  const uint32_t count = model->operand_count++;
  if (count % 64 == 0) model->operands = realloc(model->operands, (count + 64) * sizeof operand);
  model->operands[count] = operand;
  return NN(NO_ERROR);
}

static Operand* assign_constant(ANeuralNetworksModel* model, int32_t index, size_t length) {
  Operand* operand = assign(model, (uint32_t)index, kConstant);
  standin_require(length == bytes_of(operand), "a constant has its operand's size");
  return operand;
}

int ANeuralNetworksModel_setOperandValue(ANeuralNetworksModel* model, int32_t index,
                                         const void* buffer, size_t length) {
  MAY_FAIL();
  /* The real one would copy such a value into shared memory when the model is finished. */
  standin_require(length <= NN(MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES),
                  "a constant of over 128 bytes is in a memory");
  assign_constant(model, index, length)->data = copy_of(buffer, length);
  return NN(NO_ERROR);
}

int ANeuralNetworksModel_setOperandValueFromMemory(ANeuralNetworksModel* model, int32_t index,
                                                   const ANeuralNetworksMemory* memory,
                                                   size_t offset, size_t length) {
  MAY_FAIL();
  Operand* operand = assign_constant(model, index, length);
  operand->region = region_of(memory, offset, length, operand);
  operand->data = memory->data + offset;
  return NN(NO_ERROR);
}

int ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(
    ANeuralNetworksModel* model, int32_t index,
    const ANeuralNetworksSymmPerChannelQuantParams* channels) {
  MAY_FAIL();
  Operand* operand = operand_at(model, (uint32_t)index);
  standin_require(operand->type == NN(TENSOR_QUANT8_SYMM_PER_CHANNEL) && !operand->channel_scales &&
                      channels->channelDim < (uint32_t)operand->rank &&
                      channels->scaleCount == (uint32_t)operand->shape[channels->channelDim],
                  "a per-channel tensor has one scale for each channel");
  for (uint32_t i = 0; i < channels->scaleCount; ++i) {
    standin_require(channels->scales[i] > 0, "a channel's scale is positive");
  }
  operand->channel_axis = (int)channels->channelDim;
  operand->channel_scales = copy_of(channels->scales, channels->scaleCount * sizeof(float));
  return NN(NO_ERROR);
}

int ANeuralNetworksModel_addOperation(ANeuralNetworksModel* model,
                                      ANeuralNetworksOperationType type, uint32_t input_count,
                                      const uint32_t* inputs, uint32_t output_count,
                                      const uint32_t* outputs) {
  MAY_FAIL();
  standin_require(input_count > 0 && output_count == 1, "an operation has inputs and one output");
  for (uint32_t i = 0; i < input_count; ++i) operand_at(model, inputs[i]);
  assign(model, outputs[0], kResult);
  model->operations = realloc(model->operations, (model->operation_count + 1) * sizeof(Operation));
  model->operations[model->operation_count++] =
      (Operation){type, input_count, copy_of(inputs, input_count * sizeof *inputs), outputs[0]};
  return NN(NO_ERROR);
}

int ANeuralNetworksModel_identifyInputsAndOutputs(ANeuralNetworksModel* model, uint32_t input_count,
                                                  const uint32_t* inputs, uint32_t output_count,
                                                  const uint32_t* outputs) {
  MAY_FAIL();
  standin_require(!model->ports && input_count > 0 && output_count > 0,
                  "a model has one list of inputs and one of outputs, and neither is empty");
  model->input_count = input_count;
  model->output_count = output_count;
  model->ports = malloc((input_count + output_count) * sizeof *model->ports);
  for (uint32_t i = 0; i < input_count; ++i) assign(model, model->ports[i] = inputs[i], kInput);
  for (uint32_t i = 0; i < output_count; ++i) {
    Operand* operand = operand_at(model, model->ports[input_count + i] = outputs[i]);
    standin_require(operand->role == kResult && !operand->is_output,
                    "outputs are distinct results");
    operand->is_output = true;
  }
  return NN(NO_ERROR);
}

int ANeuralNetworksModel_relaxComputationFloat32toFloat16(ANeuralNetworksModel* model, bool allow) {
  MAY_FAIL();
  require_open(model);
  model->is_relaxed = allow;
  return NN(NO_ERROR);
}

void run(const Call* call) {
  standin_require(run_layer(call) || run_arithmetic(call) || run_movement(call),
                  "an operation's code is known");
}

int ANeuralNetworksModel_finish(ANeuralNetworksModel* model) {
  MAY_FAIL();
  require_open(model);
  standin_require(model->ports != NULL, "a model has inputs and outputs");
  bool* is_made = calloc(model->operand_count, sizeof *is_made);
  for (uint32_t i = 0; i < model->operation_count; ++i) {
    const Operation* operation = &model->operations[i];
    for (uint32_t j = 0; j < operation->input_count; ++j) {
      const Role role = model->operands[operation->inputs[j]].role;
      standin_require(role == kResult ? is_made[operation->inputs[j]] : role != kUnset,
                      "an operand has a value before it is read");
    }
    run(&(Call){operation, model->operands, false});
    is_made[operation->output] = true;
  }
  free(is_made);
  for (uint32_t i = 0; i < model->operand_count; ++i) {
    standin_require(model->operands[i].role != kUnset, "every operand has a value");
  }
  model->is_finished = true;
  return NN(NO_ERROR);
}

void ANeuralNetworksModel_free(ANeuralNetworksModel* model) {
  if (!model) return;
  standin_require(model->users == 0, "a model outlives its compilations");
  for (uint32_t i = 0; i < model->operand_count; ++i) {
    Operand* operand = &model->operands[i];
    if (operand->region.memory) {
      --operand->region.memory->users;
    } else {
      free(operand->data);
    }
    free(operand->channel_scales);
  }
  for (uint32_t i = 0; i < model->operation_count; ++i) free(model->operations[i].inputs);
  free(model->operands);
  free(model->operations);
  free(model->ports);
  free_object(model);
}
