// The index algebra. An Index is a canonical sum of `coefficient * atom`, plus a constant.
//
// Every variable carries its range, so the constructors simplify with no context:
//
//   i in [0, 4), j in [0, 8):   floor_div(8*i + j, 8) is i,   min(i, 5) is i
//   f in [0, 32):               8*floor_div(f, 8) + floor_mod(f, 8) is f
//
// A pass learns more about part of a range by substituting a narrower variable.
//
// A size is a number that is fixed for one run (see sizes.h). It is not among an index's variables,
// and an index may be multiplied and divided by sizes:
//
//   i in [0, m), j in [0, n):   floor_div(i*n + j, n) is i
//
// Arithmetic is on 64 bits, and throws Error where a coefficient or a range would overflow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/ir/digest.h"

namespace plait {

struct ExprNode;
class Index;
struct SizeInfo;

/// An integer in [0, extent). Variables have identity; the name is only for printing.
class Var {
 public:
  Var() = default;
  Var(std::string name, int64_t extent);
  /// If `length` has sizes, the axis is free: it stops at the length, and its extent is only room.
  Var(std::string name, const Index& length);
  /// A size.
  Var(std::string name, int64_t extent, SizeInfo info);

  const std::string& name() const { return node_->name; }
  int64_t extent() const { return node_->extent; }
  uint64_t id() const { return node_->id; }
  Index length() const;
  bool is_free() const { return node_->length != nullptr; }
  /// Null unless it is a size.
  const SizeInfo* size() const { return node_->size.get(); }

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Var&) const = default;
  bool operator<(const Var& other) const { return id() < other.id(); }

 private:
  struct Node {
    uint64_t id;
    std::string name;
    int64_t extent;
    std::shared_ptr<const Index> length;
    std::shared_ptr<const SizeInfo> size;
  };
  std::shared_ptr<const Node> node_;
};

/// Variables in order of creation, without repeats.
using VarSet = std::vector<Var>;
void insert_all(VarSet& into, const VarSet& vars);
bool contains(std::span<const Var> vars, const Var& var);

/// Both ends are included.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;
};

struct AtomNode;
using Atom = std::shared_ptr<const AtomNode>;

struct Term {
  int64_t coefficient;
  Atom atom;
};

class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}
  /// A variable whose extent is 0 or 1 is the constant 0.
  Index(const Var& var);
  static Index sum(std::vector<Term> terms, int64_t constant);

  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// Holds every value that the index can take, and perhaps more.
  Interval range() const;
  const VarSet& vars() const;
  const VarSet& sizes() const;
  Digest digest() const;
  /// How deeply atoms nest, expressions inside them included.
  int depth() const;

  bool is_constant() const { return sum_ == nullptr; }
  bool has_sizes() const { return !sizes().empty(); }
  bool depends_on(const Var& var) const { return contains(vars(), var); }
  /// Whether every atom is a variable.
  bool is_affine() const;
  /// Whether any atom, however deep, is Checked.
  bool is_checked() const;
  /// The variable that this index is, or a null one.
  Var as_var() const;
  /// How far the index moves when `var` steps by one; none if `var` occurs inside another atom.
  std::optional<int64_t> stride(const Var& var) const;

  bool operator==(const Index& other) const;

 private:
  friend Index operator+(const Index& left, const Index& right);
  Index plus(int64_t constant) const;

  struct Sum;
  int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

enum class AtomKind : uint8_t {
  Var,       // var
  Div,       // floor(left / bound), with bound > 1
  Mod,       // left - bound * floor(left / bound)
  Min,       // min(left, right)
  Max,       // max(left, right)
  Checked,   // An int64 `value`. Outside [0, right), the run fails and the atom is 0 meanwhile.
             // `bound` is the most that `right` can be.
  Size,      // size
  Product,   // left * right, of which `left` is one atom and `right` one or more
  Quotient,  // max(left, 0) / max(right, 1), where `right` has only sizes
};

struct AtomNode {
  AtomKind kind = AtomKind::Var;
  Var var, size;
  Index left, right;
  int64_t bound = 0;
  std::shared_ptr<const ExprNode> value;

  // Derived from the above.
  Interval range;
  VarSet vars, sizes;
  Digest digest;
  int depth = 1;
  bool is_checked = false;
};

Index operator+(const Index& left, const Index& right);
Index operator-(const Index& left, const Index& right);
Index operator-(const Index& index);
Index operator*(const Index& index, int64_t factor);
/// The divisor is positive.
Index floor_div(const Index& index, int64_t divisor);
Index floor_mod(const Index& index, int64_t divisor);
/// One factor, and the divisor, have no variables. What is divided by sizes is not negative.
Index operator*(const Index& left, const Index& right);
Index floor_div(const Index& index, const Index& divisor);
Index floor_mod(const Index& index, const Index& divisor);
Index ceil_div(const Index& index, int64_t divisor);
Index min(const Index& left, const Index& right);
Index max(const Index& left, const Index& right);
/// A Checked atom. `to_index` in expr.h is the usual way to make one.
Index checked(std::shared_ptr<const ExprNode> value, const Index& length);

constexpr int64_t floor_div(int64_t value, int64_t divisor) {
  return (value / divisor) - (value % divisor < 0 ? 1 : 0);
}
constexpr int64_t floor_mod(int64_t value, int64_t divisor) {
  return (value % divisor) + (value % divisor < 0 ? divisor : 0);
}
constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return -floor_div(-value, divisor); }
constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Calls `visit` on each distinct atom, inner ones first. Does not enter a Checked atom's value.
void for_each_atom(const Index& index, const std::function<void(const AtomNode&)>& visit);

/// A shape whose extents may have sizes.
struct Dims : std::vector<Index> {
  using vector::vector;
  Dims(std::vector<Index> lengths) : vector(std::move(lengths)) {}
  Dims(const std::vector<int64_t>& shape) : vector(shape.begin(), shape.end()) {}

  bool is_fixed() const;
  /// The number of elements.
  Index count() const;
  /// The extent of an axis of each length.
  std::vector<int64_t> room() const;
  friend bool operator==(const Dims& left, const Dims& right) {
    return std::ranges::equal(left, right);
  }
};

/// The position of `indices` in a row-major array of `shape`, and its inverse.
Index flatten(std::span<const Index> indices, std::span<const int64_t> shape);
std::vector<Index> unflatten(const Index& position, std::span<const int64_t> shape);
Index flatten(std::span<const Index> indices, std::span<const Index> dims);
std::vector<Index> unflatten(const Index& position, std::span<const Index> dims);

std::vector<Index> as_indices(std::span<const Var> vars);
std::vector<int64_t> extents_of(std::span<const Var> vars);
Dims lengths_of(std::span<const Var> vars);

/// The `extent` consecutive values from `min`.
struct Span {
  Index min;
  int64_t extent = 1;
};
/// A span, in terms of the other variables, that holds `index` for every value of `varying`.
Span span_of(const Index& index, std::span<const Var> varying);

/// A list of conditions, each meaning `index >= 0`, that must all hold.
using Conditions = std::vector<Index>;
/// `left < right` as a condition.
inline Index below(const Index& left, const Index& right) { return right - left - 1; }
/// Whether `condition` can be shown to hold wherever each free axis is below its length.
bool always_holds(const Index& condition);
/// Holds every value too, and is tighter than `range` where a division cancels against its
/// dividend.
Interval tight_range(const Index& index);
/// Drops repeats and the conditions that always hold. None if one can never hold.
std::optional<Conditions> undecided(const Conditions& conditions);

/// Variables and what replaces them, all at once.
using Substitution = std::vector<std::pair<Var, Index>>;
Substitution pair_up(std::span<const Var> vars, std::span<const Index> values);

}  // namespace plait
