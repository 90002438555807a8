// Sizes: numbers that are fixed for one run, and differ from run to run.
//
//   size n                                     given by the shape of an input
//   input x: float32[n, 4]
//   count[] = sum(k: n, int64(x[k, 0] > 0.0))
//   size kept = count, n                       computed by the graph, and at most n
//
// A graph is built on sizes with no bound. Compiling first gives each one a bound. An axis then has
// constant room, which is what memory is planned from, and a length at which its loops stop.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/ir/error.h"
#include "plait/ir/expr.h"

namespace plait {

/// The extent of a size that has no bound yet.
inline constexpr int64_t kUnbounded = int64_t{1} << 31;
/// Of a tensor with free dimensions, at their bounds.
inline constexpr int64_t kMaxFreeElements = int64_t{1} << 36;

struct SizeInfo {
  /// The int64, with no axes, that a computed size is. Binding it makes that an output instead.
  Tensor source;
  /// It is never more than this, which has only given sizes.
  std::optional<Index> most;
  /// A computed size depends only on those with earlier turns. A given one has 0.
  uint64_t turn = 0;
  /// The value that a bound size's code is tuned for.
  int64_t usual = 0;
};

/// Every call with one name gives the same size.
Var given_size(const std::string& name);
/// The value of `source`, which is an integer with one element, and must not be negative.
Index computed_size(const std::string& name, const Tensor& source, std::optional<Index> most = {});
/// Random values come from these two, which no input has. The first counts the runs, and the second
/// is a constant once the sizes are bound.
Var draw_number();
Var seed_number();

bool is_unbounded(const Index& index);
/// The value of an index that has only sizes and constants.
int64_t evaluate(const Index& index, const std::function<int64_t(const Var&)>& value_of);
/// `index` with each size at its usual value, or at its bound.
Index as_usual(const Index& index);
Index at_bounds(const Index& index);

/// As Python prints a tuple: "(batch, 2*n + 1, 3)".
std::string to_string(const Dims& dims);
/// "n == m and k >= 1".
std::string describe_conditions(const Conditions& conditions);

struct Requirement {
  Index condition;
  std::string op, wanted;  // For the error: who needs what.
};

/// Where a run keeps its sizes: in an array of int64, of which the caller fills in the first.
struct SizeTable {
  std::vector<Var> sizes;  // In the order of their slots.
  size_t given = 0;
  /// After the sizes comes scratch, and then the outputs' shapes. A run is given it as one more
  /// input, after all the others. It is null if there are no sizes.
  Buffer buffer;
  std::vector<Requirement> requirements;
  /// The slot at which each different shape of an output starts.
  std::vector<std::pair<Dims, int64_t>> shapes;

  bool empty() const { return sizes.empty(); }
  size_t slot_of(const Var& size) const;
};

/// A run's size is past its bound.
class BoundError : public Error {
 public:
  BoundError(const Var& size, int64_t value);
  std::string name;
  int64_t value;
};

/// Something needs the value of `sizes` when compiling.
class NotFreeError : public Error {
 public:
  NotFreeError(const std::string& message, VarSet sizes)
      : Error(ErrorKind::Unsupported, message), sizes(std::move(sizes)) {}
  VarSet sizes;
};

}  // namespace plait
