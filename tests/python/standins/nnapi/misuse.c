/* Runs one quantized convolution on the stand-in, with the mistake that the argument names. Prints
   the rule that was broken, or else the result and the bytes that were copied. */
#define _POSIX_C_SOURCE 200809L
#include <android/sharedmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../standin.h"
#include "stub_nnapi_library.h"

#define DECLARE(result, name, parameters) result ANeuralNetworks##name parameters;
STUB_NNAPI_FUNCTIONS(DECLARE)
#define NN(name) ANEURALNETWORKS_##name

enum { kBytes = 4096, kFilter = 0, kBias = 64, kInput = 256, kOutput = 512 };

static const char* mistake;
static size_t copied;

int standin_fails(const char* call) { return call == NULL; }
void standin_copied(size_t bytes) { copied += bytes; }
void standin_acquired(void) {}
void standin_released(void) {}
void standin_enter(void) {}
void standin_leave(void) {}
void standin_require(int holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "%s", rule);
  _Exit(1);
}

static bool is(const char* name) { return strcmp(mistake, name) == 0; }

static void add(ANeuralNetworksModel* model, int32_t type, uint32_t rank, const uint32_t* shape,
                float scale, int32_t zero_point) {
  ANeuralNetworksModel_addOperand(
      model, &(ANeuralNetworksOperandType){type, rank, shape, scale, zero_point});
}

static ANeuralNetworksModel* build(const ANeuralNetworksMemory* memory) {
  const int32_t int8 = NN(TENSOR_QUANT8_ASYMM_SIGNED);
  ANeuralNetworksModel* model;
  ANeuralNetworksModel_create(&model);
  add(model, int8, 4, (uint32_t[]){1, 1, 4, 1}, 0.5f, is("zero point") ? 128 : 0);
  add(model, is("filter type") ? NN(TENSOR_QUANT8_ASYMM) : int8, 4, (uint32_t[]){1, 1, 2, 1}, 2, 0);
  add(model, NN(TENSOR_INT32), 1, (uint32_t[]){1}, is("bias scale") ? 0.5f : 1, 0);
  ANeuralNetworksModel_setOperandValueFromMemory(model, 1, memory, kFilter, 2 + is("long filter"));
  ANeuralNetworksModel_setOperandValueFromMemory(model, 2, memory, kBias + is("odd bias"), 4);
  const bool swaps = is("rows first");
  const int32_t parameters[] = {is("wide padding") ? 2 : 0, 0, 0, 0, 2 - swaps, 1 + swaps, 0};
  for (int i = 0; i < 7; ++i) {
    add(model, is("float stride") && i == 4 ? NN(FLOAT32) : NN(INT32), 0, NULL, 0, 0);
    ANeuralNetworksModel_setOperandValue(model, 3 + i, &parameters[i], sizeof parameters[i]);
  }
  add(model, int8, 4, (uint32_t[]){1, 1, 2, 1}, 1, 0);
  const uint32_t all[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  ANeuralNetworksModel_addOperation(model, NN(CONV_2D), 10 - is("no activation"), all, 1, all + 10);
  ANeuralNetworksModel_identifyInputsAndOutputs(model, 1 + is("constant input"), all, 1, all + 10);
  if (!is("unfinished")) ANeuralNetworksModel_finish(model);
  return model;
}

static ANeuralNetworksExecution* bind(ANeuralNetworksCompilation* compilation,
                                      const ANeuralNetworksMemory* memory) {
  ANeuralNetworksExecution* execution;
  ANeuralNetworksExecution_create(compilation, &execution);
  ANeuralNetworksExecution_setReusable(execution, !is("not reusable"));
  ANeuralNetworksExecution_enableInputAndOutputPadding(execution, !is("padding not enabled"));
  for (int i = 0; i <= is("bound twice"); ++i) {
    ANeuralNetworksExecution_setInputFromMemory(execution, 0, NULL, memory, kInput,
                                                is("short input") ? 3
                                                : is("unpadded")  ? 4
                                                                  : 128);
  }
  const size_t offset = is("in place") ? kInput : is("over weights") ? kBias : kOutput;
  if (!is("unbound")) {
    ANeuralNetworksExecution_setOutputFromMemory(execution, is("operand index") ? 10 : 0, NULL,
                                                 memory, is("past the end") ? kBytes : offset, 32);
  }
  return execution;
}

extern void (*meanwhile)(void);
static int8_t* block;
static ANeuralNetworksExecution* execution;

static void interfere(void) {
  if (is("started twice")) ANeuralNetworksExecution_compute(execution);
  if (is("input written")) ++block[kInput];
  if (is("execution freed")) ANeuralNetworksExecution_free(execution);
}

int main(int count, char** arguments) {
  mistake = count > 1 ? arguments[1] : "";
  const int descriptor = ASharedMemory_create("misuse", kBytes);
  block = mmap(NULL, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  memcpy(block + kFilter, (int8_t[]){10, 1}, 2);
  memcpy(block + kBias, (int32_t[]){-100}, 4);
  memcpy(block + kInput, (int8_t[]){1, 2, 3, 4}, 4);
  ANeuralNetworksMemory* memory;
  const size_t skipped = is("off a page") ? 64 : 0;
  ANeuralNetworksMemory_createFromFd(kBytes + is("past the file") - skipped,
                                     is("read only") ? PROT_READ : PROT_READ | PROT_WRITE,
                                     descriptor, skipped, &memory);
  ANeuralNetworksModel* model = build(memory);
  ANeuralNetworksCompilation* compilation;
  ANeuralNetworksCompilation_create(model, &compilation);
  ANeuralNetworksCompilation_finish(compilation);
  execution = bind(compilation, memory);
  if (is("timeout")) ANeuralNetworksExecution_setTimeout(execution, 1);

  ANeuralNetworksExecution_compute(execution);
  meanwhile = interfere;
  ANeuralNetworksExecution_compute(execution);
  printf("%d %d, %zu copied", block[kOutput], block[kOutput + 1], copied);

  if (is("memory freed")) ANeuralNetworksMemory_free(memory);
  if (is("model freed")) ANeuralNetworksModel_free(model);
  if (is("compilation freed")) ANeuralNetworksCompilation_free(compilation);
  ANeuralNetworksExecution_free(execution);
  ANeuralNetworksCompilation_free(compilation);
  ANeuralNetworksModel_free(model);
  ANeuralNetworksMemory_free(memory);
  if (!is("left open")) close(descriptor);
  if (!is("left mapped")) munmap(block, kBytes);
  return 0;
}
