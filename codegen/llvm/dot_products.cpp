// Selects vpmaddwd, VNNI's instructions or SDOT for
//
//   for t in 0..4 dot { for lane in 0..16 vector {
//     acc[lane] += int32(x[t]) * int32(w[4*lane + t]) } }
#include "dot_products.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>

#include "plait/ir/bit_field.h"
#include "plait/ir/rewrite.h"

namespace plait::codegen {
namespace {

namespace intrinsic = llvm::Intrinsic;

// For 128, 256 and 512 bits.
constexpr std::array<intrinsic::ID, 3> kHalfwordProducts{
    intrinsic::x86_sse2_pmadd_wd, intrinsic::x86_avx2_pmadd_wd, intrinsic::x86_avx512_pmaddw_d_512};
constexpr std::array<intrinsic::ID, 3> kHalfwordDots{intrinsic::x86_avx512_vpdpwssd_128,
                                                     intrinsic::x86_avx512_vpdpwssd_256,
                                                     intrinsic::x86_avx512_vpdpwssd_512};
constexpr std::array<intrinsic::ID, 3> kByteDots{intrinsic::x86_avx512_vpdpbusd_128,
                                                 intrinsic::x86_avx512_vpdpbusd_256,
                                                 intrinsic::x86_avx512_vpdpbusd_512};

/// An operand: a load, or some bits of each of its bytes.
struct Words {
  Expr load;
  DType dtype;
  std::optional<BitField> field;
};

/// What is under a widening, if it takes each lane's terms from neighbours.
std::optional<Words> words_of(const Expr& factor, const Var& term, const Var& lane) {
  if (factor->kind != ExprKind::Cast) return std::nullopt;
  const Expr& narrow = factor->operands[0];
  const bool is_recast = narrow->kind == ExprKind::Cast && narrow->dtype == DType::Int8;
  Words words{narrow, narrow->dtype, match_bit_field(is_recast ? narrow->operands[0] : narrow)};
  if (words.field) {
    const Expr& shift = words.field->shift;
    if (shift && (depends_on(shift, term) || depends_on(shift, lane))) return std::nullopt;
    words.load = words.field->byte;
  }
  if (words.load->kind != ExprKind::Load) return std::nullopt;
  const Index& offset = words.load->indices[0];
  const bool is_run = offset.stride(term) == 1 &&
                      (offset.stride(lane) == 0 || offset.stride(lane) == term.extent());
  return is_run && !offset.is_checked() ? std::optional(words) : std::nullopt;
}

/// Takes the field from all the bytes of each run at once. `shift` is an i8, or null.
Value* extract_fields(Builder& b, Value* runs, Value* shift, int64_t mask) {
  llvm::Type* run = runs->getType()->getScalarType();
  const auto spread = [&](Value* value) {
    return runs->getType()->isVectorTy() ? b.CreateVectorSplat(Builder::width_of(runs), value)
                                         : value;
  };
  Value* kept = llvm::ConstantInt::get(run, mask);
  if (shift != nullptr) {
    // A shift of 8 or more leaves nothing, and no bit comes from the next byte.
    Value* places =
        b.CreateZExt(b.CreateBinaryIntrinsic(intrinsic::umin, shift, b.getInt8(8)), run);
    kept = b.CreateAnd(kept, b.CreateLShr(llvm::ConstantInt::get(run, UINT8_MAX), places));
    runs = b.CreateLShr(runs, spread(places));
  }
  const llvm::APInt ones = llvm::APInt::getSplat(run->getIntegerBitWidth(), llvm::APInt(8, 1));
  return b.CreateAnd(runs, spread(b.CreateMul(kept, b.getInt(ones))));
}

/// Widens each pair of bytes to a pair of halfwords, and leaves words as they are.
Value* as_words(Builder& b, Value* runs) {
  if (runs->getType()->getScalarSizeInBits() == 32) return runs;
  const auto halves = [&](llvm::Type* type) {
    return llvm::FixedVectorType::get(type, 2 * Builder::width_of(runs));
  };
  Value* wide = b.CreateSExt(b.CreateBitCast(runs, halves(b.getInt8Ty())), halves(b.getInt16Ty()));
  return b.CreateBitCast(wide, Builder::shaped_like(b.getInt32Ty(), runs));
}

/// Calls an intrinsic on vectors of words, whatever elements it is declared with.
Value* call(Builder& b, intrinsic::ID id, llvm::ArrayRef<llvm::Type*> overload,
            llvm::ArrayRef<Value*> operands) {
  const llvm::FunctionType* type = intrinsic::getType(b.getContext(), id, overload);
  llvm::SmallVector<Value*, 3> arguments;
  for (Value* operand : operands) {
    arguments.push_back(b.CreateBitCast(operand, type->getParamType(arguments.size())));
  }
  return b.CreateIntrinsic(id, overload, arguments);
}

Value* add_products(Builder& b, DType type, Value* sums, Value* left, Value* right) {
  if (b.cpu().vector_dot == VectorDot::SignedBytes) {
    llvm::Type* bytes = llvm::FixedVectorType::get(b.getInt8Ty(), 16);
    return call(b, intrinsic::aarch64_neon_sdot, {sums->getType(), bytes}, {sums, right, left});
  }
  const int size = std::countr_zero(static_cast<unsigned>(Builder::width_of(sums) / 4));
  if (b.cpu().vector_dot == VectorDot::Halfwords) {
    return b.CreateAdd(sums, call(b, kHalfwordProducts.at(size), {}, {left, right}));
  }
  const auto& dots = type == DType::Int16 ? kHalfwordDots : kByteDots;
  return call(b, dots.at(size), {}, {sums, left, right});
}

}  // namespace

bool emit_dot_product(const StmtNode& loop, Builder& b, Memory& memory,
                      ExpressionEmitter& expressions) {
  const Stmt& vector = loop.body();
  if (vector->loop != LoopKind::Vector || loop.begin != 0 || loop.end != loop.var.extent()) {
    return false;
  }
  const Var& term = loop.var;
  const Var& lane = vector->var;
  const Conditions& conditions = vector->body()->conditions;
  const Stmt& update = conditions.empty() ? vector->body() : vector->body()->body();
  const auto is_on_lanes = [&](const Index& condition) { return condition.vars() == VarSet{lane}; };
  if (update->combine != Op::Add || update->value->dtype != DType::Int32 ||
      !is_apply(update->value, Op::Mul) || update->index.depends_on(term) ||
      update->index.stride(lane) != 1 || !std::ranges::all_of(conditions, is_on_lanes)) {
    return false;
  }
  std::optional<Words> left = words_of(update->value->operands[0], term, lane);
  std::optional<Words> right = words_of(update->value->operands[1], term, lane);
  if (!left || !right) return false;
  if (!has_dot_product(b.cpu().vector_dot, left->dtype, right->dtype)) std::swap(left, right);
  if (!has_dot_product(b.cpu().vector_dot, left->dtype, right->dtype) ||
      term.extent() * byte_size(left->dtype) != 4) {
    return false;
  }

  const ExpressionEmitter::Scope scope(expressions);
  expressions.bind_lanes(lane);
  if (!expressions.narrow(expressions.test(conditions).per_lane)) return true;
  const Lanes lanes = expressions.lanes();
  const auto words = [&](const Words& operand) -> Value* {
    const auto& [load, dtype, field] = operand;
    const Index first = substitute(load->indices[0], {{term, 0}});
    Value* runs = memory.load_runs(load->buffer, expressions.offset(first), lanes,
                                   static_cast<int>(term.extent()));
    if (runs == nullptr) return nullptr;
    if (field) {
      runs = extract_fields(b, runs, field->shift ? expressions.value(field->shift) : nullptr,
                            field->mask);
    }
    return as_words(b, runs);
  };
  std::array<Value*, 3> operands{nullptr, words(*left), words(*right)};
  if (operands[1] == nullptr || operands[2] == nullptr) return false;
  const Offset offset = expressions.offset(update->index);
  operands[0] = memory.load(update->buffer, offset, lanes);
  for (Value*& operand : operands) operand = b.broadcast(operand, lanes.width);
  Value* sums = b.by_registers(operands, [&](llvm::ArrayRef<Value*> parts) {
    return add_products(b, left->dtype, parts[0], parts[1], parts[2]);
  });
  memory.store(update->buffer, offset, sums, lanes);
  expressions.forget_loads();
  return true;
}

}  // namespace plait::codegen
