// The canonical form of an index: variables and sums. Division is in index_division.cpp.
#include "plait/ir/index.h"

#include <algorithm>
#include <atomic>
#include <tuple>
#include <unordered_set>

#include "index_atom.h"
#include "plait/ir/error.h"
#include "plait/ir/graph.h"
#include "plait/ir/sizes.h"
#include "plait/ir/stmt.h"

namespace plait {
namespace {

// With a bit to spare, any code may negate an index's numbers, or add or subtract two of them.
int64_t fit_or_fail(__int128 value) {
  constexpr int64_t kLimit = int64_t{1} << 62;
  if (value <= -kLimit || value >= kLimit) {
    fail(ErrorKind::Value, "an index overflows: it is too large, expected one below 2^62");
  }
  return static_cast<int64_t>(value);
}

// Dividing by a size gives ranges far wider than any value, which is a position in some tensor.
int64_t end_of_range(__int128 value, bool is_loose) {
  constexpr __int128 kBeyondAnyPosition = int64_t{1} << 60;
  return fit_or_fail(is_loose ? std::clamp(value, -kBeyondAnyPosition, kBeyondAnyPosition) : value);
}

int64_t add_or_fail(int64_t a, int64_t b) { return fit_or_fail(static_cast<__int128>(a) + b); }

int64_t multiply_or_fail(int64_t a, int64_t b) { return fit_or_fail(static_cast<__int128>(a) * b); }

std::strong_ordering compare(const Index& a, const Index& b);

// Digests vary with the ids that a process has handed out, so they only break the last tie: the
// same graph then gives the same code. The order of two ids does not vary.
std::strong_ordering compare(const ExprNode& a, const ExprNode& b) {
  const auto key = [](const ExprNode& node) {
    return std::tuple(node.kind, node.dtype, node.op, node.value.bits(),
                      node.tensor ? node.tensor->id : 0, node.buffer ? node.buffer->id : 0,
                      node.indices.size(), node.operands.size());
  };
  if (key(a) != key(b)) return key(a) <=> key(b);
  for (size_t i = 0; i < a.indices.size(); ++i) {
    if (a.indices[i] != b.indices[i]) return compare(a.indices[i], b.indices[i]);
  }
  for (size_t i = 0; i < a.operands.size(); ++i) {
    if (a.operands[i] != b.operands[i])
      return compare(*a.operands[i].node(), *b.operands[i].node());
  }
  return a.digest <=> b.digest;
}

std::strong_ordering compare(const AtomNode& a, const AtomNode& b) {
  if (a.digest == b.digest) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.kind == AtomKind::Var) return a.var.id() <=> b.var.id();
  if (a.kind == AtomKind::Size) return a.size.id() <=> b.size.id();
  if (a.bound != b.bound) return a.bound <=> b.bound;
  if (a.kind == AtomKind::Checked && a.right == b.right) return compare(*a.value, *b.value);
  return a.left == b.left ? compare(a.right, b.right) : compare(a.left, b.left);
}

std::strong_ordering compare(const Index& a, const Index& b) {
  if (a.terms().size() != b.terms().size()) return a.terms().size() <=> b.terms().size();
  for (size_t i = 0; i < a.terms().size(); ++i) {
    const Term& left = a.terms()[i];
    const Term& right = b.terms()[i];
    if (left.coefficient != right.coefficient) return left.coefficient <=> right.coefficient;
    if (left.atom->digest != right.atom->digest) return compare(*left.atom, *right.atom);
  }
  return a.constant() <=> b.constant();
}

std::vector<Term> combine_like_terms(std::vector<Term> terms) {
  std::ranges::sort(terms,
                    [](const Term& a, const Term& b) { return compare(*a.atom, *b.atom) < 0; });
  std::vector<Term> combined;
  for (Term& term : terms) {
    if (!combined.empty() && combined.back().atom->digest == term.atom->digest) {
      combined.back().coefficient = add_or_fail(combined.back().coefficient, term.coefficient);
    } else {
      combined.push_back(std::move(term));
    }
  }
  std::erase_if(combined, [](const Term& term) { return term.coefficient == 0; });
  return combined;
}

Index extremum(AtomKind kind, const Index& a, const Index& b) {
  const bool is_min = kind == AtomKind::Min;
  const Interval difference = (a - b).range();
  if (difference.max <= 0) return is_min ? a : b;
  if (difference.min >= 0) return is_min ? b : a;
  if (a.has_sizes() || b.has_sizes()) {
    if (always_holds(b - a)) return is_min ? a : b;
    if (always_holds(a - b)) return is_min ? b : a;
  }
  const auto pick = [&](int64_t x, int64_t y) { return is_min ? std::min(x, y) : std::max(x, y); };
  const bool in_order = compare(a, b) < 0;
  return from_atom(
      {.kind = kind,
       .left = in_order ? a : b,
       .right = in_order ? b : a,
       .range = {pick(a.range().min, b.range().min), pick(a.range().max, b.range().max)}});
}

void walk_atoms(const Index& index, std::unordered_set<Digest, Digest::Hash>& seen,
                const std::function<void(const AtomNode&)>& visit) {
  for (const Term& term : index.terms()) {
    if (!seen.insert(term.atom->digest).second) continue;
    walk_atoms(term.atom->left, seen, visit);
    walk_atoms(term.atom->right, seen, visit);
    visit(*term.atom);
  }
}

}  // namespace

uint64_t next_id() {
  static std::atomic<uint64_t> last{0};
  return ++last;
}

Var::Var(std::string name, int64_t extent) {
  if (extent < 0) {
    fail(ErrorKind::Value, "axis '{}': received the extent {}, expected 0 or more", name, extent);
  }
  node_ = std::make_shared<const Node>(Node{next_id(), std::move(name), extent});
}

Var::Var(std::string name, const Index& length) {
  if (length.is_constant()) {
    *this = Var(std::move(name), length.constant());
    return;
  }
  ensure(length.vars().empty() && !length.is_checked(), "a length has only sizes");
  node_ = std::make_shared<const Node>(
      Node{next_id(), std::move(name), Dims{length}.room()[0], std::make_shared<Index>(length)});
}

Var::Var(std::string name, int64_t extent, SizeInfo info)
    : node_(std::make_shared<const Node>(Node{next_id(), std::move(name), extent, nullptr,
                                              std::make_shared<SizeInfo>(std::move(info))})) {}

Index Var::length() const { return is_free() ? *node_->length : extent(); }

bool precedes(const AtomNode& first, const AtomNode& second) { return compare(first, second) < 0; }

void insert_all(VarSet& into, const VarSet& vars) {
  for (const Var& var : vars) {
    const auto position = std::lower_bound(into.begin(), into.end(), var);
    if (position == into.end() || *position != var) into.insert(position, var);
  }
}

bool contains(std::span<const Var> vars, const Var& var) {
  return std::ranges::find(vars, var) != vars.end();
}

struct Index::Sum {
  std::vector<Term> terms;
  Interval range;
  VarSet vars, sizes;
  Digest digest;
  int depth = 0;
  bool is_checked = false;
};

Index from_atom(AtomNode node) {
  node.digest.add(static_cast<uint64_t>(node.kind)).add(node.bound);
  if (node.kind == AtomKind::Var) {
    node.vars = {node.var};
    node.digest.add(node.var.id());
  } else if (node.kind == AtomKind::Size) {
    node.sizes = {node.size};
    node.digest.add(node.size.id());
    node.depth = 2;  // Passes take an affine index to be variables and a constant.
  } else if (node.kind == AtomKind::Checked) {
    node.vars = node.value->vars;
    node.sizes = node.value->sizes;
    insert_all(node.sizes, node.right.sizes());
    node.digest.add(node.value->digest);
    if (node.right.has_sizes()) node.digest.add(node.right.digest());
    node.depth = node.value->depth + 1;
    node.is_checked = true;
  } else {
    node.vars = node.left.vars();
    insert_all(node.vars, node.right.vars());
    node.sizes = node.left.sizes();
    insert_all(node.sizes, node.right.sizes());
    node.digest.add(node.left.digest()).add(node.right.digest());
    node.depth = std::max(node.left.depth(), node.right.depth()) + 1;
    node.is_checked = node.left.is_checked() || node.right.is_checked();
  }
  return Index::sum({{1, std::make_shared<const AtomNode>(std::move(node))}}, 0);
}

Index::Index(const Var& var) {
  if (var.extent() <= 1) return;
  const Interval range{0, var.extent() - 1};
  *this = var.size() != nullptr ? from_atom({.kind = AtomKind::Size, .size = var, .range = range})
                                : from_atom({.var = var, .range = range});
}

Index Index::sum(std::vector<Term> terms, int64_t constant) {
  Sum sum{.terms = combine_like_terms(std::move(terms))};
  if (sum.terms.empty()) return constant;
  if (std::optional<Index> simpler = recombine_digits(sum.terms)) return *simpler + constant;
  for (const auto& [coefficient, atom] : sum.terms) {
    const __int128 first = static_cast<__int128>(coefficient) * atom->range.min;
    const __int128 last = static_cast<__int128>(coefficient) * atom->range.max;
    const bool is_loose = !sum.sizes.empty() || !atom->sizes.empty();
    sum.range.min = end_of_range(sum.range.min + std::min(first, last), is_loose);
    sum.range.max = end_of_range(sum.range.max + std::max(first, last), is_loose);
    insert_all(sum.vars, atom->vars);
    insert_all(sum.sizes, atom->sizes);
    sum.digest.add(coefficient).add(atom->digest);
    sum.depth = std::max(sum.depth, atom->depth);
    sum.is_checked |= atom->is_checked;
  }
  Index index(fit_or_fail(constant));
  index.sum_ = std::make_shared<const Sum>(std::move(sum));
  return index;
}

std::span<const Term> Index::terms() const {
  return sum_ ? std::span<const Term>(sum_->terms) : std::span<const Term>();
}

Interval Index::range() const {
  if (!sum_) return {constant_, constant_};
  return {add_or_fail(sum_->range.min, constant_), add_or_fail(sum_->range.max, constant_)};
}

const VarSet& Index::vars() const {
  static const VarSet none;
  return sum_ ? sum_->vars : none;
}

const VarSet& Index::sizes() const {
  static const VarSet none;
  return sum_ ? sum_->sizes : none;
}

Digest Index::digest() const { return (sum_ ? Digest(sum_->digest) : Digest()).add(constant_); }

int Index::depth() const { return sum_ ? sum_->depth : 0; }

bool Index::is_affine() const { return depth() <= 1; }

bool Index::is_checked() const { return sum_ && sum_->is_checked; }

Var Index::as_var() const {
  const bool is_atom = constant_ == 0 && terms().size() == 1 && terms()[0].coefficient == 1;
  return is_atom ? terms()[0].atom->var : Var();
}

std::optional<int64_t> Index::stride(const Var& var) const {
  int64_t stride = 0;
  for (const auto& [coefficient, atom] : terms()) {
    if (!contains(atom->vars, var)) continue;
    if (atom->kind != AtomKind::Var) return std::nullopt;
    stride = coefficient;
  }
  return stride;
}

bool Index::operator==(const Index& other) const {
  if (constant_ != other.constant_) return false;
  return sum_ == other.sum_ || (sum_ && other.sum_ && sum_->digest == other.sum_->digest);
}

Index Index::plus(int64_t constant) const {
  Index shifted = *this;
  shifted.constant_ = add_or_fail(constant_, constant);
  return shifted;
}

Index operator+(const Index& left, const Index& right) {
  if (right.is_constant()) return left.plus(right.constant());
  if (left.is_constant()) return right.plus(left.constant());
  std::vector<Term> terms(left.terms().begin(), left.terms().end());
  terms.insert(terms.end(), right.terms().begin(), right.terms().end());
  return Index::sum(std::move(terms), add_or_fail(left.constant(), right.constant()));
}

Index operator-(const Index& left, const Index& right) { return left + -right; }

Index operator-(const Index& index) { return index * -1; }

Index operator*(const Index& index, int64_t factor) {
  if (factor == 1) return index;
  std::vector<Term> terms(index.terms().begin(), index.terms().end());
  for (Term& term : terms) term.coefficient = multiply_or_fail(term.coefficient, factor);
  return Index::sum(std::move(terms), multiply_or_fail(index.constant(), factor));
}

Index min(const Index& left, const Index& right) { return extremum(AtomKind::Min, left, right); }

Index max(const Index& left, const Index& right) { return extremum(AtomKind::Max, left, right); }

Index checked(std::shared_ptr<const ExprNode> value, const Index& length) {
  const int64_t extent = length.range().max;
  ensure(value->dtype == DType::Int64, "a checked index is an int64");
  if (const std::optional<Index> index = as_index(value)) {
    if (always_holds(*index) && always_holds(below(*index, length))) return *index;
  }
  return from_atom({.kind = AtomKind::Checked,
                    .right = length,
                    .bound = extent,
                    .value = std::move(value),
                    .range = {0, std::max<int64_t>(extent - 1, 0)}});
}

void for_each_atom(const Index& index, const std::function<void(const AtomNode&)>& visit) {
  std::unordered_set<Digest, Digest::Hash> seen;
  walk_atoms(index, seen, visit);
}

Index flatten(std::span<const Index> indices, std::span<const int64_t> shape) {
  Index position;
  for (size_t i = 0; i < indices.size(); ++i) position = position * shape[i] + indices[i];
  return position;
}

std::vector<Index> unflatten(const Index& position, std::span<const int64_t> shape) {
  std::vector<Index> indices(shape.size());
  if (std::ranges::find(shape, 0) != shape.end()) return indices;
  Index rest = position;
  for (size_t i = shape.size(); i-- > 0;) {
    indices[i] = floor_mod(rest, shape[i]);
    rest = floor_div(rest, shape[i]);
  }
  return indices;
}

std::vector<Index> as_indices(std::span<const Var> vars) { return {vars.begin(), vars.end()}; }

std::vector<int64_t> extents_of(std::span<const Var> vars) {
  std::vector<int64_t> extents;
  extents.reserve(vars.size());
  for (const Var& var : vars) extents.push_back(var.extent());
  return extents;
}

Dims lengths_of(std::span<const Var> vars) {
  Dims lengths;
  for (const Var& var : vars) lengths.push_back(var.length());
  return lengths;
}

Substitution pair_up(std::span<const Var> vars, std::span<const Index> values) {
  ensure(vars.size() == values.size(), "each variable has one value");
  Substitution substitution;
  for (size_t i = 0; i < vars.size(); ++i) substitution.emplace_back(vars[i], values[i]);
  return substitution;
}

}  // namespace plait
