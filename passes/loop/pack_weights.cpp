// Rearranges a constant into the order in which its loops read it.
//
//   for j in 0..2, k in 0..3, lane in 0..16:  w[48*j + 3*lane + k]
//   =>  packed[48*j + 16*k + lane]
//
// The packed tensor is an ordinary Compute, which the evaluator works out.
#include <algorithm>
#include <map>

#include "graph/constant_operands.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

constexpr int64_t kMinBroadcastWeights = 4096;

// Values of `axes` at which `position` is `element`, if the axes are the digits of a number that
// reaches each of its values.
std::optional<std::vector<Index>> solve(const Index& position, const std::vector<Var>& axes,
                                        const Var& element) {
  if (!position.is_affine() || position.constant() != 0) return std::nullopt;
  std::multimap<int64_t, size_t, std::greater<>> by_stride;
  for (size_t i = 0; i < axes.size(); ++i) by_stride.emplace(*position.stride(axes[i]), i);
  std::vector<Index> digits(axes.size());
  Index rest = element;
  for (const auto [stride, i] : by_stride) {
    if (stride <= 0) break;
    digits[i] = floor_div(rest, stride);
    rest = floor_mod(rest, stride);
    if (digits[i].range().max >= axes[i].extent()) return std::nullopt;
  }
  return rest == 0 ? std::optional(digits) : std::nullopt;
}

class Packer {
 public:
  explicit Packer(DotUnit unit) : unit_(unit) {}

  Stmt pack(const Stmt& stmt) {
    if (stmt->kind == StmtKind::Store) {
      if (loops_.empty() || loops_.back()->loop != LoopKind::Vector) return stmt;
      const Expr value = rewrite(stmt->value, [&](const Expr& node) {
        return node->kind == ExprKind::Load ? pack_load(node, stmt) : node;
      });
      return store(stmt->buffer, stmt->index, value, stmt->combine);
    }
    if (stmt->var) loops_.push_back(stmt);
    std::vector<Stmt> children;
    children.reserve(stmt->children.size());
    for (const Stmt& child : stmt->children) {
      const bool asks_for_weights =
          child->kind == StmtKind::Prefetch && child->buffer->space == Space::Constant;
      children.push_back(asks_for_weights ? pack_hint(child, stmt->children.back()) : pack(child));
    }
    if (stmt->var) loops_.pop_back();
    return rebuild(stmt, children);
  }

  /// The constants that take the place of the buffers that `pack` introduced.
  std::unordered_map<Buffer, Buffer> evaluate_all(const Evaluator& evaluate) const {
    const std::vector<Array> arrays = evaluate(packing_);
    std::unordered_map<Buffer, Buffer> constants;
    for (size_t i = 0; i < arrays.size(); ++i) {
      constants[pending_[i]] = constant_buffer(pending_[i]->name, arrays[i]);
    }
    return constants;
  }

  const std::vector<Packing>& packings() const { return packings_; }

 private:
  // The DSP widens bytes 0 and 2 of a word into one register, and 1 and 3 into another. Weights
  // that meet halfwords are stored with their middle lanes swapped, so that the pairs agree.
  bool swaps_middle_lanes(const Stmt& store) const {
    const Var& lane = loops_.back()->var;
    const auto is_halfword = [](const Expr& load) { return load->dtype == DType::Int16; };
    return unit_ == DotUnit::Dsp && lane.extent() == 4 && !store->index.depends_on(lane) &&
           std::ranges::any_of(find_all(store->value, ExprKind::Load), is_halfword);
  }

  Expr pack_load(const Expr& original, const Stmt& store) {
    const Buffer& source = original->buffer;
    const Index& offset = original->indices[0];
    const Var& lane = loops_.back()->var;
    const bool is_widened = store->buffer->space == Space::Local &&
                            is_float(store->buffer->dtype) &&
                            byte_size(source->dtype) < byte_size(store->buffer->dtype);
    const bool is_operand = store->combine || is_widened;
    // Weights that are broadcast would otherwise take a line of the cache each.
    const bool is_broadcast = store->combine && is_apply(store->value, Op::Mul) &&
                              store->index.depends_on(lane) && source->size >= kMinBroadcastWeights;
    if (source->space != Space::Constant || offset.is_checked() || offset.has_sizes() ||
        !(offset.depends_on(lane) || is_broadcast) || (!is_operand && offset.stride(lane) == 1)) {
      return original;
    }
    std::vector<Var> order;
    for (const Stmt& loop : loops_) {
      if (offset.depends_on(loop->var)) order.push_back(loop->var);
    }
    // A dot product takes each lane's terms from one word.
    const Stmt& around = loops_[loops_.size() - std::min<size_t>(loops_.size(), 2)];
    if (around->loop == LoopKind::Dot && offset.depends_on(around->var) &&
        offset.depends_on(lane)) {
      std::swap(order.back(), order[order.size() - 2]);
    }
    const Shape shape = extents_of(order);
    const Index position = flatten(as_indices(order), shape);
    // A window that slides over the constant would multiply it.
    const bool grows = element_count(shape) > (4 * source->size) + 4096;
    if (grows) return original;
    Substitution swap;  // Its own inverse.
    if (swaps_middle_lanes(store)) swap = {{lane, floor_mod(lane, 2) * 2 + floor_div(lane, 2)}};
    const Index wanted = substitute(offset, swap);
    if ((wanted - position).is_constant()) return original;
    return load(packed(source, order, wanted), substitute(position, swap));
  }

  // It names the same element as a load of `store` does.
  Stmt pack_hint(const Stmt& hint, const Stmt& store) {
    if (loops_.empty() || loops_.back()->loop != LoopKind::Vector) return hint;
    const Expr element = pack_load(load(hint->buffer, hint->index), store);
    return prefetch(element->buffer, element->indices[0]);
  }

  // Kernels that read one constant in one way share its packed form.
  Buffer packed(const Buffer& source, const std::vector<Var>& order, const Index& offset) {
    const Shape shape = extents_of(order);
    const std::vector<Var>& axes = axes_.try_emplace(shape, make_axes(shape)).first->second;
    const Index position = substitute(offset, pair_up(order, as_indices(axes)));
    Buffer& buffer = known_[{source, position.digest()}];
    if (buffer) return buffer;

    const Expr element = read_or_zero(source, position);
    packing_.outputs.push_back(
        {std::to_string(pending_.size()), compute(source->name, axes, element, {"pack"})});
    buffer = make_buffer(source->name, source->dtype, element_count(shape), Space::Constant);
    pending_.push_back(buffer);
    const Var each("element", source->size);
    if (const auto digits = solve(position, axes, each))
      packings_.push_back({source->data.data, buffer, each, flatten(*digits, shape)});
    return buffer;
  }

  DotUnit unit_;
  std::vector<Stmt> loops_;
  std::map<Shape, std::vector<Var>> axes_;
  std::map<std::pair<Buffer, Digest>, Buffer> known_;
  Graph packing_;
  std::vector<Buffer> pending_;  // One for each output of packing_.
  std::vector<Packing> packings_;
};

}  // namespace

PackedGroups pack_weights(std::vector<LoweredGroup> groups, const Evaluator& evaluate,
                          DotUnit unit) {
  Packer packer(unit);
  for (LoweredGroup& group : groups) group.body = packer.pack(group.body);
  const std::unordered_map<Buffer, Buffer> constants = packer.evaluate_all(evaluate);
  for (LoweredGroup& group : groups) {
    group.body = redirect(group.body, [&](const Address& address) {
      const auto found = constants.find(address.buffer);
      return found == constants.end() ? address : Address{found->second, address.offset};
    });
  }
  std::vector<Packing> packings = packer.packings();
  for (Packing& packing : packings) packing.packed = constants.at(packing.packed);
  return {std::move(groups), std::move(packings)};
}

}  // namespace plait
