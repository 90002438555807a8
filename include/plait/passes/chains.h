// A chain is a kernel of several tensors, of which only the last is ever whole in memory.
//
// Its loops say which tensors advance together, and how the last of them is cut into blocks. The
// rest follows from the subscripts: how each other tensor is cut, and how much of it is kept.
#pragma once

#include <optional>
#include <string>

#include "plait/passes/schedule.h"

namespace plait {

struct SharedLoop {
  std::vector<Tensor> tensors;  // Producers first. Nothing outside reads any but the last.
  size_t axis = 0;              // Of the last.
  int64_t length = 1;           // Of its blocks. It need not divide the axis.
  /// A loop that slides starts afresh after so many blocks, if any, and computes again the few that
  /// it had kept. Threads can share those bands.
  int64_t band = 0;
  /// Each block of the last takes so many steps. A producer that owes several rows for it then
  /// makes them one step after another, and needs a smaller ring than for all at once.
  int64_t period = 1;
};

struct Chain {
  std::vector<Tensor> tensors;  // As a loop's.
  /// Outermost first. Two have no tensor in common, or the earlier has all those of the later.
  std::vector<SharedLoop> loops;

  /// Whether it is only one tensor's own nest.
  bool is_plain() const { return tensors.size() == 1 && loops.empty(); }
};

/// How one tensor of a loop is cut. Blocks are numbered from the start of the axis.
struct Cut {
  size_t axis = 0;
  int64_t length = 1;
  int64_t blocks = 1;
  /// Block n is made at step n * period - lead, and then `kept` blocks that end there are read.
  int64_t lead = 0, kept = 1;
  /// A run that starts at the last tensor's block n starts at this one's block n + first.
  int64_t first = 0;
  int64_t period = 1;

  bool is_in_step_with(const Cut& other) const {
    return blocks == other.blocks && lead == other.lead && first == other.first &&
           period == other.period;
  }
};
using Cuts = std::unordered_map<Tensor, Cut>;

/// None if some tensor is not read near a place that moves steadily with the loop.
std::optional<Cuts> cut_tensors(const SharedLoop& loop);

/// Whether a step needs what earlier ones made. Tensors then pass through rings of blocks.
bool slides(const Cuts& cuts);

/// Throws InternalError, naming the tensor, unless the chains compute what the graph does.
void verify(const std::vector<Chain>& chains, const Graph& graph);

/// Gives a `window` to each tensor that stays inside a chain.
Layouts with_windows(Layouts layouts, const std::vector<Chain>& chains);

/// What a schedule calls each tensor of a graph. Those of a Scan's step start with a `prefix`.
struct LayerNames {
  std::string prefix;
  std::unordered_map<Tensor, std::string> words;

  LayerNames() = default;
  explicit LayerNames(const Graph& graph, std::string prefix = "");
  std::string prefix_in(const Tensor& scan) const { return words.at(scan) + ".step."; }
};

/// "kernel name:", its layers as comments, and the steps that place them. docs/schedules.md gives
/// the text, which parse_schedules reads.
std::string print_kernel(const Chain& chain, const LayerNames& names);

/// The inverse, for each kernel of the graph that `schedules` has. One may have a single tensor.
/// Throws Error, naming the kernel and the step, unless they compute what the graph does.
std::vector<Chain> place_by_hand(const Graph& graph, const LayerNames& names,
                                 const Schedules& schedules);

/// Takes a Scan's step as far as its groups. Its layers' names start with `prefix`.
using StepCompiler = std::function<GroupedProgram(const Graph& step, const std::string& prefix)>;

GroupedProgram form_groups(const Graph& graph, const Places& places,
                           const std::vector<Chain>& chains = {}, const LayerNames& names = {},
                           const StepCompiler& compile_step = {});

}  // namespace plait
