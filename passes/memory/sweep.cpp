#include "memory/sweep.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace plait {
namespace {

// An overlap then wastes under 1% of a tensor.
constexpr int64_t kPhases = 256;

// Accesses that differ only by a constant, as those of an unrolled tile do.
struct Accesses {
  size_t parameter;
  bool is_store;
  Index offset;
  Interval constants;
};

void merge(const std::optional<ByteRange>& range, std::optional<ByteRange>& into) {
  if (!range) return;
  into = ByteRange{std::min(range->begin, into.value_or(*range).begin),
                   std::max(range->end, into.value_or(*range).end)};
}

void merge(const Phase& phase, Phase& into) {
  for (size_t i = 0; i < phase.reads.size(); ++i) {
    merge(phase.reads[i], into.reads[i]);
    merge(phase.writes[i], into.writes[i]);
  }
}

class Sweeper {
 public:
  explicit Sweeper(const Kernel& kernel) : kernel_(kernel) {
    for (size_t i = 0; i < kernel.parameters.size(); ++i) positions_[kernel.parameters[i]] = i;
  }

  std::vector<Phase> run() {
    if (kernel_.task.extent() == 1 && kernel_.wave.extent() == 1) {
      walk(kernel_.body, kPhases);
    } else {
      add_phase(kernel_.body);
    }
    return std::move(phases_);
  }

 private:
  static bool is_sequential(const Stmt& stmt) {
    return stmt->kind == StmtKind::For && stmt->loop != LoopKind::Vector;
  }

  // A body that uses accumulators is one tile, which is fine enough.
  static bool has_parts(const Stmt& stmt) {
    return is_sequential(stmt) ||
           (stmt->kind == StmtKind::Block && std::ranges::any_of(stmt->children, has_parts));
  }

  // Whether it holds a sliding loop, or picks what one step of such a loop makes.
  bool picks_blocks(const Stmt& stmt) {
    if (const auto known = picking_.find(stmt); known != picking_.end()) return known->second;
    const auto picks = [&](const Stmt& child) { return picks_blocks(child); };
    return picking_[stmt] = stmt->loop == LoopKind::Ordered || stmt->kind == StmtKind::Let ||
                            (stmt->kind == StmtKind::Guard && steps_ > 0) ||
                            ((stmt->kind != StmtKind::For || steps_ == 0) &&
                             std::ranges::any_of(stmt->children, picks));
  }

  void walk(const Stmt& stmt, int64_t budget) {
    if ((budget <= 1 || !has_parts(stmt)) && !picks_blocks(stmt)) return add_phase(stmt);
    if (stmt->kind == StmtKind::For) return walk_loop(stmt, std::max<int64_t>(budget, 1));
    if (stmt->index.is_checked() || std::ranges::any_of(stmt->conditions, &Index::is_checked))
      return add_phase(stmt);
    const auto fails = [&](const Index& condition) { return range_of(condition).max < 0; };
    if (std::ranges::any_of(stmt->conditions, fails)) return;
    if (stmt->kind == StmtKind::Let) {
      const auto [least, most] = range_of(stmt->index);
      narrowed_[stmt->var] = {std::max<int64_t>(least, 0), std::min(most, stmt->var.extent() - 1)};
    }
    for (const Stmt& child : stmt->children) walk(child, budget);
    if (stmt->kind == StmtKind::Let) narrowed_.erase(stmt->var);
  }

  void walk_loop(const Stmt& stmt, int64_t budget) {
    const int64_t extent = stmt->var.extent();
    const int64_t chunk = ceil_div(extent, budget);
    const int is_step = stmt->loop == LoopKind::Ordered ? 1 : 0;
    steps_ += is_step;
    for (int64_t first = 0; first < extent; first += chunk) {
      narrowed_[stmt->var] = {first, std::min(first + chunk, extent) - 1};
      const size_t earlier = phases_.size();
      walk(stmt->body(), budget / extent);
      // The parts of several iterations take turns, so none of them comes first.
      while (chunk > 1 && phases_.size() > earlier + 1) {
        merge(phases_.back(), phases_[earlier]);
        phases_.pop_back();
      }
    }
    steps_ -= is_step;
    narrowed_.erase(stmt->var);
  }

  const std::vector<Accesses>& accesses_in(const Stmt& stmt) {
    const auto [entry, is_new] = accesses_.try_emplace(stmt);
    std::vector<Accesses>& list = entry->second;
    if (!is_new) return list;
    std::map<std::tuple<size_t, bool, Digest>, size_t> known;
    visit_accesses(stmt, [&](const Address& address, bool is_store) {
      if (address.buffer->space == Space::Local) return;
      const size_t parameter = positions_.at(address.buffer);
      const int64_t constant = address.offset.constant();
      const Index offset = address.offset - constant;
      const auto [slot, is_first] =
          known.try_emplace({parameter, is_store, offset.digest()}, list.size());
      if (is_first) list.push_back({parameter, is_store, offset, {constant, constant}});
      Interval& constants = list[slot->second].constants;
      constants = {std::min(constants.min, constant), std::max(constants.max, constant)};
    });
    return list;
  }

  Interval range_of(const AtomNode& atom) const {
    if (atom.kind == AtomKind::Div) {
      const auto [least, most] = range_of(atom.left);
      return {floor_div(least, atom.bound), floor_div(most, atom.bound)};
    }
    const auto narrow = atom.var ? narrowed_.find(atom.var) : narrowed_.end();
    return narrow != narrowed_.end() ? narrow->second : atom.range;
  }

  Interval range_of(const Index& index) const {
    Interval total{index.constant(), index.constant()};
    for (const auto& [coefficient, atom] : index.terms()) {
      const Interval range = range_of(*atom);
      total.min += coefficient * (coefficient > 0 ? range.min : range.max);
      total.max += coefficient * (coefficient > 0 ? range.max : range.min);
    }
    return total;
  }

  void add_phase(const Stmt& stmt) {
    const std::vector<std::optional<ByteRange>> untouched(kernel_.parameters.size());
    Phase phase{untouched, untouched};
    for (const auto& [parameter, is_store, offset, constants] : accesses_in(stmt)) {
      const Buffer& buffer = kernel_.parameters[parameter];
      const auto [least, most] = range_of(offset);
      const int size = byte_size(buffer->dtype);
      merge(ByteRange{std::max<int64_t>(least + constants.min, 0) * size,
                      std::min(most + constants.max + 1, buffer->size) * size},
            (is_store ? phase.writes : phase.reads)[parameter]);
    }
    phases_.push_back(std::move(phase));
  }

  const Kernel& kernel_;
  std::unordered_map<Buffer, size_t> positions_;
  std::unordered_map<Stmt, std::vector<Accesses>> accesses_;
  std::unordered_map<Stmt, bool> picking_;
  std::map<Var, Interval> narrowed_;
  int steps_ = 0;  // How many Ordered loops are around.
  std::vector<Phase> phases_;
};

}  // namespace

std::vector<Phase> sweep(const Kernel& kernel) { return Sweeper(kernel).run(); }

}  // namespace plait
