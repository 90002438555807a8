#include "analysis/decompose.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// A piece for each residue costs code, so longer periods are split into two loops or left alone.
constexpr int64_t kMaxResidues = 4;

// Some of a variable's values, over the variables that replace it.
struct Subset {
  std::vector<Var> vars;
  Index value;
};

struct Cut {
  Var var;
  std::vector<Subset> parts;
};

Subset as_subset(const Progression& values) { return {{values.var}, values.value}; }

Cut cut_at(const Var& var, int64_t point) {
  return {var,
          {as_subset(progression(var, 0, point)),
           as_subset(progression(var, point, var.extent() - point))}};
}

Cut cut_into_residues(const Var& var, int64_t period) {
  Cut cut{var};
  for (int64_t residue = 0; residue < std::min(period, var.extent()); ++residue) {
    cut.parts.push_back(
        as_subset(progression(var, residue, ceil_div(var.extent() - residue, period), period)));
  }
  return cut;
}

class CutFinder {
 public:
  explicit CutFinder(const std::vector<Var>& domain) : domain_(domain) {}

  std::optional<Cut> find(const std::vector<Expr>& exprs) const {
    std::vector<Expr> nodes;
    for (const Expr& expr : exprs) {
      visit(expr, [&](const Expr& node) {
        if (!node->indices.empty()) nodes.push_back(node);
      });
    }
    // Conditions go first, from the outermost in, since each removes the indices on one side.
    for (const bool of_conditions : {true, false}) {
      for (const Expr& node : std::views::reverse(nodes)) {
        if ((node->kind == ExprKind::If) != of_conditions) continue;
        for (const Index& index : node->indices) {
          if (auto cut = for_index(index, of_conditions)) return cut;
        }
      }
    }
    return std::nullopt;
  }

 private:
  // The one variable of an affine index, if it is the domain's.
  Var sole_var(const Index& index) const {
    const bool is_sole = index.is_affine() && index.vars().size() == 1;
    return is_sole && contains(domain_, index.vars()[0]) ? index.vars()[0] : Var();
  }

  std::optional<Cut> for_sign(const Index& index) const {
    const Var var = sole_var(index);
    if (!var) return std::nullopt;
    const int64_t point = crossing(index.terms()[0].coefficient, index.constant());
    if (point <= 0 || point >= var.extent()) return std::nullopt;
    return cut_at(var, point);
  }

  // In `16*block + lane < 20`, the answer depends on the lane for one block only.
  std::optional<Cut> for_digits(const Index& index) const {
    const auto is_own = [&](const Var& var) { return contains(domain_, var); };
    if (!is_injective(index) || !std::ranges::all_of(index.vars(), is_own)) return std::nullopt;
    const auto& [stride, top] = *std::ranges::max_element(
        index.terms(), {}, [](const Term& term) { return std::abs(term.coefficient); });
    const Interval rest = (index - Index(top->var) * stride).range();
    for (const int64_t point : {crossing(stride, rest.min), crossing(stride, rest.max)}) {
      if (point > 0 && point < top->var.extent()) return cut_at(top->var, point);
    }
    return std::nullopt;
  }

  std::optional<Cut> for_division(const AtomNode& atom, bool in_condition) const {
    const Var var = sole_var(atom.left);
    if (!var) return std::nullopt;
    const int64_t stride = atom.left.terms()[0].coefficient;
    const int64_t period = atom.bound / std::gcd(atom.bound, stride);
    if (period <= kMaxResidues && (in_condition || std::abs(stride) > 1)) {
      return cut_into_residues(var, period);
    }
    if (std::abs(stride) > 1) return std::nullopt;
    // Set the ends aside, so that what remains is whole periods.
    const int64_t start = atom.left.constant();
    const int64_t head = floor_mod(stride > 0 ? -start : start + 1, period);
    if (head > 0) return cut_at(var, head);
    if (const int64_t tail = var.extent() % period; tail > 0) {
      return cut_at(var, var.extent() - tail);
    }
    const Var outer(var.name(), var.extent() / period);
    const Var inner(var.name(), period);
    return Cut{var, {{{outer, inner}, Index(outer) * period + inner}}};
  }

  std::optional<Cut> for_index(const Index& index, bool is_condition) const {
    if (index.is_affine() && !is_condition) return std::nullopt;
    if (index.is_affine()) return index.vars().size() > 1 ? for_digits(index) : for_sign(index);
    std::optional<Cut> cut;
    for_each_atom(index, [&](const AtomNode& atom) {
      if (cut) return;
      if (atom.kind == AtomKind::Div || atom.kind == AtomKind::Mod) {
        cut = for_division(atom, is_condition);
      } else if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max) {
        cut = for_sign(atom.left - atom.right);
      }
    });
    return cut;
  }

  const std::vector<Var>& domain_;
};

Piece restricted(const Piece& whole, const Var& var, const Subset& part) {
  Piece piece;
  for (const Var& old : whole.vars) {
    for (const Var& kept : old == var ? part.vars : std::vector{old}) {
      if (kept.extent() > 1) piece.vars.push_back(kept);
    }
  }
  const Substitution narrowing{{var, part.value}};
  for (const Index& index : whole.point) piece.point.push_back(substitute(index, narrowing));
  for (const Expr& expr : whole.exprs) piece.exprs.push_back(substitute(expr, narrowing));
  return piece;
}

}  // namespace

Progression progression(const Var& var, int64_t first, int64_t count, int64_t step) {
  const Var position(var.name(), count);
  return {position, Index(position) * step + first};
}

int64_t crossing(int64_t stride, int64_t rest) {
  return stride > 0 ? ceil_div(-rest, stride) : floor_div(rest, -stride) + 1;
}

std::vector<Piece> decompose(const std::vector<Var>& domain, const std::vector<Expr>& exprs,
                             size_t limit) {
  std::vector<Piece> finished;
  std::vector<Piece> open{{domain, as_indices(domain), exprs}};
  std::erase_if(open[0].vars, [](const Var& var) { return var.extent() == 1; });
  while (!open.empty()) {
    Piece piece = std::move(open.back());
    open.pop_back();
    const std::optional<Cut> cut = CutFinder(piece.vars).find(piece.exprs);
    if (!cut || finished.size() + open.size() + cut->parts.size() > limit) {
      finished.push_back(std::move(piece));
      continue;
    }
    for (const Subset& part : std::views::reverse(cut->parts)) {
      open.push_back(restricted(piece, cut->var, part));
    }
  }
  return finished;
}

}  // namespace plait
