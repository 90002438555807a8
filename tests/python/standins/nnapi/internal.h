/* A strict stand-in for libneuralnetworks.so. It computes results from the operands that it is
   given, and ends the program where the real one would return an error or leave the outcome
   undefined. It takes static shapes, explicit padding and NHWC only.

   NNAPI_STANDIN_LEVEL is the feature level that it reports, by default that of level 6.
   NNAPI_STANDIN_LOG is a file that gets a line for each compilation and each computation. */
#ifndef STANDIN_NNAPI_INTERNAL_H
#define STANDIN_NNAPI_INTERNAL_H

#include <android/NeuralNetworks.h>

#include "../standin.h"

#define NN(name) ANEURALNETWORKS_##name
/* Starts each function that returns a status. */
#define MAY_FAIL() \
  if (standin_fails(__func__)) return NN(OP_FAILED)

enum { kMaxRank = 4 };
/* Above the usual 64 bytes, and all different, so that a stub has to ask. */
enum { kInputAlignment = 256, kOutputAlignment = 512, kInputPadding = 128, kOutputPadding = 32 };

struct ANeuralNetworksMemory {
  char* data;
  size_t bytes;
  bool is_writable;
  /* Of the file, since two memories may map the same one. */
  uint64_t inode, offset;
  int users;
};

typedef struct Region {
  ANeuralNetworksMemory* memory;
  size_t offset, bytes;
} Region;

typedef enum Role { kUnset, kConstant, kInput, kResult } Role;

typedef struct Operand {
  int32_t type;
  int rank, shape[kMaxRank];
  float scale;
  int zero_point;
  float* channel_scales;
  int channel_axis;
  Role role;
  bool is_output;
  Region region; /* Of a constant that is in a memory. */
  void* data;
} Operand;

typedef struct Operation {
  int32_t code;
  uint32_t input_count, *inputs, output;
} Operation;

struct ANeuralNetworksModel {
  Operand* operands;
  Operation* operations;
  uint32_t operand_count, operation_count;
  uint32_t input_count, output_count, *ports; /* Inputs, then outputs. */
  bool is_relaxed, is_finished;
  int users;
};

struct ANeuralNetworksCompilation {
  ANeuralNetworksModel* model;
  int32_t preference;
  char devices[64], cache[256];
  bool is_finished;
  int users;
};

/* An operation and its operands. Unless it `computes`, only constants have data, and it is only
   checked. */
typedef struct Call {
  const Operation* operation;
  const Operand* operands;
  bool computes;
} Call;

int64_t ANeuralNetworks_getRuntimeFeatureLevel(void);

/* objects.c */
void* new_object(size_t bytes);
void free_object(void* object);
/* Takes a user's share of `memory`. */
Region region_of(const ANeuralNetworksMemory* memory, size_t offset, size_t bytes,
                 const Operand* operand);
bool overlap(Region a, Region b);

/* compilation.c */
void log_line(const char* format, ...);
/* Takes a user's share. */
ANeuralNetworksCompilation* use(ANeuralNetworksCompilation* compilation);

/* operands.c */
bool is_quantized(const Operand* operand);
size_t element_bytes(const Operand* operand);
size_t elements_of(const Operand* operand);
size_t bytes_of(const Operand* operand);
/* An element as it is stored. A quantized one saturates. */
double load(const Operand* operand, size_t position);
void store(const Operand* operand, size_t position, double value);
/* What an element stands for. */
double load_real(const Operand* operand, size_t position);
void store_real(const Operand* operand, size_t position, double value);
/* Between a position and an index on each axis. An extent of 1 broadcasts, from the last axis. */
void unravel(const Operand* operand, size_t position, int at[kMaxRank]);
size_t ravel(const Operand* operand, int rank, const int at[kMaxRank]);
/* With TFLite's two roundings. */
int32_t rescale(int64_t value, double multiplier);
double activate(const Operand* result, int activation, double stored);

/* Each of these checks what it gives. */
const Operand* input(const Call* call, uint32_t position);
const Operand* activations(const Call* call, uint32_t position);
const Operand* result_of(const Call* call, int32_t type, int rank, const int* shape);
double scalar(const Call* call, uint32_t position, int32_t type);
int integer(const Call* call, uint32_t position);
int activation_of(const Call* call, uint32_t position);
int axis_of(int axis, int rank);
const int32_t* integers(const Call* call, uint32_t position, size_t count);
void require_inputs(const Call* call, uint32_t least, uint32_t most);
void require_channels_last(const Call* call, uint32_t position);
void require_stored_alike(const Operand* a, const Operand* b);

/* Each returns false if the operation is not among its own. */
bool run_layer(const Call* call);
bool run_arithmetic(const Call* call);
bool run_movement(const Call* call);
void run(const Call* call);

#endif
