#include "gathers.h"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>

#include "plait/ir/rewrite.h"

namespace plait::codegen {
namespace {

constexpr int kMaxWordBytes = 8;
// Closer lanes are one wide load and a shuffle.
constexpr int64_t kMinStride = 5;
// Offsets in bytes, and the differences between them, then fit 32 bits.
constexpr int64_t kMaxOffset = int64_t{1} << 27;

bool is_gather(const Expr& load, const Var& lane) {
  const Index& offset = load->indices[0];
  const int size = byte_size(load->dtype);
  const std::optional<int64_t> stride = offset.stride(lane);
  const bool is_scattered = !stride || (size == 1 && std::abs(*stride) >= kMinStride);
  return is_scattered && size < kMaxWordBytes && load->dtype != DType::Bool &&
         load->buffer->space == Space::Input && load->buffer->bytes() >= kMaxWordBytes &&
         offset.range().min >= 0 &&
         std::max({offset.range().max, std::abs(offset.constant()), load->buffer->size}) <=
             kMaxOffset;
}

/// Everything here counts in bytes.
class WordLoader {
 public:
  WordLoader(Builder& builder, Memory& memory, const Word& word, const Offset& offset,
             const Lanes& lanes)
      : b_(builder), lanes_(lanes), bytes_(word.length * byte_size(word.buffer->dtype)) {
    const int size = byte_size(word.buffer->dtype);
    Value* shared = b_.getInt64(offset.constant);
    if (offset.shared != nullptr) shared = b_.CreateAdd(offset.shared, shared);
    base_ = memory.address(word.buffer, shared);
    room_ = b_.CreateSub(b_.getInt64(word.buffer->size), shared);
    room_ = b_.CreateTrunc(b_.CreateMul(room_, b_.getInt64(size)), b_.getInt32Ty());
    steps_ = b_.CreateTrunc(offset.per_lane, vector_of(32, lanes.width));
    steps_ = b_.CreateMul(steps_, Builder::integer(steps_, size));
    steps_ =
        shuffle(steps_, lanes.width, [&](int lane) { return std::min(lane, lanes.extent - 1); });
    may_overhang_ = word.first.range().max + word.length > word.buffer->size;
  }

  /// Lanes that turn out to be close together share a window, which is several times as fast.
  Value* load() {
    const int group = kRegisterBytes / bytes_;
    if (!b_.cpu().byte_permutes || lanes_.width < group) return load_lane_by_lane();
    Value* leaders = shuffle(steps_, lanes_.width, [&](int lane) { return lane / group * group; });
    Value* positions = b_.CreateSub(steps_, leaders);
    Value* fits = b_.CreateAndReduce(
        b_.CreateICmpULE(positions, Builder::integer(positions, kWindowBytes - bytes_)));
    llvm::SmallVector<Value*, 4> starts;
    for (int lane = 0; lane < lanes_.width; lane += group) {
      starts.push_back(b_.lane_of(steps_, lane));
      Value* end = b_.CreateAdd(starts.back(), b_.getInt32(kWindowBytes));
      fits = b_.CreateAnd(fits, b_.CreateICmpSLE(end, room_));
    }
    llvm::SmallVector<Value*, 4> picks;
    for (int lane = 0; lane < lanes_.width; lane += group)
      picks.push_back(picks_of(positions, lane));

    llvm::BasicBlock* close = b_.new_block("close");
    llvm::BasicBlock* apart = b_.new_block("apart");
    llvm::BasicBlock* after = b_.new_block("gathered");
    b_.CreateCondBr(fits, close, apart);
    b_.SetInsertPoint(close);
    Value* permuted = load_windows(starts, picks);
    b_.CreateBr(after);
    b_.SetInsertPoint(apart);
    Value* inserted = load_lane_by_lane();
    b_.CreateBr(after);
    b_.SetInsertPoint(after);
    llvm::PHINode* words = b_.CreatePHI(permuted->getType(), 2);
    words->addIncoming(permuted, close);
    words->addIncoming(inserted, apart);
    return words;
  }

 private:
  static constexpr int kRegisterBytes = 64;
  static constexpr int kWindowBytes = 2 * kRegisterBytes;

  llvm::Type* vector_of(int bits, int width) const {
    return llvm::FixedVectorType::get(b_.getIntNTy(bits), width);
  }
  Value* shuffle(Value* value, int width, llvm::function_ref<int(int)> source) const {
    return b_.CreateShuffleVector(value, llvm::map_to_vector(llvm::seq(0, width), source));
  }
  Value* read(llvm::Type* type, Value* step) const {
    return b_.CreateAlignedLoad(type, b_.CreateGEP(b_.getInt8Ty(), base_, step), llvm::Align(1));
  }

  /// Where in its window each byte of one register of words is.
  Value* picks_of(Value* positions, int first_lane) const {
    Value* firsts = shuffle(b_.CreateBitCast(positions, vector_of(8, 4 * lanes_.width)),
                            kRegisterBytes, [&](int i) { return 4 * (first_lane + (i / bytes_)); });
    llvm::SmallVector<uint8_t, kRegisterBytes> within;
    for (int i = 0; i < kRegisterBytes; ++i) within.push_back(i % bytes_);
    return b_.CreateAdd(firsts, llvm::ConstantDataVector::get(b_.getContext(), within));
  }

  Value* load_windows(llvm::ArrayRef<Value*> starts, llvm::ArrayRef<Value*> picks) const {
    llvm::SmallVector<Value*, 4> registers;
    for (const auto& [start, pick] : llvm::zip(starts, picks)) {
      Value* low = read(pick->getType(), start);
      Value* high = read(pick->getType(), b_.CreateAdd(start, b_.getInt32(kRegisterBytes)));
      Value* bytes =
          b_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpermi2var_qi_512, {}, {low, pick, high});
      registers.push_back(b_.CreateBitCast(bytes, vector_of(8 * bytes_, kRegisterBytes / bytes_)));
    }
    return registers.size() == 1 ? registers[0] : llvm::concatenateVectors(b_, registers);
  }

  Value* load_lane_by_lane() const {
    // A word that would overhang starts earlier, and is shifted back.
    Value* steps = steps_;
    if (may_overhang_) {
      Value* last = b_.broadcast(b_.CreateSub(room_, b_.getInt32(bytes_)), lanes_.width);
      steps = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, steps_, last);
    }
    // Loading a lane costs less than extracting it.
    Value* spilled = llvm::isa<llvm::Constant>(steps) ? nullptr : b_.allocate(steps->getType());
    if (spilled != nullptr) b_.CreateStore(steps, spilled);
    Value* words = llvm::Constant::getNullValue(vector_of(8 * bytes_, lanes_.width));
    for (int lane = 0; lane < lanes_.extent; ++lane) {
      llvm::Type* type = b_.getInt32Ty();
      Value* step = spilled == nullptr
                        ? b_.lane_of(steps, lane)
                        : b_.CreateLoad(type, b_.CreateConstGEP1_64(type, spilled, lane));
      words = b_.CreateInsertElement(words, read(b_.getIntNTy(8 * bytes_), step), lane);
    }
    if (!may_overhang_) return words;
    Value* excess = b_.CreateAnd(b_.CreateSub(steps_, steps), bytes_ - 1);
    return b_.CreateLShr(words, b_.CreateZExt(b_.CreateShl(excess, 3), words->getType()));
  }

  Builder& b_;
  const Lanes& lanes_;
  int bytes_;
  Value* base_;
  Value* room_;   // From `base_` to the buffer's end.
  Value* steps_;  // From `base_` to each lane's word.
  bool may_overhang_;
};

}  // namespace

Gathers::Gathers(const Stmt& body) {
  Var lane;
  visit(body, [&](const Stmt& stmt) {
    // Nothing but a Vector loop's own stores can depend on its variable.
    if (stmt->loop == LoopKind::Vector) lane = stmt->var;
    if (stmt->kind != StmtKind::Store || !lane || !depends_on(stmt->value, lane)) return;
    for (const Expr& load : find_all(stmt->value, ExprKind::Load)) {
      if (!is_gather(load, lane)) continue;
      for (const Expr& used : find_all(load, ExprKind::Load)) sources_.insert(used->buffer);
      lanes_.try_emplace(lane.extent(), lane);
      families_[family_of(load, lane)].insert(load->indices[0].constant());
    }
  });
}

Digest Gathers::family_of(const Expr& load, const Var& lane) const {
  const Index& offset = load->indices[0];
  const Index varying = substitute(offset - offset.constant(), {{lane, lanes_.at(lane.extent())}});
  return Digest(varying.digest()).add(load->buffer->id);
}

std::optional<Word> Gathers::word_for(const Expr& load, const Var& lane) const {
  if (!lane || !lanes_.contains(lane.extent()) || !is_gather(load, lane)) return std::nullopt;
  const Index& offset = load->indices[0];
  const auto family = families_.find(family_of(load, lane));
  if (family == families_.end() || !family->second.contains(offset.constant())) return std::nullopt;

  const int size = byte_size(load->dtype);
  int64_t first = *family->second.begin();
  int64_t last = first;
  for (const int64_t member : family->second) {
    if ((member - first) * size >= kMaxWordBytes) {
      if (member > offset.constant()) break;
      first = member;
    }
    last = member;
  }
  // On its own, an element has a known place or an instruction that gathers it, unless it is
  // narrow.
  if (first == last && (size == 4 || offset.stride(lane))) return std::nullopt;
  const int bytes = (last - first) * size < 4 ? 4 : kMaxWordBytes;
  return Word{load->buffer, offset + (first - offset.constant()), bytes / size,
              Digest(family->first).add(first)};
}

Value* gather(Builder& b, Memory& memory, const Word& word, const Offset& offset,
              const Lanes& lanes) {
  return WordLoader(b, memory, word, offset, lanes).load();
}

Value* element_of_word(Builder& b, Value* words, int64_t position, DType type) {
  const int bits = 8 * byte_size(type);
  const int width = Builder::width_of(words);
  const auto shift = static_cast<unsigned>(position * bits);
  // The elements in one half of a word share its shuffle.
  const unsigned halves = words->getType()->getScalarSizeInBits() / 32;
  Value* half = b.CreateShuffleVector(
      b.CreateBitCast(words, llvm::FixedVectorType::get(b.getInt32Ty(), halves * width)),
      llvm::createStrideMask(shift / 32, halves, width));
  Value* element =
      b.CreateTrunc(b.CreateLShr(half, shift % 32), Builder::shaped_like(b.getIntNTy(bits), half));
  return b.CreateBitCast(element, Builder::shaped_like(b.type_of(type), half));
}

}  // namespace plait::codegen
