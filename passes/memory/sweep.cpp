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

class Sweeper {
 public:
  explicit Sweeper(const Kernel& kernel) : kernel_(kernel) {
    for (size_t i = 0; i < kernel.parameters.size(); ++i) positions_[kernel.parameters[i]] = i;
  }

  std::vector<Phase> run() {
    walk(kernel_.body, kernel_.task.extent() == 1 ? kPhases : 1);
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

  void walk(const Stmt& stmt, int64_t budget) {
    if (budget <= 1 || !has_parts(stmt)) return add_phase(stmt);
    if (stmt->kind == StmtKind::Block) {
      for (const Stmt& child : stmt->children) walk(child, budget);
      return;
    }
    const int64_t extent = stmt->var.extent();
    const int64_t chunk = ceil_div(extent, budget);
    for (int64_t first = 0; first < extent; first += chunk) {
      narrowed_[stmt->var] = {first, std::min(first + chunk, extent) - 1};
      walk(stmt->body(), budget / extent);
    }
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

  Interval elements_of(const Accesses& accesses) const {
    Interval total = accesses.constants;
    for (const auto& [coefficient, atom] : accesses.offset.terms()) {
      const auto narrow = atom->var ? narrowed_.find(atom->var) : narrowed_.end();
      const Interval range = narrow != narrowed_.end() ? narrow->second : atom->range;
      total.min += coefficient * (coefficient > 0 ? range.min : range.max);
      total.max += coefficient * (coefficient > 0 ? range.max : range.min);
    }
    return total;
  }

  void add_phase(const Stmt& stmt) {
    const std::vector<std::optional<ByteRange>> untouched(kernel_.parameters.size());
    Phase phase{untouched, untouched};
    for (const Accesses& accesses : accesses_in(stmt)) {
      const Buffer& buffer = kernel_.parameters[accesses.parameter];
      const Interval elements = elements_of(accesses);
      const ByteRange bytes{std::max<int64_t>(elements.min, 0) * byte_size(buffer->dtype),
                            std::min(elements.max + 1, buffer->size) * byte_size(buffer->dtype)};
      auto& range = (accesses.is_store ? phase.writes : phase.reads)[accesses.parameter];
      range = ByteRange{std::min(bytes.begin, range.value_or(bytes).begin),
                        std::max(bytes.end, range.value_or(bytes).end)};
    }
    phases_.push_back(std::move(phase));
  }

  const Kernel& kernel_;
  std::unordered_map<Buffer, size_t> positions_;
  std::unordered_map<Stmt, std::vector<Accesses>> accesses_;
  std::map<Var, Interval> narrowed_;
  std::vector<Phase> phases_;
};

}  // namespace

std::vector<Phase> sweep(const Kernel& kernel) { return Sweeper(kernel).run(); }

}  // namespace plait
