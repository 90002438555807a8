// The part of TOSA 1.0 that Plait emits, with the opcodes and operand order of SPIR-V's
// TOSA.001000.1 instruction set. Integers have no sign: an instruction says how it reads them.
//
//   %3: float32 (1, 5, 5, 3) = AVG_POOL2D kernel=[2, 2] stride=[2, 2] pad=[0, 0, 0, 0] ... %0
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plait/ir/array.h"

namespace plait::codegen::tosa {

enum class Opcode : uint32_t {
  AvgPool2d = 1,
  Conv2d = 2,
  DepthwiseConv2d = 4,
  MatMul = 6,
  MaxPool2d = 7,
  Clamp = 10,
  Sigmoid = 12,
  Tanh = 13,
  Add = 14,
  IntDiv = 19,
  Maximum = 25,
  Minimum = 26,
  Mul = 27,
  Sub = 29,
  Table = 30,
  Exp = 36,
  Reciprocal = 41,
  Select = 44,
  GreaterEqual = 47,
  ReduceMax = 50,
  ReduceSum = 53,
  Concat = 54,
  Pad = 55,
  Reshape = 56,
  Slice = 58,
  Transpose = 60,
  Gather = 61,
  Resize = 63,
  Rescale = 65,
};

// Values of attributes.
inline constexpr int64_t kAccumulateInt32 = 1, kAccumulateFloat32 = 3;
inline constexpr int64_t kPropagateNan = 1, kIgnoreNan = 2;
inline constexpr int64_t kSingleRound = 1, kDoubleRound = 3;
inline constexpr int64_t kNearest = 1;

/// The most that level 8K lets CONCAT join.
inline constexpr int64_t kMostJoined = 64;

struct Type {
  DType dtype = DType::Float32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

struct Tensor {
  Type type;
  std::optional<Array> data;  // Of a constant.
  /// The module spells out this constant, which has one axis. Others come with the pipeline.
  bool is_literal = false;
};

/// In Graph::tensors.
using Id = size_t;
using Operand = std::variant<Id, Scalar>;

struct Instruction {
  Opcode opcode = Opcode::Reshape;
  std::vector<Operand> operands;
  Id result = 0;
};

struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Instruction> instructions;
  std::vector<Id> inputs, outputs;
};

struct Violation {
  std::string message;
  /// The graph is TOSA, but asks for more than level 8K promises.
  bool is_limit = false;
};

/// The first rule that the graph breaks. Neither spirv-val nor a driver has to check any of them.
std::optional<Violation> verify(const Graph& graph);

/// A SPIR-V module whose entry point, "main", has the inputs and then the outputs as the bindings
/// of set 0. A constant that is not a literal is the graph constant with its Id.
std::vector<uint32_t> write_spirv(const Graph& graph);

}  // namespace plait::codegen::tosa
