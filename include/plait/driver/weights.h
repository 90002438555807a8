// Holding each weight once: among the programs of a model, and between a program and its graph.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "plait/ir/graph.h"
#include "plait/passes/loops.h"

namespace plait {

/// The weights of programs that are alive, by their contents.
class WeightStore {
 public:
  /// Memory that has the same bytes, or null.
  std::shared_ptr<std::byte> find(const Array& weights);
  void add(const Array& weights);

 private:
  std::mutex mutex_;
  /// By size, and a hash of some of the bytes.
  std::multimap<std::pair<int64_t, size_t>, std::weak_ptr<std::byte>> held_;
};

/// `packings`, and one for each constant that the program reads as it is.
std::vector<Packing> locate_weights(const Program& program, std::vector<Packing> packings);

/// Moves the constants into one block, in the order of their first use. A kernel that prefetches
/// past the end of its own weights then fetches the next kernel's. Those that `store` has stay
/// where they are, and it gains the others. It may be null.
void gather_weights(Program& program, std::vector<Packing>& packings, WeightStore* store);

/// The same graph, in which each constant that has a packing is a view of that.
Graph view_packed_weights(const Graph& graph, std::span<const Packing> packings);
/// Makes constants of those views again.
Graph unpack_weights(const Graph& graph);

/// malloc keeps freed blocks of up to 32 MiB, which can be all of a model's weights.
void release_freed_memory();

}  // namespace plait
