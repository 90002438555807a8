#include "memory.h"

#include "transpose.h"

#include <algorithm>
#include <bit>

#include "plait/ir/error.h"

namespace plait::codegen {
namespace {

// Up to this many vectors, wide accesses and a shuffle beat going lane by lane.
constexpr int kMaxWindowVectors = 4;

using Positions = llvm::SmallVector<int, 64>;
constexpr int kNone = -1;

/// What a constant `per_lane` holds for one lane.
int64_t step_of(const Offset& offset, int lane) {
  const auto* steps = llvm::cast<llvm::Constant>(offset.per_lane);
  return llvm::cast<llvm::ConstantInt>(steps->getAggregateElement(lane))->getSExtValue();
}

/// A short run of consecutive elements that holds what every active lane accesses.
struct Window {
  int64_t start = 0;   // Relative to the shared and constant parts of the offset.
  int length = 0;      // Up to the last element in use.
  Positions lanes;     // For each element, a lane that uses it. Padded to a power of two.
  Positions elements;  // For each lane, its element.

  int width() const { return static_cast<int>(lanes.size()); }
  bool is_dense() const {
    return !llvm::is_contained(llvm::ArrayRef(lanes).take_front(length), kNone);
  }
};

/// With `keep_lanes`, a contiguous access starts at lane 0 even if that is inactive, and so needs
/// a mask but no shuffle.
std::optional<Window> find_window(const Offset& offset, const Lanes& lanes, bool keep_lanes) {
  if (!llvm::isa<llvm::Constant>(offset.per_lane)) return std::nullopt;
  Interval steps{INT64_MAX, INT64_MIN};
  bool is_contiguous = true;
  for (int lane = 0; lane < lanes.extent; ++lane) {
    if (!lanes.active.may_hold(lane)) continue;
    const int64_t step = step_of(offset, lane);
    steps = {std::min(steps.min, step), std::max(steps.max, step)};
    is_contiguous = is_contiguous && step == lane;
  }
  if (keep_lanes && is_contiguous) steps.min = 0;
  if (steps.max - steps.min >= int64_t{kMaxWindowVectors} * lanes.width) return std::nullopt;

  Window window{.start = steps.min, .length = static_cast<int>(steps.max - steps.min + 1)};
  window.lanes.assign(std::max<size_t>(lanes.width, llvm::PowerOf2Ceil(window.length)), kNone);
  window.elements.assign(lanes.width, kNone);
  for (int lane = 0; lane < lanes.extent; ++lane) {
    if (!lanes.active.may_hold(lane)) continue;
    window.elements[lane] = static_cast<int>(step_of(offset, lane) - window.start);
    window.lanes[window.elements[lane]] = lane;
  }
  return window;
}

/// Positions that are free to be anything stay where they are, which often leaves nothing to do.
Value* rearrange(Builder& b, Value* value, llvm::ArrayRef<int> sources) {
  const int width = Builder::width_of(value);
  Positions filled(sources);
  for (int position = 0; position < std::ssize(filled); ++position) {
    if (filled[position] == kNone && position < width) filled[position] = position;
  }
  return b.permute(value, filled);
}

/// One load or store of a buffer that has an address.
class Access {
 public:
  Access(Builder& builder, const Buffer& buffer, Value* pointer, const Offset& offset,
         const Lanes& lanes)
      : b_(builder),
        buffer_(*buffer),
        pointer_(pointer),
        offset_(offset),
        lanes_(lanes),
        element_(builder.memory_type_of(buffer->dtype)),
        alignment_(byte_size(buffer->dtype)) {}

  Value* load() {
    if (offset_.per_lane == nullptr) return load_scalar();
    const bool is_masked = b_.cpu().mask_registers || is_dynamic();
    if (const auto window = find_window(offset_, lanes_, is_masked)) {
      if (Value* wide = load_window(*window)) return rearrange(b_, wide, window->elements);
    }
    Value* result = llvm::Constant::getNullValue(vector_type(lanes_.width));
    if (is_dynamic()) {
      return b_.CreateMaskedGather(result->getType(), lane_addresses(), alignment_, mask(), result);
    }
    for (int lane = 0; lane < lanes_.extent; ++lane) {
      if (!lanes_.active.may_hold(lane)) continue;
      Value* from = is_lane_by_lane()
                        ? address(step_of(offset_, lane))
                        : b_.CreateGEP(element_, address(0), b_.lane_of(offset_.per_lane, lane));
      result = b_.CreateInsertElement(result, read(element_, from), lane);
    }
    return result;
  }

  Value* load_runs(int length) {
    llvm::Type* run = b_.getIntNTy(8 * length * byte_size(buffer_.dtype));
    if (offset_.per_lane == nullptr) return read(run, address(0));
    llvm::Type* type = llvm::FixedVectorType::get(run, lanes_.width);
    const bool is_full = lanes_.is_whole() && lanes_.extent == lanes_.width;
    if (is_full || (buffer_.space == Space::Constant && is_inside(0, lanes_.width * length))) {
      return read(type, address(0));
    }
    return b_.CreateMaskedLoad(type, address(0), alignment_, mask(),
                               llvm::Constant::getNullValue(type));
  }

  void prefetch() {
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {address(0), /*write=*/b_.getInt32(0),
                        /*locality=*/b_.getInt32(2),
                        /*data=*/b_.getInt32(1)});
  }

  /// False unless it is a whole register, of half a cache line at least.
  bool stream(Value* value) {
    const int64_t bytes = int64_t{lanes_.width} * byte_size(buffer_.dtype);
    const auto window =
        offset_.per_lane == nullptr ? std::nullopt : find_window(offset_, lanes_, false);
    if (bytes < kAlignment / 2 || is_dynamic() || !window || window->length != lanes_.width ||
        !window->is_dense()) {
      return false;
    }
    value = b_.permute(value, window->lanes);
    Value* to = address(window->start);
    Value* excess = b_.CreateAnd(b_.CreatePtrToInt(to, b_.getInt64Ty()), bytes - 1);
    llvm::BasicBlock* aligned = b_.new_block("aligned");
    llvm::BasicBlock* unaligned = b_.new_block("unaligned");
    llvm::BasicBlock* after = b_.new_block("after");
    b_.CreateCondBr(b_.CreateIsNull(excess), aligned, unaligned);
    b_.SetInsertPoint(aligned);
    b_.CreateAlignedStore(value, to, llvm::Align(bytes))
        ->setMetadata(
            llvm::LLVMContext::MD_nontemporal,
            llvm::MDNode::get(b_.getContext(), llvm::ConstantAsMetadata::get(b_.getInt32(1))));
    b_.CreateBr(after);
    b_.SetInsertPoint(unaligned);
    b_.CreateAlignedStore(value, to, alignment_);
    b_.CreateBr(after);
    b_.SetInsertPoint(after);
    return true;
  }

  void store(Value* value) {
    if (offset_.per_lane == nullptr) {
      b_.CreateAlignedStore(value, address(0), alignment_);
      return;
    }
    const bool is_masked = b_.cpu().mask_registers || is_dynamic();
    const auto window = find_window(offset_, lanes_, is_masked);
    if (window && store_window(*window, value)) return;
    if (!is_lane_by_lane()) {
      b_.CreateMaskedScatter(value, lane_addresses(), alignment_, mask());
      return;
    }
    for (int lane = 0; lane < lanes_.extent; ++lane) {
      if (!lanes_.active.may_hold(lane)) continue;
      b_.CreateAlignedStore(b_.lane_of(value, lane), address(step_of(offset_, lane)), alignment_);
    }
  }

 private:
  bool is_dynamic() const { return lanes_.active.dynamic != nullptr; }
  /// Scalar accesses at known places beat the hardware's gather and scatter, by far on AMD's CPUs.
  bool is_lane_by_lane() const {
    return !is_dynamic() && llvm::isa<llvm::Constant>(offset_.per_lane);
  }
  /// Whether `length` elements from `start` are in the buffer, whatever the guards around them say.
  bool is_inside(int64_t start, int length) const {
    return offset_.shared_range.min + offset_.constant + start >= 0 &&
           offset_.shared_range.max + offset_.constant + start + length <= buffer_.size;
  }

  llvm::Type* vector_type(int width) const { return llvm::FixedVectorType::get(element_, width); }
  Value* mask() { return b_.as_value(lanes_.active, lanes_.width); }

  // Not `inbounds`: a partial sum, or an inactive lane, may be outside the buffer.
  Value* address(int64_t step) {
    Value* base = pointer_;
    if (offset_.shared != nullptr) base = b_.CreateGEP(element_, base, offset_.shared);
    const int64_t displacement = offset_.constant + step;
    return displacement == 0 ? base : b_.CreateConstGEP1_64(element_, base, displacement);
  }
  Value* lane_addresses() { return b_.CreateGEP(element_, address(0), offset_.per_lane); }

  Value* read(llvm::Type* type, Value* from) {
    llvm::LoadInst* load = b_.CreateAlignedLoad(type, from, alignment_);
    if (buffer_.space == Space::Constant) {
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(b_.getContext(), {}));
    }
    return load;
  }

  Value* load_scalar() {
    Value* from = address(0);
    // If no lane turns out to be active the offset means nothing, so read the first element.
    if (is_dynamic() && !is_inside(0, 1)) {
      from = b_.CreateSelect(b_.any(lanes_.active, lanes_.width), from, pointer_);
    }
    return read(element_, from);
  }

  Value* window_mask(const Window& window) { return b_.permute(mask(), window.lanes); }

  /// Whether the window's first `length` elements are best accessed as a shorter vector, which
  /// LLVM splits into whole registers.
  bool needs_no_mask(const Window& window) const {
    return !is_dynamic() && window.is_dense() &&
           (!b_.cpu().mask_registers || std::has_single_bit(static_cast<unsigned>(window.length)));
  }

  /// Whether a masked access to the window is right, and better than one for each lane.
  bool suits_mask(const Window& window) const {
    const bool has_instruction =
        b_.cpu().mask_registers || (b_.cpu().masked_words && byte_size(buffer_.dtype) >= 4);
    if (!is_dynamic()) return has_instruction;
    // Without the instruction, LLVM emits a branch for each element of the window.
    return offset_.is_distinct(lanes_) && (has_instruction || window.width() == lanes_.width);
  }

  /// Null if the window does not help.
  Value* load_window(const Window& window) {
    if (buffer_.space == Space::Constant && is_inside(window.start, window.width())) {
      return read(vector_type(window.width()), address(window.start));
    }
    if (needs_no_mask(window)) return read(vector_type(window.length), address(window.start));
    if (!suits_mask(window)) return nullptr;
    llvm::Type* type = vector_type(window.width());
    return b_.CreateMaskedLoad(type, address(window.start), alignment_, window_mask(window),
                               llvm::Constant::getNullValue(type));
  }

  /// False if the window does not help.
  bool store_window(const Window& window, Value* value) {
    if (needs_no_mask(window)) {
      Value* packed = b_.permute(value, llvm::ArrayRef(window.lanes).take_front(window.length));
      b_.CreateAlignedStore(packed, address(window.start), alignment_);
      return true;
    }
    // AVX's masked stores are slower than scalar ones on AMD's CPUs, unless they save branches.
    if (!suits_mask(window) || !(is_dynamic() || b_.cpu().mask_registers)) return false;
    Value* spread = rearrange(b_, value, window.lanes);
    b_.CreateMaskedStore(spread, address(window.start), alignment_, window_mask(window));
    return true;
  }

  Builder& b_;
  const BufferNode& buffer_;
  Value* pointer_;
  const Offset& offset_;
  const Lanes& lanes_;
  llvm::Type* element_;
  llvm::Align alignment_;
};

}  // namespace

bool Offset::is_distinct(const Lanes& lanes) const {
  if (!llvm::isa_and_present<llvm::Constant>(per_lane)) return false;
  llvm::SmallVector<int64_t, 64> steps;
  for (int lane = 0; lane < lanes.extent; ++lane) {
    if (lanes.active.may_hold(lane)) steps.push_back(step_of(*this, lane));
  }
  std::ranges::sort(steps);
  return std::ranges::adjacent_find(steps) == steps.end();
}

void Memory::bind_parameter(const Buffer& buffer, Value* pointer) {
  homes_[buffer] = {.pointer = pointer};
}

void Memory::bind_local(const Stmt& allocation) {
  const Buffer& buffer = allocation->buffer;
  llvm::Type* element = b_.memory_type_of(buffer->dtype);
  Home home;
  if (const auto slots = find_slots(allocation)) {
    for (const Slot& slot : *slots) {
      const int width = Lanes::all(slot.extent).width;
      llvm::Type* type = width == 1 ? element : llvm::FixedVectorType::get(element, width);
      home.registers.push_back({slot, b_.allocate(type)});
      // Otherwise a partial update would keep the last iteration's value alive.
      b_.CreateStore(llvm::Constant::getNullValue(type), home.registers.back().variable);
    }
  } else {
    llvm::AllocaInst* array = b_.allocate(llvm::ArrayType::get(element, buffer->size));
    array->setAlignment(llvm::Align(kAlignment));
    b_.CreateLifetimeStart(array);
    home.pointer = array;
  }
  homes_[buffer] = std::move(home);
}

void Memory::release_local(const Buffer& buffer) {
  if (Value* array = homes_.at(buffer).pointer) b_.CreateLifetimeEnd(array);
  homes_.erase(buffer);
}

Value* Memory::load(const Buffer& buffer, const Offset& offset, const Lanes& lanes) {
  // Only a failed check leads into an empty buffer.
  if (buffer->size == 0) return llvm::Constant::getNullValue(b_.type_of(buffer->dtype));
  const Home& home = homes_.at(buffer);
  Value* value = nullptr;
  if (home.pointer != nullptr) {
    value = Access(b_, buffer, home.pointer, offset, lanes).load();
  } else if (offset.per_lane != nullptr && step_of(offset, 1) > 1) {
    value = load_column(home, static_cast<int>(offset.constant), lanes);
  } else {
    value = load_register(home.register_at(offset.constant), offset, lanes);
  }
  return buffer->dtype == DType::Bool ? b_.CreateIsNotNull(value) : value;
}

void Memory::store(const Buffer& buffer, const Offset& offset, Value* value, const Lanes& lanes) {
  if (buffer->size == 0) return;
  if (buffer->dtype == DType::Bool) {
    value = b_.CreateZExt(value, Builder::shaped_like(b_.getInt8Ty(), value));
  }
  if (offset.per_lane != nullptr) value = b_.broadcast(value, lanes.width);
  const Home& home = homes_.at(buffer);
  if (home.pointer != nullptr) {
    Access access(b_, buffer, home.pointer, offset, lanes);
    if (!home.is_streamed || !access.stream(value)) access.store(value);
  } else {
    store_register(home.register_at(offset.constant), offset, value, lanes);
  }
}

Value* Memory::load_runs(const Buffer& buffer, const Offset& offset, const Lanes& lanes,
                         int length) {
  Value* pointer = homes_.at(buffer).pointer;
  return pointer == nullptr ? nullptr
                            : Access(b_, buffer, pointer, offset, lanes).load_runs(length);
}

void Memory::prefetch(const Buffer& buffer, const Offset& offset) {
  const Home& home = homes_.at(buffer);
  if (home.pointer == nullptr || home.is_streamed) return;
  Access(b_, buffer, home.pointer, offset, Lanes()).prefetch();
}

const Memory::Register& Memory::Home::register_at(int64_t element) const {
  const auto after = std::ranges::upper_bound(registers, element, {},
                                              [](const Register& reg) { return reg.slot.first; });
  ensure(after != registers.begin(), "every access to registers has a slot");
  return *std::prev(after);
}

Value* Memory::load_register(const Register& reg, const Offset& offset, const Lanes& lanes) {
  Value* whole = b_.CreateLoad(reg.variable->getAllocatedType(), reg.variable);
  const int first = static_cast<int>(offset.constant - reg.slot.first);
  if (offset.per_lane == nullptr) return b_.lane_of(whole, first);
  Positions sources(lanes.width, kNone);
  for (int lane = 0; lane < lanes.extent; ++lane) sources[lane] = first + lane;
  return rearrange(b_, whole, sources);
}

Value* Memory::load_column(const Home& home, int column, const Lanes& lanes) {
  llvm::SmallVector<Value*, 16> rows;
  for (const Register& reg : llvm::ArrayRef(home.registers).take_front(lanes.extent)) {
    rows.push_back(b_.CreateLoad(reg.variable->getAllocatedType(), reg.variable));
  }
  return b_.permute(column_of(b_, rows, column), llvm::to_vector<64>(llvm::seq(0, lanes.width)));
}

void Memory::store_register(const Register& reg, const Offset& offset, Value* value,
                            const Lanes& lanes) {
  const bool is_scalar = offset.per_lane == nullptr;
  const bool covers_slot =
      is_scalar ? reg.slot.extent == 1 : reg.slot.extent == lanes.extent && lanes.is_whole();
  if (!covers_slot) {
    Value* old = b_.CreateLoad(reg.variable->getAllocatedType(), reg.variable);
    const int first = static_cast<int>(offset.constant - reg.slot.first);
    if (is_scalar) {
      value = b_.CreateInsertElement(old, value, first);
    } else {
      Positions sources(Builder::width_of(old), kNone);
      for (int lane = 0; lane < lanes.extent; ++lane) sources[first + lane] = lane;
      Value* updated = b_.permute(b_.as_value(lanes.active, lanes.width), sources);
      value = b_.CreateSelect(updated, rearrange(b_, value, sources), old);
    }
  }
  b_.CreateStore(value, reg.variable);
}

}  // namespace plait::codegen
