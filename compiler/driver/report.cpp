#include "plait/driver/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "plait/ir/error.h"
#include "plait/ir/recurrence.h"
#include "plait/passes/copies.h"
#include "plait/passes/memory.h"
#include "plait/passes/work.h"

namespace plait {

int64_t count_macs(const Graph& graph) {
  int64_t macs = 0;
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->body)
      macs += as_usual(tensor->dims.count()).constant() * plait::count_macs(tensor->body);
    if (const auto& loop = tensor->recurrence)
      macs += as_usual(loop->steps).constant() * count_macs(loop->step);
  }
  return macs;
}

Report make_report(const Graph& source, const Compilation& compilation) {
  const Program& program = compilation.program;
  Report report{.arena_bytes = program.arena_bytes,
                .peak_live_bytes = peak_live_bytes(program),
                .macs = count_macs(source),
                .dma_bytes = compilation.scratchpad.dma_bytes,
                .near_misses = compilation.near_misses};
  // A tensorized nest is counted as it was rewritten, which may have padded it.
  report.offloaded_macs = std::min(compilation.offloaded_macs, report.macs);
  std::unordered_set<Buffer> weights;
  for (const Call& call : program.calls) {
    std::vector<std::string> ops = call.ops;
    // The mark of ops::fresh does no work, and nor do those of explain.
    const auto works = [](const std::string& op) {
      return op != "identity" && !op.starts_with('#');
    };
    if (std::ranges::any_of(ops, works)) std::erase(ops, "identity");
    report.kernels.push_back({call.tensor, std::move(ops)});
    for (const ExternFunction& function : extern_functions({&program.kernels[call.kernel], 1})) {
      if (function->device) report.kernels.back().device = function->device->name;
    }
    for (const auto& [buffer, offset] : call.arguments) {
      if (buffer->space == Space::Constant && weights.insert(buffer).second) {
        report.weight_bytes += buffer->bytes();
      }
    }
  }
  report.packed_bytes = count_packed_bytes(program);
  for (const Copy& copy : find_copies(program)) {
    const Call& call = program.calls[copy.call];
    report.copies.push_back({call.ops.back(), copy.bytes, copy.reason, copy.call});
    report.copied_bytes += copy.bytes;
  }
  return report;
}

void refuse_copies(const Report& report) {
  std::string list;
  for (const auto& [op, bytes, reason, kernel] : report.copies) {
    if (kernel) {
      const Report::KernelEntry& entry = report.kernels[*kernel];
      list += fmt::format("\n  {} copies {} bytes for '{}': {}", fmt::join(entry.ops, ", "), bytes,
                          entry.name, reason);
    } else {
      list += fmt::format("\n  {} copies {} bytes: {}", op, bytes, reason);
    }
  }
  if (!list.empty()) fail(ErrorKind::Copy, "no copies were allowed, but these remain:{}", list);
}

}  // namespace plait
