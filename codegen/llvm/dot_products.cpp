// Selects vpmaddwd, VNNI's instructions or SDOT for
//
//   for t in 0..4 dot { for lane in 0..16 vector {
//     acc[lane] += int32(x[t]) * int32(w[4*lane + t]) } }
#include "dot_products.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>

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

/// The load under a widening, if it takes each lane's terms from neighbours.
Expr words_of(const Expr& factor, const Var& term, const Var& lane) {
  if (factor->kind != ExprKind::Cast || factor->operands[0]->kind != ExprKind::Load) return {};
  const Expr& load = factor->operands[0];
  const Index& offset = load->indices[0];
  const bool is_run = offset.stride(term) == 1 &&
                      (offset.stride(lane) == 0 || offset.stride(lane) == term.extent());
  return is_run && !offset.is_checked() ? load : Expr();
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
  Expr left = words_of(update->value->operands[0], term, lane);
  Expr right = words_of(update->value->operands[1], term, lane);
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
  const auto words = [&](const Expr& load) {
    const Index first = substitute(load->indices[0], {{term, 0}});
    Value* runs = memory.load_runs(load->buffer, expressions.offset(first), lanes,
                                   static_cast<int>(term.extent()));
    return runs == nullptr ? nullptr : as_words(b, runs);
  };
  std::array<Value*, 3> operands{nullptr, words(left), words(right)};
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
