// The graph: pure tensor expressions (TE), with no memory and no loops.
//
//   b = compute("b", {4, 4}, (i, j) -> a[4*i + j])
//   c = compute("c", {4},    (i)    -> reduce(Add, {k}, b[i, k]))
#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/ir/array.h"
#include "plait/ir/expr.h"
#include "plait/ir/sizes.h"

namespace plait {

inline constexpr size_t kMaxRank = 32;

/// Which operator made a tensor. The expression alone gives its meaning: the tag is for reports,
/// and for back ends that hand whole operators to a vendor's runtime.
struct Tag {
  std::string op = "compute";
  std::map<std::string, std::vector<int64_t>> attributes;
};

enum class TensorKind : uint8_t {
  Input,
  Constant,  // data
  Compute,   // tensor[axes...] = body
  Update,    // `base`, then tensor[destination...] = body for `axes` in row-major order
  Extern,    // What `kernel` leaves in its last parameter, given `operands` in the others. All are
             // dense and row-major. It has no body, and only passes make one.
  Scan,      // The results of `recurrence` on `operands`, end to end. It has no body.
};

struct Kernel;
struct Recurrence;

struct TensorNode {
  TensorKind kind = TensorKind::Input;
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;
  Array data;
  std::vector<Var> axes;
  Expr body;
  /// Variables of loops that are already around it, which the body may use too. Only the stages of
  /// a nest have any.
  VarSet outer;
  Tensor base;
  std::vector<Index> destination;
  /// With one, an Update stores combine(what is there, body).
  std::optional<Op> combine;
  std::vector<Tensor> operands;
  std::shared_ptr<const Kernel> kernel;
  std::shared_ptr<const Recurrence> recurrence;
  Tag tag;
  std::optional<Quantization> quantization;
  /// The other operators that passes have merged into this one, without repeats.
  std::vector<std::string> merged;
  /// The length of each axis. Where one has sizes, `shape` has the room for it.
  Dims dims;
  /// What the sizes must meet, in a run that needs this tensor.
  Conditions requirements;

  // Derived from the above.
  uint64_t id = 0;
  std::vector<Tensor> producers;  // Every tensor that this one reads, without repeats.
  VarSet sizes;                   // Every size that it mentions.
  bool depends_on_input = false;  // Or on a size.
  bool reads_input = false;       // However indirectly.

  /// Whether it is computed from `operands` as a whole, with no body to look into.
  bool is_opaque() const { return kernel || recurrence; }
  int64_t size() const { return element_count(shape); }
  int64_t bytes() const { return size() * byte_size(dtype); }
};

/// Fills in the derived fields, and `dtype` from the body. Throws Error for a bad shape, or for a
/// variable that is neither one of `axes` nor reduced over.
Tensor make_tensor(TensorNode node);

Tensor placeholder(std::string name, DType dtype, const Dims& dims);
Tensor constant(std::string name, Array data);
Tensor compute(std::string name, std::vector<Var> axes, Expr body, Tag tag = {});
Tensor compute(std::string name, const Dims& dims,
               const std::function<Expr(const std::vector<Index>&)>& body, Tag tag = {});
Tensor update(std::string name, const Tensor& base, std::vector<Var> axes,
              std::vector<Index> destination, Expr body, Tag tag = {});

/// `tensor` with each Read replaced by what `rewriter` returns for it.
Tensor rewrite_reads(const Tensor& tensor, const std::function<Expr(const Expr&)>& rewriter);

/// `tensor`, reading what `replacements` has in the place of its producers.
Tensor with_producers(const Tensor& tensor, const std::unordered_map<Tensor, Tensor>& replacements);

/// Fresh variables i0, i1, ... that range over `dims`.
std::vector<Var> make_axes(const Dims& dims, const std::string& prefix = "i");

struct Output {
  std::string name;
  Tensor tensor;
};

/// Whatever the outputs do not depend on is not part of the graph, so there is no dead code.
struct Graph {
  std::vector<Tensor> inputs;
  std::vector<Output> outputs;
  /// Hidden state: as many of the last inputs start as these, and the last outputs replace them.
  /// One with free dimensions starts full of its array's one element.
  std::vector<Array> initial_state;
  /// Filled in by bind_sizes. The first outputs are then stored among the sizes, at `size_slots`.
  SizeTable sizes;
  std::vector<int64_t> size_slots;
};

/// The sizes that the graph uses, by their turns, and those that their sources use.
std::vector<Var> sizes_in(const Graph& graph);
/// `graph`, with the sources of its computed sizes as its first outputs.
Graph with_size_outputs(Graph graph);
/// Replaces sizes, in the inputs too. The first outputs stand for the `computed` ones: `replace`
/// gets each with what its output has become.
Graph replace_sizes(const Graph& graph, Substitution given, std::span<const Var> computed = {},
                    const std::function<Index(const Var&, const Tensor&)>& replace = {});
/// `rewrite`, for a graph that may have computed sizes. It reaches their sources too.
Graph rewrite_with_sources(const Graph& graph, const std::function<Graph(const Graph&)>& rewriter);

/// The inputs, then every tensor that an output needs, producers first.
std::vector<Tensor> topological_order(const Graph& graph);

/// Rebuilds the graph, producers first. `rewriter` gets each tensor but the inputs with its
/// producers already replaced, and the tensor that it was; it returns it or its replacement.
Graph rewrite(const Graph& graph,
              const std::function<Tensor(const Tensor& current, const Tensor& original)>& rewriter);

}  // namespace plait
