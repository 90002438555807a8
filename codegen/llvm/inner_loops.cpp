#include "inner_loops.h"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Transforms/Utils/Local.h>

#include <optional>

namespace plait::codegen {
namespace {

namespace pattern = llvm::PatternMatch;
using llvm::Value;

/// `invariant + step * counter`, which has the value `start` on entering the loop.
struct Progression {
  Value* start;
  int64_t step;
};

/// Emits `start` with `entry`, which is in the loop's preheader.
std::optional<Progression> progression_of(Value* value, const llvm::Loop& loop,
                                          llvm::IRBuilder<>& entry) {
  if (loop.isLoopInvariant(value)) return Progression{value, 0};
  if (auto* phi = llvm::dyn_cast<llvm::PHINode>(value)) {
    const bool is_counter = phi->getParent() == loop.getHeader() &&
                            match(phi->getIncomingValueForBlock(loop.getLoopLatch()),
                                  m_Add(pattern::m_Specific(phi), pattern::m_One()));
    if (!is_counter) return std::nullopt;
    return Progression{phi->getIncomingValueForBlock(loop.getLoopPreheader()), 1};
  }
  Value* left = nullptr;
  Value* right = nullptr;
  llvm::ConstantInt* factor = nullptr;
  if (match(value, m_Mul(pattern::m_Value(left), pattern::m_ConstantInt(factor)))) {
    const auto part = progression_of(left, loop, entry);
    int64_t step = 0;
    if (!part || llvm::MulOverflow(part->step, factor->getSExtValue(), step)) return std::nullopt;
    return Progression{entry.CreateMul(part->start, factor), step};
  }
  if (match(value, m_Add(pattern::m_Value(left), pattern::m_Value(right)))) {
    const auto first = progression_of(left, loop, entry);
    const auto second = first ? progression_of(right, loop, entry) : std::nullopt;
    int64_t step = 0;
    if (!second || llvm::AddOverflow(first->step, second->step, step)) return std::nullopt;
    return Progression{entry.CreateAdd(first->start, second->start), step};
  }
  return std::nullopt;
}

/// Turns `base + outer + 64*k` into a pointer that steps by 64. This stands in for LLVM's loop
/// strength reduction, whose search over every unrolled access took 40% of the back end's time.
void step_pointers(const llvm::Loop& loop) {
  // More would not stay in x86's registers.
  constexpr size_t kMaxPointers = 8;
  llvm::SmallVector<llvm::GetElementPtrInst*> addresses;
  for (llvm::BasicBlock* block : loop.blocks()) {
    for (llvm::Instruction& instruction : *block) {
      auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction);
      if (address != nullptr && address->getType()->isPointerTy() &&
          loop.isLoopInvariant(address->getPointerOperand())) {
        addresses.push_back(address);
      }
    }
  }
  if (addresses.size() > kMaxPointers) return;

  llvm::IRBuilder<> entry(loop.getLoopPreheader()->getTerminator());
  llvm::IRBuilder<> latch(loop.getLoopLatch()->getTerminator());
  for (llvm::GetElementPtrInst* address : addresses) {
    const auto index = progression_of(address->getOperand(1), loop, entry);
    if (!index) continue;
    llvm::Type* element = address->getSourceElementType();
    auto* pointer = llvm::PHINode::Create(address->getType(), 2, "", loop.getHeader()->begin());
    pointer->addIncoming(entry.CreateGEP(element, address->getPointerOperand(), index->start),
                         loop.getLoopPreheader());
    pointer->addIncoming(latch.CreateConstGEP1_64(element, pointer, index->step),
                         loop.getLoopLatch());
    address->replaceAllUsesWith(pointer);
    llvm::RecursivelyDeleteTriviallyDeadInstructions(address);
  }
}

/// The most vectors made in `body` that are alive at once, if it runs in the order written.
int peak_live_vectors(const llvm::BasicBlock& body) {
  llvm::SmallPtrSet<const Value*, 32> live;
  auto use = [&](const Value* value) {
    const auto* source = llvm::dyn_cast<llvm::Instruction>(value);
    if (source != nullptr && source->getParent() == &body && source->getType()->isVectorTy() &&
        source->getType()->isFPOrFPVectorTy()) {
      live.insert(source);
    }
  };
  for (const llvm::PHINode& phi : body.phis()) use(phi.getIncomingValueForBlock(&body));
  auto peak = live.size();
  for (const llvm::Instruction& instruction : llvm::reverse(body)) {
    if (llvm::isa<llvm::PHINode>(instruction)) break;
    live.erase(&instruction);
    for (const Value* operand : instruction.operand_values()) use(operand);
    peak = std::max(peak, live.size());
  }
  return static_cast<int>(peak);
}

bool only_accumulates(const llvm::BasicBlock& body) {
  return llvm::none_of(body, [](const llvm::Instruction& step) {
    return step.mayWriteToMemory() &&
           !match(&step, pattern::m_Intrinsic<llvm::Intrinsic::prefetch>());
  });
}

/// x86's instruction selector moves neighbouring loads together, even from the next step of a tile
/// that has no register for them. It leaves volatile ones in their order.
void pin_vector_loads(llvm::BasicBlock& body) {
  for (llvm::Instruction& instruction : body) {
    auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
    if (load != nullptr && load->getType()->isVectorTy() && load->hasNUsesOrMore(2)) {
      load->setVolatile(true);
    }
  }
}

/// A 7 x 4 tile has 28 accumulators and 4 weights, and so no register for the broadcast value. But
/// AVX-512's multiply-add can broadcast from memory, if it is the load's only user. So each gets a
/// load of its own, which is volatile to keep LLVM from merging them again.
void broadcast_from_memory(llvm::BasicBlock& body) {
  constexpr int kRegisters = 32;
  if (peak_live_vectors(body) <= kRegisters) return;

  for (llvm::Instruction& instruction : body) {
    if (!match(&instruction, pattern::m_Intrinsic<llvm::Intrinsic::fma>())) continue;
    for (const unsigned position : {0, 1}) {
      Value* splat = instruction.getOperand(position);
      auto* load = llvm::dyn_cast_or_null<llvm::LoadInst>(
          splat->getType()->isVectorTy() ? llvm::getSplatValue(splat) : nullptr);
      if (load == nullptr || load->getParent() != &body) continue;
      llvm::IRBuilder<> b(&instruction);
      Value* again = b.CreateAlignedLoad(load->getType(), load->getPointerOperand(),
                                         load->getAlign(), /*isVolatile=*/true);
      const auto lanes = llvm::cast<llvm::VectorType>(splat->getType())->getElementCount();
      instruction.setOperand(position, b.CreateVectorSplat(lanes, again));
      llvm::RecursivelyDeleteTriviallyDeadInstructions(splat);
      break;
    }
  }
}

}  // namespace

void tune_inner_loops(llvm::Function& function, const Capabilities& cpu) {
  const llvm::DominatorTree dominators(function);
  const llvm::LoopInfo loops(dominators);
  for (const llvm::Loop* loop : loops.getLoopsInPreorder()) {
    if (!loop->isInnermost() || !loop->isLoopSimplifyForm()) continue;
    step_pointers(*loop);
    llvm::BasicBlock& body = *loop->getHeader();
    if (loop->getNumBlocks() > 1 || !only_accumulates(body)) continue;
    if (cpu.broadcast_operands) broadcast_from_memory(body);
    if (cpu.x86_vector_bits > 0) pin_vector_loads(body);
  }
}

}  // namespace plait::codegen
