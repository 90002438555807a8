// Proves indices in bounds by looking for a counterexample: a point where an index is out of range
// and the conditions that lead to it hold. Ranges rule out most of the space at once; what they
// leave is halved, down to single points if need be.
#include "bounds.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "box.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/text.h"

namespace plait::verifier {
namespace {

// How many boxes a search may look at. A checked index has the run's own check to fall back on.
constexpr int64_t kCheckedBudget = int64_t{1} << 14;
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
// Instrumented, spending the whole of it would pass for a hang.
constexpr int64_t kStaticBudget = kCheckedBudget;
#else
constexpr int64_t kStaticBudget = int64_t{1} << 20;
#endif

enum class Truth : uint8_t { No, Maybe, Yes };

/// A node that uses another. If it is an If, `when` is what its conditions must come to.
struct Use {
  Expr user;
  std::optional<bool> when;
};
/// The users of each node. A null user is the tensor itself.
using Uses = std::unordered_map<Digest, std::vector<Use>, Digest::Hash>;

/// Looks for a point where `excess >= 0` and `site` is evaluated.
class Search {
 public:
  Search(const Uses& uses, Expr site, Expr excess, int64_t budget)
      : uses_(uses), site_(std::move(site)), excess_(std::move(excess)), budget_(budget) {}

  /// After Yes, every point of box() is a counterexample.
  Truth run() {
    if (--budget_ < 0) return Truth::Maybe;
    const Estimate excess = box_.estimate(excess_);
    if (excess.range.max < 0) return Truth::No;
    reached_.clear();
    open_conditions_ = {};
    const Truth reached = reaches(site_);
    if (reached == Truth::No) return Truth::No;
    const bool exceeds = excess.range.min >= 0;
    if (exceeds && reached == Truth::Yes) return Truth::Yes;
    const Unknown whole =
        !exceeds && excess.widest.width() > 0 ? excess.widest : open_conditions_.widest;
    if (whole.width() == 0) return Truth::Maybe;

    Truth found = Truth::No;
    const auto [low, high] = whole.range;
    const int64_t middle = low + (whole.width() / 2);
    for (const Interval half : {Interval{low, middle}, Interval{middle + 1, high}}) {
      box_.narrow({whole.key, half});
      found = std::max(found, run());
      if (found == Truth::Yes) return found;
    }
    box_.narrow(whole);
    return found;
  }

  Box& box() { return box_; }

 private:
  Truth reaches(const Expr& node) {
    if (!node) return Truth::Yes;
    if (const auto found = reached_.find(node->digest); found != reached_.end())
      return found->second;
    Truth any = Truth::No;
    for (const Use& use : uses_.at(node->digest)) {
      const Truth taken = use.when ? comes_to(use.user->indices, *use.when) : Truth::Yes;
      if (taken != Truth::No) any = std::max(any, std::min(taken, reaches(use.user)));
    }
    return reached_[node->digest] = any;
  }

  Truth comes_to(const Conditions& conditions, bool wanted) {
    Truth all = Truth::Yes;
    for (const Index& condition : conditions) all = std::min(all, holds(condition));
    if (wanted || all == Truth::Maybe) return all;
    return all == Truth::Yes ? Truth::No : Truth::Yes;
  }

  /// Whether `condition` holds at those points of the box where `excess >= 0`.
  Truth holds(const Index& condition) {
    const Estimate estimate = box_.estimate(condition);
    if (estimate.range.max < 0) return Truth::No;
    if (estimate.range.min >= 0) return Truth::Yes;
    // Terms that the two share cancel, which settles x[h + r - 1] under h + r >= 1 with no split.
    if (const std::optional<Index> excess = as_index(excess_)) {
      const auto [entry, is_new] = cancelled_.try_emplace(condition.digest());
      if (is_new) entry->second = {condition + *excess, condition - *excess};
      if (box_.estimate(entry->second.first).range.max < 0) return Truth::No;
      if (box_.estimate(entry->second.second).range.min >= 0) return Truth::Yes;
    }
    open_conditions_.depend_on(estimate.widest);
    return Truth::Maybe;
  }

  const Uses& uses_;
  Expr site_, excess_;
  int64_t budget_;
  Box box_;
  Estimate open_conditions_;
  std::unordered_map<Digest, Truth, Digest::Hash> reached_;
  std::unordered_map<Digest, std::pair<Index, Index>, Digest::Hash> cancelled_;
};

/// That `index` lies in [0, extent) wherever `site` is evaluated.
struct Claim {
  Expr site;
  Expr index;
  int64_t extent = 0;
  Tensor target;  // With `axis`, what it subscripts, if anything.
  size_t axis = 0;
  bool is_checked = false;
};

/// Such a subscript is an operator's, which states its requirements, or is checked when it runs.
bool is_free(const Index& index, const Tensor& target, size_t axis) {
  return index.has_sizes() || std::ranges::any_of(index.vars(), &Var::is_free) ||
         (target && target->dims[axis].has_sizes());
}

/// The claims that ranges alone do not prove, and how their sites are reached.
class Claims {
 public:
  Claims(const Tensor& tensor, const Expr& body, const std::vector<Index>& destination) {
    add_indices({}, destination, tensor->base);
    add_use(body, {});
  }

  const std::vector<Claim>& open() const { return open_; }
  const Uses& uses() const { return uses_; }

 private:
  void add_use(const Expr& node, const Use& use) {
    std::vector<Use>& uses = uses_[node->digest];
    uses.push_back(use);
    if (uses.size() > 1) return;
    add_indices(node, node->indices, node->tensor);
    for (size_t i = 0; i < node->operands.size(); ++i) {
      add_use(node->operands[i],
              {node, node->kind == ExprKind::If ? std::optional(i == 0) : std::nullopt});
    }
  }

  void add_indices(const Expr& site, const std::vector<Index>& indices, const Tensor& target) {
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const Index& index = indices[axis];
      if (index.is_checked()) {
        for_each_atom(index, [&](const AtomNode& atom) {
          if (!atom.value) return;
          add_use(atom.value, {site});
          if (!reads_tensors(atom.value) && !is_free(index, target, axis))
            open_.push_back({site, atom.value, atom.bound, target, axis, true});
        });
      }
      if (target && !is_free(index, target, axis) &&
          (index.range().min < 0 || index.range().max >= target->shape[axis])) {
        open_.push_back({site, index_value(index), target->shape[axis], target, axis});
      }
    }
  }

  std::vector<Claim> open_;
  Uses uses_;
};

/// One value that is 0 or more where the index is too small, and one where it is too large.
std::vector<Expr> excesses_of(const Claim& claim) {
  const std::optional<Index> index = as_index(claim.index);
  if (!index || index->is_constant()) {
    return {index_value(-1) - claim.index, claim.index - index_value(claim.extent)};
  }
  std::vector<Expr> excesses;
  for (const Index& excess : {below(*index, 0), *index - claim.extent}) {
    // The normal form is the one that conditions are in, so their terms can cancel.
    if (const std::optional<Conditions> normal = undecided({excess})) {
      excesses.push_back(index_value(normal->empty() ? 0 : normal->front()));
    }
  }
  return excesses;
}

std::string describe(const Claim& claim) {
  const std::optional<Index> index = as_index(claim.index);
  std::string text = "the index " + (index ? to_string(*index) : to_string(claim.index));
  if (!claim.target) return text;
  return fmt::format("{} on axis {} of '{}'", text, claim.axis, claim.target->name);
}

std::string describe_value(const Claim& claim, Box& box) {
  box.collapse();
  std::vector<std::string> values;
  for (const Var& var : claim.index->vars) {
    values.push_back(fmt::format("{} = {}", var.name(), box.estimate(Index(var)).range.min));
  }
  const bool is_loaded = reads_tensors(claim.index);
  return fmt::format("{} {}{}{}", is_loaded ? "can be" : "is", box.estimate(claim.index).range.min,
                     values.empty() ? "" : " when ", fmt::join(values, ", "));
}

void prove(const Tensor& tensor, const Claim& claim, const Uses& uses) {
  bool is_proved = true;
  for (const Expr& excess : excesses_of(claim)) {
    Search search(uses, claim.site, excess, claim.is_checked ? kCheckedBudget : kStaticBudget);
    const Truth found = search.run();
    if (found == Truth::Yes) {
      fail(ErrorKind::Index, "'{}': {} {}, expected one in [0, {})", tensor->name, describe(claim),
           describe_value(claim, search.box()), claim.extent);
    }
    is_proved &= found == Truth::No;
  }
  if (is_proved || claim.is_checked) return;
  fail(ErrorKind::Index,
       "'{}': could not prove that {} stays in [0, {}); clamp it with min and max", tensor->name,
       describe(claim), claim.extent);
}

// A reduction may reuse an axis from around it, and a condition on that says nothing about its own.
Expr with_own_axes(const Expr& expr) {
  if (expr->kind != ExprKind::Reduce) return expr;
  std::vector<Var> axes;
  for (const Var& axis : expr->axes) axes.emplace_back(axis.name(), axis.length());
  return reduce(expr->op, axes,
                substitute(expr->operands[0], pair_up(expr->axes, as_indices(axes))));
}

}  // namespace

void prove_in_bounds(const Tensor& tensor) {
  if (element_count(extents_of(tensor->axes)) == 0) return;
  if (Claims(tensor, tensor->body, tensor->destination).open().empty()) return;
  std::vector<Index> destination;
  for (const Index& index : tensor->destination)
    destination.push_back(rewrite(index, with_own_axes));
  const Claims claims(tensor, rewrite(tensor->body, with_own_axes), destination);
  for (const Claim& claim : claims.open()) prove(tensor, claim, claims.uses());
}

}  // namespace plait::verifier
