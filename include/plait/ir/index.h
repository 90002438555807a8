// The index algebra. An Index is a canonical sum of `coefficient * atom`, plus a constant.
//
// Every variable carries its range, so the constructors simplify with no context:
//
//   i in [0, 4), j in [0, 8):   floor_div(8*i + j, 8) is i,   min(i, 5) is i
//   f in [0, 32):               8*floor_div(f, 8) + floor_mod(f, 8) is f
//
// A pass learns more about part of a range by substituting a narrower variable.
// Arithmetic is on 64 bits, and throws Error where a coefficient or a range would overflow.
#pragma once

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

/// An integer in [0, extent). Variables have identity; the name is only for printing.
class Var {
 public:
  Var() = default;
  Var(std::string name, int64_t extent);

  const std::string& name() const { return node_->name; }
  int64_t extent() const { return node_->extent; }
  uint64_t id() const { return node_->id; }

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Var&) const = default;
  bool operator<(const Var& other) const { return id() < other.id(); }

 private:
  struct Node {
    uint64_t id;
    std::string name;
    int64_t extent;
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
  Digest digest() const;
  /// How deeply atoms nest, expressions inside them included.
  int depth() const;

  bool is_constant() const { return sum_ == nullptr; }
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
  Var,      // var
  Div,      // floor(left / bound), with bound > 1
  Mod,      // left - bound * floor(left / bound)
  Min,      // min(left, right)
  Max,      // max(left, right)
  Checked,  // An int64 `value`. Outside [0, bound), the run fails and the atom is 0 meanwhile.
};

struct AtomNode {
  AtomKind kind = AtomKind::Var;
  Var var;
  Index left, right;
  int64_t bound = 0;
  std::shared_ptr<const ExprNode> value;

  // Derived from the above.
  Interval range;
  VarSet vars;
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
Index min(const Index& left, const Index& right);
Index max(const Index& left, const Index& right);
/// A Checked atom. `to_index` in expr.h is the usual way to make one.
Index checked(std::shared_ptr<const ExprNode> value, int64_t extent);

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

/// The position of `indices` in a row-major array of `shape`, and its inverse.
Index flatten(std::span<const Index> indices, std::span<const int64_t> shape);
std::vector<Index> unflatten(const Index& position, std::span<const int64_t> shape);

std::vector<Index> as_indices(std::span<const Var> vars);
std::vector<int64_t> extents_of(std::span<const Var> vars);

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
/// Drops repeats and the conditions that always hold. None if one can never hold.
std::optional<Conditions> undecided(const Conditions& conditions);

/// Variables and what replaces them, all at once.
using Substitution = std::vector<std::pair<Var, Index>>;
Substitution pair_up(std::span<const Var> vars, std::span<const Index> values);

}  // namespace plait
