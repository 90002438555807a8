// The device's work goes as early as it can, which gives the fewest subgraphs. The CPU's goes as
// late as it can, where it fuses with the writing of an edge. A trip to the device is made only for
// a layer: other work goes there only to stay with one. Of more subgraphs than the device holds,
// those with the least work stay on the CPU.
#include "delegate/assign_segments.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <unordered_set>

#include "plait/passes/work.h"

namespace plait::delegating {
namespace {

using enum OperationKind;

bool is_layer(const Operation& operation) {
  const OperationKind kind = operation.kind;
  return kind == Conv || kind == Dense || kind == MatMul || kind == MaxPool || kind == AveragePool;
}

bool is_work(const Operation& operation) {
  return operation.kind != Reshape && operation.kind != Transpose;
}

class Assigner {
 public:
  Assigner(const Graph& graph, const GraphFacts& facts, const Runtime& runtime)
      : runtime_(runtime) {
    std::unordered_set<Tensor> needed;
    for (const Output& output : graph.outputs) needed.insert(output.tensor);
    const std::vector<Tensor> order = topological_order(graph);
    for (const Tensor& tensor : std::views::reverse(order)) {
      if (!needed.contains(tensor) || tensor->kind == TensorKind::Input) continue;
      if (is_known(tensor)) continue;
      Unit& unit = units_.emplace_back(Unit{tensor, tensor->producers});
      try {
        unit.fragment = raise(tensor, facts, runtime);
        unit.operands = unit.fragment->operands;
      } catch (const Unraised& refusal) {
        reasons_[tensor] = refusal.reason;
        // What is inside an operator fails for the operator's reason.
        for (const Tensor& inner : tensor->producers) {
          const bool is_sums = tensor->tag.attributes.contains("multiplier") && inner->body;
          if (is_sums) inherited_[inner] = refusal.reason;
        }
      }
      needed.insert(unit.operands.begin(), unit.operands.end());
    }
    std::ranges::reverse(units_);
    if (std::ranges::none_of(units_, [&](const Unit& unit) { return leads(unit); })) {
      is_leader_ = is_work;
    }
  }

  Assignment finish() {
    do {
      place_early();
    } while (drop_idle_trips() || drop_excess_trip());
    int last = 0;
    for (const Unit& unit : units_) last = std::max(last, unit.segment + (unit.segment % 2));
    place_cpu_late(last);
    std::vector<NearMiss> misses = near_misses();
    return {std::move(units_), std::move(segments_), last, std::move(misses)};
  }

 private:
  bool leads(const Unit& unit) const {
    return unit.fragment && std::ranges::any_of(unit.fragment->subgraph.operations, is_leader_);
  }

  int segment_of(const Tensor& tensor) const {
    const auto found = segments_.find(tensor);
    return found == segments_.end() ? 0 : found->second;
  }

  bool reads_device(const Unit& unit) const {
    return std::ranges::any_of(
        unit.operands, [&](const Tensor& operand) { return is_on_device(segment_of(operand)); });
  }

  void place_early() {
    for (Unit& unit : units_) {
      if (!leads(unit) && !reads_device(unit)) unit.fragment.reset();
      int segment = 0;
      for (const Tensor& operand : unit.operands) segment = std::max(segment, segment_of(operand));
      if (is_on_device(segment) != unit.fragment.has_value()) ++segment;
      segments_[unit.tensor] = unit.segment = segment;
    }
  }

  /// Work that only followed a layer's result into a later subgraph, with no layer, comes back.
  bool drop_idle_trips() {
    std::set<int> busy;
    for (const Unit& unit : units_) {
      if (leads(unit)) busy.insert(unit.segment);
    }
    const auto is_idle = [&](const Unit& unit) {
      return unit.fragment && !busy.contains(unit.segment);
    };
    // Only the first, since that may bring a later layer forward.
    std::optional<int> first;
    for (const Unit& unit : units_) {
      if (is_idle(unit)) first = std::min(first.value_or(unit.segment), unit.segment);
    }
    for (Unit& unit : units_) {
      if (unit.segment == first) unit.fragment.reset();
    }
    return first.has_value();
  }

  /// One at a time, since the subgraphs on either side of it may then become one.
  bool drop_excess_trip() {
    if (!runtime_.most_subgraphs) return false;
    // Multiply-adds, and then the results' elements, which tell pools apart.
    std::map<int, std::pair<int64_t, int64_t>> work;
    for (const Unit& unit : units_) {
      if (!unit.fragment) continue;
      work[unit.segment].first += unit.fragment->macs;
      work[unit.segment].second += unit.tensor->size();
    }
    if (work.size() <= *runtime_.most_subgraphs) return false;
    const int least =
        std::ranges::min_element(work, {}, [](const auto& entry) { return entry.second; })->first;
    for (Unit& unit : units_) {
      if (unit.segment != least) continue;
      if (leads(unit)) crowded_out_.insert(unit.tensor);
      unit.fragment.reset();
    }
    return true;
  }

  void place_cpu_late(int last) {
    std::unordered_map<Tensor, int> deadlines;
    for (Unit& unit : std::views::reverse(units_)) {
      if (!unit.fragment) {
        segments_[unit.tensor] = unit.segment =
            deadlines.try_emplace(unit.tensor, last).first->second;
      }
      for (const Tensor& operand : unit.operands) {
        int& deadline = deadlines.try_emplace(operand, last).first->second;
        deadline = std::min(deadline, unit.segment - (unit.segment % 2));
      }
    }
  }

  /// Layers that stay on the CPU, and the operators that end a subgraph.
  std::vector<NearMiss> near_misses() const {
    std::vector<NearMiss> misses;
    std::unordered_set<Tensor> listed;
    for (const Unit& unit : units_) {
      const Tensor& tensor = unit.tensor;
      if (crowded_out_.contains(tensor)) {
        misses.push_back({tensor->name, tensor->tag.op, runtime_.name,
                          fmt::format("the device holds {} subgraphs, and those have more work",
                                      runtime_.most_subgraphs.value_or(0))});
      }
      if (!reasons_.contains(tensor)) continue;
      const auto continues = [&](const Tensor& producer) {
        return listed.contains(producer) && producer->tag.op == tensor->tag.op;
      };
      const bool is_told = std::ranges::any_of(tensor->producers, continues);
      const bool is_heavy = !tensor->body || count_macs(tensor->body) > 0;
      if (!is_told && !is_heavy && !reads_device(unit)) continue;
      listed.insert(tensor);
      const auto& reasons = inherited_.contains(tensor) ? inherited_ : reasons_;
      const NearMiss miss{tensor->name, tensor->tag.op, runtime_.name, reasons.at(tensor)};
      // An operator's last tensor has its name and the telling reason.
      (is_told && misses.back().op == miss.op ? misses.back() : misses.emplace_back()) = miss;
    }
    return misses;
  }

  const Runtime& runtime_;
  std::vector<Unit> units_;
  std::unordered_map<Tensor, int> segments_;
  std::unordered_map<Tensor, std::string> reasons_, inherited_;
  std::unordered_set<Tensor> crowded_out_;
  bool (*is_leader_)(const Operation&) = is_layer;
};

}  // namespace

Assignment assign_segments(const Graph& graph, const GraphFacts& facts, const Runtime& runtime) {
  return Assigner(graph, facts, runtime).finish();
}

}  // namespace plait::delegating
