// Exporters compute shapes with ordinary operators. This reads such a tensor back as lengths.
//
//   concatenate(shape(x)[:1] * 2, [-1])   =>   2*batch, -1
#include <cmath>
#include <map>
#include <numeric>

#include "plait/ir/interpreter.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/sized.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr int64_t kMaxElements = 64;
constexpr int kMaxDepth = 256;
// A float that is a multiple of this has exact sums and products, at any size that an axis has.
constexpr int64_t kFinest = 1024;

struct Exact {
  Index numerator;
  int64_t denominator = 1;

  bool is_dyadic() const { return kFinest % denominator == 0; }
  Index floor() const { return floor_div(numerator, denominator); }
  Exact operator-() const { return {-numerator, denominator}; }
};
using Known = std::optional<Exact>;

Known exactly(Scalar value) {
  if (!is_float(value.dtype())) {
    const bool fits = value.dtype() != DType::UInt64 || value.as_int() >= 0;
    return fits ? Known(Exact{value.as_int()}) : std::nullopt;
  }
  const double steps = value.as_float() * kFinest;
  if (std::abs(steps) > 0x1p46 || steps != std::round(steps)) return std::nullopt;
  const int64_t common = std::gcd(static_cast<int64_t>(steps), kFinest);
  return Exact{static_cast<int64_t>(steps) / common, kFinest / common};
}

Known truth_of(const Index& condition) {
  if (always_holds(condition)) return Exact{1};
  return always_holds(below(condition, 0)) ? Known(Exact{0}) : std::nullopt;
}

Known is_zero(const Index& value) {
  if (value == 0) return Exact{1};
  return may_equal(value, 0) ? std::nullopt : Known(Exact{0});
}

Known of_one(Op op, const Exact& x, DType type) {
  if (op == Op::Neg) return -x;
  if (op == Op::Floor) return Exact{x.floor()};
  if (op == Op::Ceil) return Exact{-(-x).floor()};
  if (op == Op::Abs) return Exact{plait::max(x.numerator, -x.numerator), x.denominator};
  if (op == Op::Not && type == DType::Bool) return Exact{1 - x.numerator};
  return std::nullopt;
}

Known of_two(Op op, const Exact& x, const Exact& y, DType type) {
  if (!x.is_dyadic() || !y.is_dyadic()) return std::nullopt;
  const int64_t common = std::max(x.denominator, y.denominator);
  const Index a = x.numerator * (common / x.denominator),
              b = y.numerator * (common / y.denominator);
  switch (op) {
    case Op::Add: return Exact{a + b, common};
    case Op::Sub: return Exact{a - b, common};
    case Op::Mul: return Exact{x.numerator * y.numerator, x.denominator * y.denominator};
    case Op::Min: return Exact{plait::min(a, b), common};
    case Op::Max: return Exact{plait::max(a, b), common};
    case Op::Less: return truth_of(below(a, b));
    case Op::LessEqual: return truth_of(b - a);
    case Op::Equal: return is_zero(a - b);
    default: break;
  }
  if (type == DType::Bool && op == Op::And) return Exact{plait::min(a, b)};
  if (type == DType::Bool && op == Op::Or) return Exact{plait::max(a, b)};
  if (type == DType::Bool && op == Op::Xor) return Exact{plait::max(a - b, b - a)};
  const bool is_positive = b.is_constant() ? b.constant() > 0 : always_holds(b);
  if ((op != Op::Div && op != Op::Rem) || !is_positive) return std::nullopt;
  if (is_float(type)) {
    return op == Op::Div && b.is_constant() ? Known(Exact{a, b.constant()}) : std::nullopt;
  }
  // Integers are divided towards zero.
  const Index up = floor_div(plait::max(a, 0), b), down = floor_div(plait::max(-a, 0), b);
  return Exact{op == Op::Div ? up - down : a - ((up - down) * b)};
}

Known converted(const Exact& x, DType type) {
  if (type == DType::Bool) {
    const Known zero = is_zero(x.numerator);
    return zero ? Known(Exact{1 - zero->numerator}) : std::nullopt;
  }
  if (byte_size(type) < 4) return std::nullopt;
  if (is_float(type)) return x;
  const Exact above{plait::max(x.numerator, 0), x.denominator};
  const Index whole =
      x.denominator == 1
          ? x.numerator
          : above.floor() - Exact{above.numerator - x.numerator, x.denominator}.floor();
  if (whole.is_constant())
    return exactly(cast(type, Scalar::from_int(DType::Int64, whole.constant())));
  return is_signed(type) || always_holds(whole) ? Known(Exact{whole}) : std::nullopt;
}

class Reader {
 public:
  Known operator()(const Expr& expr) {
    if (const auto found = known_.find(expr->digest); found != known_.end()) return found->second;
    if (depth_ == kMaxDepth) return std::nullopt;
    ++depth_;
    const Known value = work_out(expr);
    --depth_;
    return known_[expr->digest] = value;
  }

 private:
  std::optional<Index> without_reads(const Index& index) {
    const Index plain = rewrite(index, [&](const Expr& node) {
      const Known value = is_integer(node->dtype) ? (*this)(node) : std::nullopt;
      return value ? cast(node->dtype, index_value(value->numerator)) : node;
    });
    return plain.is_checked() ? std::nullopt : std::optional(plain);
  }

  Known element(const Expr& read) {
    const Tensor& source = read->tensor;
    std::vector<Index> at;
    for (const Index& subscript : read->indices) {
      const std::optional<Index> position = without_reads(subscript);
      if (!position) return std::nullopt;
      at.push_back(*position);
    }
    const bool is_small = source->dims.is_fixed() && source->size() <= kMaxElements;
    if (source->kind == TensorKind::Constant || (!source->depends_on_input && is_small)) {
      const Index position = flatten(at, source->shape);
      if (!position.is_constant() || position.constant() < 0 ||
          position.constant() >= source->size())
        return std::nullopt;
      const auto [values, is_new] = constants_.try_emplace(source);
      if (is_new) values->second = interpret({{}, {{source->name, source}}}, {})[0];
      return exactly(values->second.get(position.constant()));
    }
    // A requirement that is skipped here would never be checked.
    if (source->kind != TensorKind::Compute || !source->requirements.empty()) return std::nullopt;
    return (*this)(substitute(source->body, pair_up(source->axes, at)));
  }

  Known unrolled(const Expr& reduction) {
    const Dims lengths = lengths_of(reduction->axes);
    if (!lengths.is_fixed() || lengths.count().constant() > kMaxElements) return std::nullopt;
    Expr total;
    for (int64_t i = 0; i < lengths.count().constant(); ++i) {
      const Expr term =
          substitute(reduction->operands[0], pair_up(reduction->axes, unflatten(i, lengths)));
      total = total ? apply(reduction->op, total, term) : term;
    }
    return (*this)(total);
  }

  Known work_out(const Expr& expr) {
    switch (expr->kind) {
      case ExprKind::Literal: return exactly(expr->value);
      case ExprKind::Read: return element(expr);
      case ExprKind::Reduce: return unrolled(expr);
      case ExprKind::IndexValue: {
        const std::optional<Index> value = without_reads(expr->indices[0]);
        return value ? Known(Exact{*value}) : std::nullopt;
      }
      case ExprKind::Cast:
      case ExprKind::Apply:
      case ExprKind::Select: break;
      default: return std::nullopt;
    }
    const Known first = (*this)(expr->operands[0]);
    if (!first) return std::nullopt;
    if (expr->kind == ExprKind::Cast) return converted(*first, expr->dtype);
    if (expr->kind == ExprKind::Select) {
      if (!first->numerator.is_constant()) return std::nullopt;
      return (*this)(expr->operands[first->numerator != 0 ? 1 : 2]);
    }
    const DType type = expr->operands[0]->dtype;
    if (is_unary(expr->op)) return of_one(expr->op, *first, type);
    const Known second = (*this)(expr->operands[1]);
    const Known result = second ? of_two(expr->op, *first, *second, type) : std::nullopt;
    // Narrow integers wrap.
    return result && is_integer(expr->dtype) ? converted(*result, expr->dtype) : result;
  }

  std::map<Digest, Known> known_;
  std::unordered_map<Tensor, Array> constants_;
  int depth_ = 0;
};

}  // namespace

Tensor from_lengths(const Dims& values, const Shape& shape, DType dtype) {
  if (std::ssize(values) != element_count(shape)) {
    fail(ErrorKind::Value, "received the lengths {}, expected one for each element of shape {}",
         to_string(values), to_string(shape));
  }
  if (values.is_fixed()) {
    const Array array = Array::allocate(dtype, shape);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      array.set(i, Scalar::from_int(DType::Int64, values[i].constant()));
    return constant("constant", array);
  }
  return define({"size"}, shape, [&](const Indices& at) {
    Expr value = cast(dtype, index_value(values[0]));
    for (int64_t i = 1; i < std::ssize(values); ++i)
      value = if_then_else({flatten(at, shape) - i}, cast(dtype, index_value(values[i])), value);
    return value;
  });
}

std::vector<std::optional<Index>> known_values(const Tensor& x) {
  std::vector<std::optional<Index>> values(fixed_size(x));
  Reader reader;
  for (int64_t i = 0; i < x->size() && x->size() <= kMaxElements; ++i) {
    try {
      const Known value = reader(read(x, unflatten(i, x->shape)));
      if (value && value->denominator == 1) values[i] = value->numerator;
    } catch (const Error&) {
      values[i].reset();  // It overflows the index algebra, so only a run can work it out.
    }
  }
  return values;
}

}  // namespace plait::ops
