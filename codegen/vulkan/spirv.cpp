// A TOSA graph as a SPIR-V 1.6 module, with SPV_ARM_graph and SPV_ARM_tensors.
#include <bit>
#include <map>
#include <string_view>

#include "plait/ir/error.h"
#include "vulkan/tosa.h"

namespace plait::codegen::tosa {
namespace {

using Words = std::vector<uint32_t>;

enum class Spv : uint32_t {
  Extension = 10,
  ExtInstImport = 11,
  ExtInst = 12,
  MemoryModel = 14,
  Capability = 17,
  TypeBool = 20,
  TypeInt = 21,
  TypeFloat = 22,
  TypeArray = 28,
  TypePointer = 32,
  ConstantTrue = 41,
  ConstantFalse = 42,
  Constant = 43,
  ConstantComposite = 44,
  Variable = 59,
  Decorate = 71,
  TypeTensor = 4163,
  GraphConstant = 4181,
  GraphEntryPoint = 4182,
  Graph = 4183,
  GraphInput = 4184,
  GraphSetOutput = 4185,
  GraphEnd = 4186,
  TypeGraph = 4190,
};

constexpr uint32_t kMagic = 0x07230203, kVersion = 0x00010600;
constexpr uint32_t kShader = 1, kInt8 = 39, kTensors = 4174, kGraph = 4191;
constexpr uint32_t kVulkanMemoryModelCapability = 5345;
constexpr uint32_t kLogicalAddressing = 0, kVulkanMemoryModel = 3;
constexpr uint32_t kUniformConstant = 0;
constexpr uint32_t kBinding = 33, kDescriptorSet = 34;

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Words words_of(std::string_view text) {
  Words words((text.size() / 4) + 1);
  for (size_t i = 0; i < text.size(); ++i) {
    words[i / 4] |= uint32_t{static_cast<uint8_t>(text[i])} << (8 * (i % 4));
  }
  return words;
}

void put(Words& section, Spv opcode, const Words& operands) {
  ensure(operands.size() < UINT16_MAX, "a SPIR-V instruction's length fits in 16 bits");
  section.push_back(((operands.size() + 1) << 16) | static_cast<uint32_t>(opcode));
  section.insert(section.end(), operands.begin(), operands.end());
}

class Writer {
 public:
  explicit Writer(const Graph& graph) : graph_(graph), ids_(graph.tensors.size()) {}

  Words module() {
    const uint32_t instruction_set = next_id_++;
    const uint32_t graph_id = next_id_++;
    const Words variables = declare_interface();
    const Words body = define_graph(graph_id, instruction_set);

    Words words{kMagic, kVersion, /*generator=*/0, /*bound=*/next_id_, /*schema=*/0};
    for (const uint32_t capability : {kShader, kVulkanMemoryModelCapability, kTensors, kGraph}) {
      put(words, Spv::Capability, {capability});
    }
    if (has_int8_) put(words, Spv::Capability, {kInt8});
    put(words, Spv::Extension, words_of("SPV_ARM_tensors"));
    put(words, Spv::Extension, words_of("SPV_ARM_graph"));
    put(words, Spv::ExtInstImport, Words{instruction_set} + words_of("TOSA.001000.1"));
    put(words, Spv::MemoryModel, {kLogicalAddressing, kVulkanMemoryModel});
    words = std::move(words) + decorations_ + declarations_;
    put(words, Spv::GraphEntryPoint, Words{graph_id} + words_of("main") + variables);
    return std::move(words) + body;
  }

 private:
  Words declare_interface() {
    Words variables;
    for (const auto* side : {&graph_.inputs, &graph_.outputs}) {
      for (const Id id : *side) {
        const uint32_t pointer = declare(Spv::TypePointer, {}, {kUniformConstant, type_of(id)});
        const uint32_t variable = next_id_++;
        const auto binding = static_cast<uint32_t>(variables.size());
        put(declarations_, Spv::Variable, {pointer, variable, kUniformConstant});
        put(decorations_, Spv::Decorate, {variable, kDescriptorSet, 0});
        put(decorations_, Spv::Decorate, {variable, kBinding, binding});
        variables.push_back(variable);
      }
    }
    return variables;
  }

  Words define_graph(uint32_t graph_id, uint32_t instruction_set) {
    Words signature{static_cast<uint32_t>(graph_.inputs.size())};
    for (const Id id : graph_.inputs) signature.push_back(type_of(id));
    for (const Id id : graph_.outputs) signature.push_back(type_of(id));
    Words body;
    put(body, Spv::Graph, {declare(Spv::TypeGraph, {}, signature), graph_id});
    for (int64_t index = 0; const Id id : graph_.inputs) {
      ids_[id] = next_id_++;
      put(body, Spv::GraphInput, {type_of(id), ids_[id], integer(index++)});
    }
    for (const auto& [opcode, operands, result] : graph_.instructions) {
      ids_[result] = next_id_++;
      Words words{type_of(result), ids_[result], instruction_set, static_cast<uint32_t>(opcode)};
      for (const Operand& operand : operands) {
        words.push_back(std::visit([&](auto held) { return value_of(held); }, operand));
      }
      put(body, Spv::ExtInst, words);
    }
    for (int64_t index = 0; const Id id : graph_.outputs) {
      put(body, Spv::GraphSetOutput, {ids_[id], integer(index++)});
    }
    put(body, Spv::GraphEnd, {});
    return body;
  }

  /// Declares a type or a constant once. Its id goes between `before` and `after`.
  uint32_t declare(Spv opcode, const Words& before, const Words& after) {
    const auto [entry, is_new] = declared_.try_emplace({opcode, before + after}, next_id_);
    if (is_new) put(declarations_, opcode, before + Words{next_id_++} + after);
    return entry->second;
  }

  uint32_t type_of(DType dtype) {
    if (dtype == DType::Bool) return declare(Spv::TypeBool, {}, {});
    const uint32_t bits = 8 * byte_size(dtype);
    if (is_float(dtype)) return declare(Spv::TypeFloat, {}, {bits});
    has_int8_ |= bits == 8;
    return declare(Spv::TypeInt, {}, {bits, /*signedness=*/0});
  }

  uint32_t type_of(Id id) {
    const auto& [dtype, shape] = graph_.tensors[id].type;
    const uint32_t rank = integer(std::ssize(shape));
    const uint32_t array = declare(Spv::TypeArray, {}, {type_of(DType::Int32), rank});
    Words extents;
    for (const int64_t extent : shape) extents.push_back(integer(extent));
    return declare(Spv::TypeTensor, {},
                   {type_of(dtype), rank, declare(Spv::ConstantComposite, {array}, extents)});
  }

  uint32_t integer(int64_t value) { return value_of(Scalar::from_int(DType::Int32, value)); }

  uint32_t value_of(Scalar scalar) {
    const DType dtype = scalar.dtype();
    const Words type{type_of(dtype)};
    if (dtype == DType::Bool) {
      return declare(scalar.as_int() != 0 ? Spv::ConstantTrue : Spv::ConstantFalse, type, {});
    }
    if (is_float(dtype)) {
      const auto value = static_cast<float>(scalar.as_float());
      return declare(Spv::Constant, type, {std::bit_cast<uint32_t>(value)});
    }
    const uint32_t mask = dtype == DType::Int8 ? UINT8_MAX : UINT32_MAX;
    return declare(Spv::Constant, type, {static_cast<uint32_t>(scalar.bits()) & mask});
  }

  uint32_t value_of(Id id) {
    const Tensor& tensor = graph_.tensors[id];
    if (!tensor.data) return ids_[id];
    if (!tensor.is_literal) {
      return declare(Spv::GraphConstant, {type_of(id)}, {static_cast<uint32_t>(id)});
    }
    Words elements;
    for (int64_t i = 0; i < tensor.data->size(); ++i) {
      elements.push_back(value_of(tensor.data->get(i)));
    }
    return declare(Spv::ConstantComposite, {type_of(id)}, elements);
  }

  const Graph& graph_;
  Words ids_;  // Of each input and result.
  uint32_t next_id_ = 1;
  bool has_int8_ = false;
  Words decorations_, declarations_;
  std::map<std::pair<Spv, Words>, uint32_t> declared_;
};

}  // namespace

std::vector<uint32_t> write_spirv(const Graph& graph) { return Writer(graph).module(); }

}  // namespace plait::codegen::tosa
