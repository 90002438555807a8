// Views and sums of each operand, and then matrix products of two at a time.
#include <algorithm>
#include <map>

#include "plait/ir/text.h"
#include "plait/ops/linear_algebra.h"
#include "plait/ops/nn.h"
#include "support.h"

namespace plait::ops {
namespace {

/// Choosing the order of the products takes cubic time. NumPy has the same limit.
constexpr size_t kMaxOperands = 64;
constexpr std::string_view kEllipsis = "...";

/// A letter, or an axis of the ellipsis, counted from its end as -1, -2 and so on.
using Label = int;
using Labels = std::vector<Label>;
using Counts = std::map<Label, int64_t>;
using Lengths = std::map<Label, Index>;

bool has(const Labels& labels, Label label) { return std::ranges::count(labels, label) > 0; }

Labels only(Labels labels, const std::function<bool(Label)>& is_kept) {
  std::erase_if(labels, std::not_fn(is_kept));
  return labels;
}

Dims extents_for(const Labels& labels, const Lengths& extents) {
  Dims shape;
  for (const Label label : labels) shape.push_back(extents.at(label));
  return shape;
}

struct Factor {
  int64_t axis_of(Label label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Tensor in_order(const Labels& order) const {
    std::vector<int64_t> axes;
    for (const Label label : order) axes.push_back(axis_of(label));
    return transpose(tensor, axes);
  }

  Tensor tensor;
  Labels labels;
};

Counts uses_in(const std::vector<Factor>& factors, const Labels& result = {}) {
  Counts uses;
  for (const Label label : result) ++uses[label];
  for (const Factor& factor : factors) {
    for (const Label label : factor.labels) ++uses[label];
  }
  return uses;
}

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = term.find(kEllipsis);
  for (size_t at = 0; at < term.size(); ++at) {
    const char c = term[at];
    if (at == ellipsis) {
      for (auto axis = static_cast<Label>(-ellipsis_rank); axis < 0; ++axis) labels.push_back(axis);
      at += kEllipsis.size() - 1;
    } else if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      labels.push_back(c);
    } else {
      fail(ErrorKind::Value, "einsum: received the term '{}', expected letters and one '...'",
           term);
    }
  }
  return labels;
}

std::vector<Factor> parse_operands(std::string_view terms, const std::vector<Tensor>& operands) {
  if (const auto count = std::ranges::count(terms, ',') + 1; count != std::ssize(operands)) {
    fail(ErrorKind::Value, "einsum: received {} terms in '{}', expected {}, one for each operand",
         count, terms, operands.size());
  }
  std::vector<Factor> factors;
  for (const Tensor& operand : operands) {
    check_same_dtype("einsum", operands[0]->dtype, operand->dtype);
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Labels labels =
        parse_term(term, std::ssize(operand->dims) - std::ssize(parse_term(term, 0)));
    if (labels.size() != rank_of(operand)) {
      fail(ErrorKind::Value, "einsum: received the term '{}', expected a label for each axis of {}",
           term, to_string(operand->dims));
    }
    factors.push_back({operand, labels});
  }
  return factors;
}

/// With no term, the result has the ellipsis and then the letters that occur once.
Labels parse_result(std::optional<std::string_view> term, const Counts& uses) {
  Labels once;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) once.push_back(label);
  }
  if (!term) return once;
  const Labels labels =
      parse_term(*term, std::ranges::count_if(once, [](Label x) { return x < 0; }));
  for (const Label label : labels) {
    if (uses.contains(label) && std::ranges::count(labels, label) == 1) continue;
    fail(ErrorKind::Value,
         "einsum: received the result '{}', expected distinct labels from the operands", *term);
  }
  return labels;
}

/// An extent of 1 broadcasts between operands, but not along a diagonal.
Lengths extents_in(const std::vector<Factor>& factors) {
  Lengths extents;
  for (const Factor& factor : factors) {
    const Dims& shape = factor.tensor->dims;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Label label = factor.labels[axis];
      Index& extent = extents.try_emplace(label, 1).first->second;
      if (extent == 1) extent = shape[axis];
      const Index& own = shape[factor.axis_of(label)];
      if (shape[axis] == own && own == 1) continue;
      if (may_equal(shape[axis], own) && may_equal(own, extent)) {
        extent = Index(simpler(extent, own));
        continue;
      }
      fail(ErrorKind::Value, "einsum: received the extents {} and {} for '{}', expected one",
           to_string(shape[axis] == own ? extent : own), to_string(shape[axis]),
           label < 0 ? std::string(kEllipsis) : std::string(1, static_cast<char>(label)));
    }
  }
  return extents;
}

/// Leaves one axis for each label, and none of extent 1.
Factor diagonal_of(const Factor& factor, const Lengths& extents) {
  Factor result;
  bool has_repeats = false;
  for (size_t axis = 0; axis < factor.labels.size(); ++axis) {
    if (factor.tensor->dims[axis] == 1) continue;
    if (has(result.labels, factor.labels[axis])) {
      has_repeats = true;
    } else {
      result.labels.push_back(factor.labels[axis]);
    }
  }
  const auto source = [&](const Indices& at) {
    Indices element;
    for (const Label label : factor.labels) {
      element.push_back(has(result.labels, label) ? at[result.axis_of(label)] : 0);
    }
    return element;
  };
  const Tensor whole =
      broadcasting_to("einsum", "an operand", factor.tensor, extents_for(factor.labels, extents));
  const Dims dims = extents_for(result.labels, extents);
  result.tensor = has_repeats ? view({"diagonal"}, whole, dims, source) : reshape(whole, dims);
  return result;
}

/// Over the labels that nothing else has.
Factor summed(const Factor& factor, const Counts& uses) {
  const Labels kept = only(factor.labels, [&](Label label) { return uses.at(label) > 1; });
  std::vector<int64_t> axes;
  for (const Label label : factor.labels) {
    if (!has(kept, label)) axes.push_back(factor.axis_of(label));
  }
  return axes.empty() ? factor : Factor{sum(widen(factor.tensor), axes), kept};
}

/// How the labels of two factors become the axes of a matrix product.
struct Product {
  Product(const Labels& a, const Labels& b, const Counts& uses)
      : batch(only(a, [&](Label x) { return has(b, x) && uses.at(x) > 2; })),
        inner(only(a, [&](Label x) { return has(b, x) && uses.at(x) == 2; })),
        rows(only(a, [&](Label x) { return !has(b, x); })),
        columns(only(b, [&](Label x) { return !has(a, x); })) {}

  Labels labels() const { return joined(batch, rows, columns); }

  Factor of(const Factor& a, const Factor& b, const Lengths& extents) const {
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      const Dims sides{extents_for(down, extents).count(), extents_for(across, extents).count()};
      return reshape(factor.in_order(joined(batch, down, across)),
                     joined(extents_for(batch, extents), sides));
    };
    const Tensor product = widening_matmul(matrices(a, rows, inner), matrices(b, inner, columns));
    return {reshape(product, extents_for(labels(), extents)), labels()};
  }

  Labels batch, inner, rows, columns;
};

/// Multiplies the two factors whose product is smallest.
void contract_cheapest(std::vector<Factor>& factors, const Labels& result, const Lengths& extents) {
  const Counts uses = uses_in(factors, result);
  std::vector<std::tuple<double, ptrdiff_t, ptrdiff_t>> pairs;
  for (ptrdiff_t a = 0; a < std::ssize(factors); ++a) {
    for (ptrdiff_t b = a + 1; b < std::ssize(factors); ++b) {
      double size = 1;
      for (const Label label : Product(factors[a].labels, factors[b].labels, uses).labels()) {
        size *= static_cast<double>(extents.at(label).range().max);
      }
      pairs.emplace_back(size, a, b);
    }
  }
  const auto [size, a, b] = std::ranges::min(pairs);
  const Factor product =
      Product(factors[a].labels, factors[b].labels, uses).of(factors[a], factors[b], extents);
  factors.erase(factors.begin() + b);
  factors.erase(factors.begin() + a);
  factors.insert(factors.begin(), product);
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  if (operands.size() > kMaxOperands) {
    fail(ErrorKind::Unsupported, "einsum: received {} operands, expected at most {}",
         operands.size(), kMaxOperands);
  }
  std::string compact(equation);
  std::erase(compact, ' ');
  const std::string_view text = compact;
  const size_t arrow = text.find("->");
  std::vector<Factor> factors = parse_operands(text.substr(0, arrow), operands);
  const Labels result = parse_result(
      arrow == std::string_view::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
      uses_in(factors));
  const Lengths extents = extents_in(factors);

  for (Factor& factor : factors) factor = diagonal_of(factor, extents);
  const Counts uses = uses_in(factors, result);
  for (Factor& factor : factors) factor = summed(factor, uses);
  while (factors.size() > 1) contract_cheapest(factors, result, extents);
  const Tensor ordered =
      factors[0].in_order(only(result, [&](Label label) { return extents.at(label) != 1; }));
  return as_type(reshape(ordered, extents_for(result, extents)), operands[0]->dtype);
}

}  // namespace plait::ops
