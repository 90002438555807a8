// Gives a register tile a version for each number of rows or vectors that the sizes can leave it.
//
//   for o in 0..(n + 2) / 3 { for i in 0..3 unrolled { if 3*o + i < n { .. } } }
//   =>  for o in 0..n / 3 { for i in 0..3 unrolled { .. } }
//       for o in n / 3..(n + 2) / 3 { if n - 3*o == 1 { one row };  if n - 3*o == 2 { two rows } }
//
// So no test is left among the products, and one row costs what a tile that was made for it would.
// A version knows a narrow range for the part of each condition that is the same all over the tile.
#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

// Masks on subscripts that divide by sizes take very long to compile.
constexpr int64_t kMaxTangledTests = 1500;
constexpr int64_t kMaxTails = 8;
// Padding that reaches further than this beyond a tile keeps its tests.
constexpr int64_t kMaxReach = 256;
constexpr int64_t kMaxStride = 4;

bool is_spread(const Stmt& stmt) {
  return stmt->loop == LoopKind::Unrolled || stmt->loop == LoopKind::Vector;
}

bool allocates(const Stmt& stmt) {
  return stmt->kind == StmtKind::Allocate || std::ranges::any_of(stmt->children, allocates);
}

bool allocates_in_loop(const Stmt& stmt) {
  return stmt->var && !is_spread(stmt) ? allocates(stmt)
                                       : std::ranges::any_of(stmt->children, allocates_in_loop);
}

bool is_tile(const Stmt& stmt) {
  return is_spread(stmt) ||
         (stmt->kind == StmtKind::Allocate && !allocates_in_loop(stmt) && !uses_threads(stmt));
}

// A condition, as what is the same all over a tile and what is not.
struct Test {
  Index outer, inner;
};

class Tile {
 public:
  explicit Tile(Stmt tile) : tile_(std::move(tile)) {
    visit(tile_, [&](const Stmt& stmt) {
      if (stmt->var) inside_.push_back(stmt->var);
      if (is_spread(stmt)) spread_.push_back(stmt->var);
      if (stmt->loop == LoopKind::Unrolled) unrolled_.push_back(stmt->var);
    });
    // Those of guards come first: they say which points exist.
    visit(tile_, [&](const Stmt& stmt) { add_tests(stmt->conditions); });
    visit(tile_, [&](const Stmt& stmt) {
      if (stmt->kind != StmtKind::Store || stmt->value->sizes.empty()) return;
      for (const Expr& choice : find_all(stmt->value, ExprKind::If)) add_tests(choice->indices);
    });
  }

  /// The first that only the tile's own rows and lanes decide.
  std::optional<Test> leading_test() const {
    const auto found = std::ranges::find_if(tests_, [&](const Test& test) {
      return std::ranges::all_of(test.inner.vars(),
                                 [&](const Var& var) { return contains(spread_, var); });
    });
    return found == tests_.end() ? std::nullopt : std::optional(*found);
  }

  /// The ranges of `lead.outer` that get a version, from the greatest down.
  std::vector<Interval> ranges_for(const Test& lead, int64_t most) const {
    const int64_t some = -lead.inner.range().max, all = -lead.inner.range().min;
    int64_t steady = all;
    for (const Test& test : tests_) {
      const std::optional<Relation> relation = relate(test.outer, lead.outer);
      if (!relation) continue;
      const int64_t needed =
          ceil_div(-test.inner.range().min - relation->rest.min, relation->factor);
      if (needed <= all + kMaxReach) steady = std::max(steady, needed);
    }
    int64_t step = all - some;
    for (const Var& var : unrolled_) {
      if (const int64_t stride = std::abs(lead.inner.stride(var).value_or(0)); stride > 0)
        step = std::min(step, stride);
    }
    while (ceil_div(all - some, step) > most) step *= 2;

    const Interval whole = lead.outer.range();
    std::vector<Interval> ranges{{steady, whole.max}, {all, steady - 1}};
    for (int64_t k = ceil_div(all - some, step); k-- > 0;)
      ranges.push_back({some + (k * step), std::min(some + ((k + 1) * step), all) - 1});
    ranges.push_back({whole.min, some - 1});
    for (Interval& range : ranges)
      range = {std::max(range.min, whole.min), std::min(range.max, whole.max)};
    std::erase_if(ranges, [](const Interval& range) { return range.min > range.max; });
    return ranges;
  }

  /// The tile, where `lead` is within `range`.
  Stmt assuming(const Index& lead, Interval range) const {
    std::vector<std::pair<Index, Index>> narrow;
    Substitution bindings;
    for (const Test& test : tests_) {
      const std::optional<Relation> relation = relate(test.outer, lead);
      const auto is_same = [&](const auto& entry) { return entry.first == test.outer; };
      if (!relation || std::ranges::any_of(narrow, is_same)) continue;
      const int64_t least = (relation->factor * range.min) + relation->rest.min;
      const Var left("left", (relation->factor * range.max) + relation->rest.max - least + 1);
      narrow.emplace_back(test.outer, Index(left) + least);
      bindings.emplace_back(left, test.outer - least);
    }
    VarSet used;
    const auto narrowed = [&](Conditions conditions) {
      for (Index& condition : conditions) {
        const std::optional<Test> test = as_test(condition);
        for (const auto& [outer, known] : narrow) {
          if (test && test->outer == outer) condition = known + test->inner;
        }
        if (condition.range().min < 0 && condition.range().max >= 0)
          insert_all(used, condition.vars());
      }
      return conditions;
    };
    Stmt result = rewrite(tile_, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Guard) return guard(narrowed(stmt->conditions), stmt->body());
      if (stmt->kind != StmtKind::Store || stmt->value->sizes.empty()) return stmt;
      const Expr value = rewrite(stmt->value, [&](const Expr& node) {
        return node->kind == ExprKind::If ? rebuild(node, node->operands, narrowed(node->indices))
                                          : node;
      });
      return store(stmt->buffer, stmt->index, value, stmt->combine);
    });
    for (const auto& [left, value] : bindings) {
      if (contains(used, left)) result = let(left, value, result);
    }
    return result;
  }

 private:
  // One index is `factor` times another, plus something in `rest`.
  struct Relation {
    int64_t factor;
    Interval rest;
  };

  static std::optional<Relation> relate(const Index& index, const Index& lead) {
    for (int64_t factor = 1; factor <= kMaxStride; ++factor) {
      const Interval rest = tight_range(index - (lead * factor));
      if (rest.max - rest.min < kMaxStride) return Relation{factor, rest};
    }
    return std::nullopt;
  }

  std::optional<Test> as_test(const Index& condition) const {
    if (!condition.has_sizes() || condition.is_checked()) return std::nullopt;
    std::vector<Term> inner;
    std::ranges::copy_if(condition.terms(), std::back_inserter(inner), [&](const Term& term) {
      return std::ranges::find_first_of(term.atom->vars, inside_) != term.atom->vars.end();
    });
    const Index varying = Index::sum(std::move(inner), condition.constant());
    const bool is_spread =
        std::ranges::find_first_of(varying.vars(), spread_) != varying.vars().end();
    if (!is_spread || !varying.is_affine()) return std::nullopt;
    return Test{condition - varying, varying};
  }

  void add_tests(const Conditions& conditions) {
    for (const Index& condition : conditions) {
      if (const std::optional<Test> test = as_test(condition)) tests_.push_back(*test);
    }
  }

  Stmt tile_;
  std::vector<Var> inside_, spread_, unrolled_;
  std::vector<Test> tests_;
};

bool divides_by_sizes(const Stmt& stmt) {
  bool is_so = false;
  visit_accesses(stmt, [&](const Address& address, bool) {
    for_each_atom(address.offset, [&](const AtomNode& atom) {
      is_so |= atom.kind == AtomKind::Quotient && !atom.vars.empty();
    });
  });
  return is_so;
}

// As there will be once the loops are unrolled.
int64_t count_vector_tests(const Stmt& stmt, bool is_in_vector = false) {
  int64_t count = is_in_vector ? std::ssize(stmt->conditions) : 0;
  if (is_in_vector && stmt->kind == StmtKind::Store)
    count += std::ssize(find_all(stmt->value, ExprKind::If));
  for (const Stmt& child : stmt->children)
    count += count_vector_tests(child, is_in_vector || stmt->loop == LoopKind::Vector);
  return stmt->loop == LoopKind::Unrolled ? count * stmt->var.extent() : count;
}

Stmt version(const Stmt& stmt, int64_t copies);

struct Versions {
  /// Where the first applies, which is the one that has no test.
  Index is_steady;
  Stmt steady, others;
};

std::optional<Versions> versions_of(const Stmt& stmt, int64_t copies) {
  if (!is_tile(stmt) || copies < 2) return std::nullopt;
  const Tile tile(stmt);
  const std::optional<Test> lead = tile.leading_test();
  if (!lead) return std::nullopt;
  const int64_t most = std::clamp<int64_t>(copies - 1, 1, kMaxTails);
  const std::vector<Interval> ranges = tile.ranges_for(*lead, most);
  std::vector<Stmt> parts;
  for (const Interval& range : ranges) {
    const Stmt narrow = tile.assuming(lead->outer, range);
    parts.push_back(guard({lead->outer - range.min, range.max - lead->outer},
                          version(narrow, copies / std::max<int64_t>(std::ssize(ranges) - 1, 1))));
  }
  return Versions{lead->outer - ranges[0].min, parts[0], block({parts.begin() + 1, parts.end()})};
}

Stmt version(const Stmt& stmt, int64_t copies) {
  if (is_fallback(stmt->conditions) || stmt->kind == StmtKind::Store) return stmt;
  if (const std::optional<Versions> versions = versions_of(stmt, copies))
    return block({versions->steady, versions->others});
  if (stmt->loop == LoopKind::Vector) return stmt;

  const bool is_plain = stmt->loop == LoopKind::Serial || stmt->loop == LoopKind::Ordered;
  if (const auto versions = stmt->kind == StmtKind::For && is_plain
                                ? versions_of(stmt->body(), copies)
                                : std::nullopt) {
    const auto& [is_steady, steady, others] = *versions;
    if (is_steady.stride(stmt->var).value_or(0) >= 0)
      return rebuild(stmt, {block({steady, others})});
    // The steady iterations come first, and clip_loops gives each loop its own.
    return block({rebuild(stmt, {steady}), rebuild(stmt, {guard({below(is_steady, 0)}, others)})});
  }
  std::vector<Stmt> children;
  children.reserve(stmt->children.size());
  for (const Stmt& child : stmt->children) children.push_back(version(child, copies));
  return rebuild(stmt, children);
}

}  // namespace

Stmt version_tiles(const Stmt& stmt, int64_t most_copies) {
  if (!stmt->var || stmt->var.size() == nullptr) return stmt;
  if (!divides_by_sizes(stmt)) return version(stmt, most_copies);
  for (int64_t copies = most_copies; copies > 1; copies /= 2) {
    Stmt versioned = version(stmt, copies);
    if (count_vector_tests(versioned) <= kMaxTangledTests) return versioned;
  }
  return stmt;
}

}  // namespace plait
