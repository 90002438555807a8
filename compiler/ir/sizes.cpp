#include "plait/ir/sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "plait/ir/graph.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/text.h"

namespace plait {
namespace {

bool is_computed(const Var& size) { return size.size()->turn > 0; }

Index with_values(const Index& index, const std::function<int64_t(const Var&)>& value_of) {
  Substitution values;
  for (const Var& size : index.sizes()) values.emplace_back(size, value_of(size));
  return substitute(index, values);
}

int64_t evaluate(const AtomNode& atom, const std::function<int64_t(const Var&)>& value_of) {
  if (atom.kind == AtomKind::Size) return value_of(atom.size);
  const int64_t left = evaluate(atom.left, value_of);
  const int64_t right = evaluate(atom.right, value_of);
  switch (atom.kind) {
    case AtomKind::Div: return floor_div(left, atom.bound);
    case AtomKind::Mod: return floor_mod(left, atom.bound);
    case AtomKind::Min: return std::min(left, right);
    case AtomKind::Max: return std::max(left, right);
    case AtomKind::Product: return left * right;
    case AtomKind::Quotient: return std::max<int64_t>(left, 0) / std::max<int64_t>(right, 1);
    default: throw InternalError("a length has only sizes");
  }
}

// The two sides of `condition`, with no negative term on either.
std::pair<Index, Index> sides_of(const Index& condition) {
  Index larger = std::max<int64_t>(condition.constant(), 0);
  for (const Term& term : condition.terms()) {
    if (term.coefficient > 0) larger = larger + Index::sum({term}, 0);
  }
  return {larger, larger - condition};
}

}  // namespace

Var given_size(const std::string& name) {
  static std::mutex mutex;
  static auto* const sizes = new std::map<std::string, Var>;
  const std::scoped_lock lock(mutex);
  return sizes->try_emplace(name, name, kUnbounded, SizeInfo{}).first->second;
}

Var draw_number() { return given_size("#draw"); }

Var seed_number() { return given_size("#seed"); }

Index computed_size(const std::string& name, const Tensor& source, std::optional<Index> most) {
  if (!is_integer(source->dtype) || source->dims.count() != 1) {
    fail(ErrorKind::Type, "the size '{}': received {} of shape {}, expected one integer", name,
         name_of(source->dtype), to_string(source->dims));
  }
  Tensor value = source;
  if (source->dtype != DType::Int64 || !source->dims.empty()) {
    const Expr element = read(source, std::vector<Index>(source->dims.size()));
    value = compute(name, {}, cast(DType::Int64, element), {"size"});
  }
  if (most && !is_unbounded(*most)) most = std::min(most->range().max, kUnbounded - 2);
  if (most && std::ranges::any_of(most->sizes(), is_computed)) {
    // As in min(k, 100). A large one is only a share of what has no bound.
    constexpr int64_t kModest = 1 << 16;
    const int64_t largest = most->range().max;
    most = largest <= kModest ? std::optional<Index>(largest) : std::nullopt;
  }
  const bool is_bounded = most && most->is_constant();
  return Var(name, is_bounded ? std::max<int64_t>(most->constant(), 0) + 1 : kUnbounded,
             {value, most, next_id()});
}

bool is_unbounded(const Index& index) {
  return std::ranges::count(index.sizes(), kUnbounded, &Var::extent) > 0;
}

int64_t evaluate(const Index& index, const std::function<int64_t(const Var&)>& value_of) {
  int64_t total = index.constant();
  for (const auto& [coefficient, atom] : index.terms())
    total += coefficient * evaluate(*atom, value_of);
  return total;
}

Index as_usual(const Index& index) {
  return with_values(index, [](const Var& size) { return size.size()->usual; });
}

Index at_bounds(const Index& index) {
  return with_values(index, [](const Var& size) { return size.extent() - 1; });
}

std::string to_string(const Dims& dims) {
  std::vector<std::string> lengths;
  for (const Index& length : dims) lengths.push_back(to_string(length));
  return fmt::format("({}{})", fmt::join(lengths, ", "), dims.size() == 1 ? "," : "");
}

std::string describe_conditions(const Conditions& conditions) {
  std::vector<std::string> parts;
  for (auto condition = conditions.begin(); condition != conditions.end(); ++condition) {
    const auto opposite = std::ranges::find(conditions, -*condition);
    if (opposite < condition) continue;
    const auto [larger, smaller] = sides_of(*condition);
    parts.push_back(fmt::format("{} {} {}", to_string(larger),
                                opposite == conditions.end() ? ">=" : "==", to_string(smaller)));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

size_t SizeTable::slot_of(const Var& size) const {
  const auto found = std::ranges::find(sizes, size);
  ensure(found != sizes.end(), "every size has a slot");
  return found - sizes.begin();
}

BoundError::BoundError(const Var& size, int64_t value)
    : Error(ErrorKind::Value, fmt::format("the size '{}' is {}, expected at most its bound of {}",
                                          size.name(), value, size.extent() - 1)),
      name(size.name()),
      value(value) {}

}  // namespace plait
