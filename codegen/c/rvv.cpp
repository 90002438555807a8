// Each Vector loop is one group of registers that holds it on the shortest machine, of 128 bits.
// Longer registers leave lanes unused, so the same code is right on all of them.
#include "rvv.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

#include "plait/ir/rewrite.h"

namespace plait::codegen::c {
namespace {

constexpr std::string_view kPreamble =
    R"(#if !defined(__riscv_v_intrinsic) || __riscv_v_min_vlen < 128
#error "this code needs RISC-V's vectors: build it with clang and -march=rv32gcv or the like"
#endif
#include <riscv_vector.h>

)";

constexpr int64_t kRegisterBytes = 16, kMaxGroup = 8;

int bits_of(DType type) { return 8 * byte_size(type); }

// Every type has room for the same number of lanes, so that one converts to another.
int64_t room_for(int64_t lanes) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::max(lanes, kRegisterBytes))));
}

int64_t group_of(DType type, int64_t lanes) {
  return room_for(lanes) * byte_size(type) / kRegisterBytes;
}

bool has_vectors(DType type, int64_t lanes) {
  return (type == DType::Float32 || (is_integer(type) && byte_size(type) <= 4)) &&
         group_of(type, lanes) <= kMaxGroup;
}

// Such as "i32m4", and "vint32m4_t".
std::string suffix(DType type, int64_t lanes) {
  return fmt::format("{}{}m{}", name_of(type)[0], bits_of(type), group_of(type, lanes));
}
std::string vector_type(DType type, int64_t lanes) {
  return fmt::format("v{}m{}_t", name_of(type), group_of(type, lanes));
}

DType integer_of(int bytes, bool has_sign) {
  if (bytes == 1) return has_sign ? DType::Int8 : DType::UInt8;
  if (bytes == 2) return has_sign ? DType::Int16 : DType::UInt16;
  return has_sign ? DType::Int32 : DType::UInt32;
}

// The same number as an int16, or null.
Expr as_halfword(const Expr& word) {
  if (word->dtype != DType::Int32) return {};
  if (has_literal(word, Op::Sub)) {
    const Expr& wide = word->operands[0];
    const Expr& zero_point = word->operands[1];
    const bool fits = wide->kind == ExprKind::Cast && byte_size(wide->operands[0]->dtype) == 1 &&
                      std::abs(zero_point->value.as_int()) < (1 << 14);
    return fits ? cast(DType::Int16, wide->operands[0]) - cast(DType::Int16, zero_point) : Expr();
  }
  if (word->kind != ExprKind::Cast) return {};
  const Expr& narrow = word->operands[0];
  return narrow->dtype == DType::Int16 || byte_size(narrow->dtype) == 1 ? cast(DType::Int16, narrow)
                                                                        : Expr();
}

const char* stem_for(Op op, DType type) {
  const bool is_real = is_float(type);
  switch (op) {
    case Op::Add: return is_real ? "vfadd" : "vadd";
    case Op::Sub: return is_real ? "vfsub" : "vsub";
    case Op::Mul: return is_real ? "vfmul" : "vmul";
    case Op::Div: return is_real ? "vfdiv" : nullptr;
    case Op::Min: return is_signed(type) ? "vmin" : "vminu";
    case Op::Max: return is_signed(type) ? "vmax" : "vmaxu";
    case Op::And: return "vand";
    case Op::Or: return "vor";
    case Op::Xor: return "vxor";
    default: return nullptr;
  }
}

// Names each node as a vector. An empty name means that it has no instruction.
class VectorWriter {
 public:
  VectorWriter(Frame& frame, const Var& lane) : frame_(frame), lane_(lane), lanes_(lane.extent()) {}

  bool write(const StmtNode& store, Lines& lines) {
    const std::string result = store.combine ? combined(store) : value(store.value);
    if (result.empty() || !put(store.buffer, store.index, result)) return false;
    lines.add("{");
    lines.indent(lines_);
    lines.add("}");
    return true;
  }

  /// With `spills`, to the array even if the vector has a variable.
  bool put(const Buffer& buffer, const Index& offset, const std::string& vector,
           bool spills = false) {
    if (const std::string name = variable(buffer, offset); !name.empty() && !spills) {
      lines_.add(fmt::format("{} = {};", name, vector));
      return true;
    }
    const std::string place = address(buffer, offset);
    if (place.empty()) return false;
    lines_.add(fmt::format("__riscv_vs{}e{}_v_{}({}, {}, {});",
                           offset.stride(lane_) == 1 ? "" : "s", bits_of(buffer->dtype),
                           suffix(buffer->dtype, lanes_), place, vector, lanes_));
    return true;
  }

  std::string variable(const Buffer& buffer, const Index& offset) const {
    const auto found = frame_.vectors.find({buffer, (offset - lane_).constant()});
    return found == frame_.vectors.end() ? "" : found->second;
  }

  const Lines& lines() const { return lines_; }

 private:
  using Names = std::vector<std::string>;

  std::string define(DType type, const std::string& code) {
    const std::string name = fmt::format("lanes{}", count_++);
    lines_.add(fmt::format("const {} {} = {};", vector_type(type, lanes_), name, code));
    return name;
  }

  // The overloaded intrinsics, which go by their operands' types.
  std::string call(DType type, std::string_view stem, const Names& operands) {
    if (std::ranges::count(operands, "") > 0 || !has_vectors(type, lanes_)) return "";
    return define(type, fmt::format("__riscv_{}({}, {})", stem, fmt::join(operands, ", "), lanes_));
  }

  std::string reinterpret(DType type, const std::string& vector) {
    if (vector.empty()) return "";
    return define(type, fmt::format("__riscv_vreinterpret_{}({})", suffix(type, lanes_), vector));
  }

  // With the stride, if it is not one element.
  std::string address(const Buffer& buffer, const Index& offset) {
    const int64_t stride = offset.stride(lane_).value_or(0);
    if (stride == 0 || offset.is_checked()) return "";
    const Index first = offset - (Index(lane_) * stride);
    const std::string start = '&' + ExpressionWriter::lone_element(frame_, buffer, first).text;
    return stride == 1 ? start : fmt::format("{}, {}", start, stride * byte_size(buffer->dtype));
  }

  std::string scalar(const Expr& expr) {
    const Code code = ExpressionWriter(frame_, {.value = expr}, lines_).value(expr);
    const std::string name = fmt::format("lanes{}", count_++);
    lines_.add(fmt::format("const {} {} = {};", type_name(expr->dtype), name, code.text));
    return name;
  }

  // Most instructions take a scalar on the right.
  std::string either(const Expr& expr) {
    return depends_on(expr, lane_) ? value(expr) : scalar(expr);
  }

  std::string value(const Expr& expr) {
    if (const auto found = names_.find(expr->digest); found != names_.end()) return found->second;
    return names_[expr->digest] = has_vectors(expr->dtype, lanes_) ? compute(expr) : "";
  }

  std::string load(const Expr& element) {
    const Index& offset = element->indices[0];
    if (std::string name = variable(element->buffer, offset); !name.empty()) return name;
    const DType type = element->dtype;
    return call(type,
                fmt::format("vl{}e{}_v_{}", offset.stride(lane_) == 1 ? "" : "s", bits_of(type),
                            suffix(type, lanes_)),
                {address(element->buffer, offset)});
  }

  std::string convert(DType to, const Expr& operand) {
    DType from = operand->dtype;
    if (!is_integer(from)) return "";
    if (to == DType::Float32)
      return call(to, "vfcvt_f", {value(cast(integer_of(4, is_signed(from)), operand))});
    std::string vector = value(operand);
    if (const int factor = byte_size(to) / byte_size(from); factor > 1) {
      const std::string stem = fmt::format("v{}ext_vf{}", is_signed(from) ? 's' : 'z', factor);
      from = integer_of(byte_size(to), is_signed(from));
      vector = call(from, stem, {vector});
    }
    while (byte_size(from) > byte_size(to)) {
      from = integer_of(byte_size(from) / 2, is_signed(from));
      vector = call(from, "vncvt_x", {vector});
    }
    return from == to ? vector : reinterpret(to, vector);
  }

  // Rounding adds the top bit of the low word.
  std::string high_product(const HighProduct& product) {
    const Names factors{value(product.left), either(product.right)};
    std::string high = call(DType::Int32, "vmulh", factors);
    if (product.addend == 0) return high;
    const std::string low = call(DType::Int32, "vmul", factors);
    return call(DType::Int32, "vsub", {high, call(DType::Int32, "vsra", {low, "31"})});
  }

  std::string shift(const Expr& expr) {
    const Expr& count = expr->operands[1];
    if (!frame_.facts.is_shift_count(count)) return "";
    return call(expr->dtype, expr->op == Op::ShiftLeft ? "vsll" : "vsra",
                {value(expr->operands[0]), either(cast(DType::UInt32, count))});
  }

  // The instructions for these would drop a NaN.
  std::string float_extreme(const Expr& expr) {
    const std::string left = value(expr->operands[0]);
    const std::string right = value(expr->operands[1]);
    if (left.empty() || right.empty()) return "";
    const std::string takes_left = fmt::format(
        "__riscv_vmor(__riscv_vmf{2}({0}, {1}, {3}), __riscv_vmfne({0}, {0}, {3}), {3})", left,
        right, expr->op == Op::Min ? "lt" : "gt", lanes_);
    return call(expr->dtype, "vmerge", {right, left, takes_left});
  }

  std::string compute(const Expr& expr) {
    const DType type = expr->dtype;
    if (!depends_on(expr, lane_)) {
      return call(type, (is_float(type) ? "vfmv_v_f_" : "vmv_v_x_") + suffix(type, lanes_),
                  {scalar(expr)});
    }
    if (const auto product = match_rounded_high_product(expr)) return high_product(*product);
    if (expr->kind == ExprKind::Load) return load(expr);
    if (expr->kind == ExprKind::Cast) return convert(type, expr->operands[0]);
    if (expr->kind != ExprKind::Apply) return "";
    if (expr->op == Op::ShiftLeft || expr->op == Op::ShiftRight) return shift(expr);
    if (is_float(type) && (expr->op == Op::Min || expr->op == Op::Max)) return float_extreme(expr);
    const char* stem = stem_for(expr->op, type);
    if (stem == nullptr) return "";
    return call(type, stem, {value(expr->operands[0]), either(expr->operands[1])});
  }

  std::string combined(const StmtNode& store) {
    const Expr old = plait::load(store.buffer, store.index);
    const Op op = store.combine.value_or(Op::Add);
    if (!depends_on(old, lane_)) return "";
    if (op != Op::Add || !is_apply(store.value, Op::Mul)) return value(apply(op, old, store.value));
    Expr left = store.value->operands[0];
    Expr right = store.value->operands[1];
    if (!depends_on(right, lane_)) std::swap(left, right);
    const char* stem = is_float(old->dtype) ? "vfmacc" : "vmacc";
    if (as_halfword(left) && as_halfword(right)) {
      stem = "vwmacc";
      left = as_halfword(left);
      right = as_halfword(right);
    }
    return call(old->dtype, stem, {value(old), either(left), value(right)});
  }

  Frame& frame_;
  const Var& lane_;
  int64_t lanes_;
  Lines lines_;
  std::map<Digest, std::string> names_;
  int count_ = 0;
};

bool try_to_write(Frame& frame, const StmtNode& vector, Lines& lines) {
  return vector.body()->kind == StmtKind::Store &&
         VectorWriter(frame, vector.var).write(*vector.body(), lines);
}

// On a frame of its own, so that an attempt that fails leaves no unused helper or variable.
bool has_instructions(const Frame& frame, const StmtNode& vector) {
  Library library(frame.library.machine());
  Frame trial{library, frame.facts, frame.index_type, [](const Var&) { return std::string("i"); },
              [](const Buffer&) { return Code{"p"}; }};
  Lines lines;
  return try_to_write(trial, vector, lines);
}

// Adds the length of each vector of `local` that `stmt` uses, by its offset. False for any other
// use.
bool find_vectors(const Frame& frame, const Stmt& stmt, const Buffer& local,
                  std::map<int64_t, int64_t>& vectors) {
  const bool is_vector = stmt->loop == LoopKind::Vector;
  if (!is_vector && !stmt->children.empty()) {
    return std::ranges::all_of(stmt->children, [&](const Stmt& child) {
      return find_vectors(frame, child, local, vectors);
    });
  }
  bool suits = true;
  visit_accesses(stmt, [&](const Address& address, bool is_store) {
    if (address.buffer != local) return;
    const Index first = is_vector ? address.offset - stmt->var : Index();
    suits = suits && is_vector && first.is_constant() &&
            has_vectors(local->dtype, stmt->var.extent()) &&
            vectors.try_emplace(first.constant(), stmt->var.extent()).first->second ==
                stmt->var.extent() &&
            (!is_store || has_instructions(frame, *stmt));
  });
  return suits;
}

}  // namespace

std::string_view rvv_preamble() { return kPreamble; }

bool write_rvv_vector(Frame& frame, const StmtNode& vector, Lines& lines) {
  if (has_instructions(frame, vector)) return try_to_write(frame, vector, lines);
  VectorWriter spiller(frame, vector.var);
  visit_accesses(vector.body(), [&](const Address& address, bool) {
    if (const std::string name = spiller.variable(address.buffer, address.offset); !name.empty())
      spiller.put(address.buffer, address.offset, name, true);
  });
  lines.append(spiller.lines());
  return false;
}

Lines declare_rvv_variables(Frame& frame, const StmtNode& allocation, std::string_view name) {
  const Buffer& local = allocation.buffer;
  std::map<int64_t, int64_t> vectors;
  const auto overlap = [](const auto& one, const auto& next) {
    return one.first + one.second > next.first;
  };
  Lines lines;
  if (!find_vectors(frame, allocation.body(), local, vectors) ||
      std::ranges::adjacent_find(vectors, overlap) != vectors.end())
    return lines;
  for (const auto& [offset, lanes] : vectors) {
    const std::string variable = fmt::format("{}_at{}", name, offset);
    frame.vectors[{local, offset}] = variable;
    lines.add(fmt::format("{} {} = __riscv_vundefined_{}();", vector_type(local->dtype, lanes),
                          variable, suffix(local->dtype, lanes)));
  }
  return lines;
}

}  // namespace plait::codegen::c
