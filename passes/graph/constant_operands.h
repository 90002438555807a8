// For passes that move or rearrange the constants of a contraction.
#pragma once

#include <optional>
#include <string>

#include "plait/ir/graph.h"
#include "plait/ir/stmt.h"

namespace plait {

struct Operands {
  Expr varying, constant;
};

/// The operands of `expr`, if it is the commutative `op` and just one of them is constant.
std::optional<Operands> split_constant(const Expr& expr, Op op);

/// Whether `wide` uses every variable that `narrow` does.
bool spans(const Expr& wide, const Expr& narrow);

/// Holds 0 and every value of a Read of a constant. None if it is of no narrow integer.
std::optional<Interval> range_of_weights(const Expr& weights);

/// Whether `expr` is known never to be infinite or NaN.
bool is_finite(const Expr& expr);

/// No value of a constant expression is greater in magnitude. Infinity or NaN if that is unknown.
double magnitude_bound(const Expr& constant);

/// The variables of a Read in the order of its subscripts, so that a table over them is one pass.
std::vector<Var> axes_in_order(const Expr& element);

/// A constant expression as the element of a new tensor, for fold_constants to work out.
Expr tabulate(const std::string& name, const std::vector<Var>& axes, const Expr& value);

/// The same over all its variables. It stays as it is if it is in bounds only under a condition.
Expr tabulate_if_whole(const std::string& name, const Expr& value);

/// A constant buffer's element as a Read, for an Evaluator. It is 0 outside the buffer.
Expr read_or_zero(const Buffer& source, const Index& offset);

/// `tensor` with `new_sum + addend` in place of its integer `sum`. A constant `addend` joins the
/// bias, if there is one, and any other comes after it.
Tensor replace_sum(const Tensor& tensor, const Expr& sum, const Expr& new_sum, const Expr& addend);

}  // namespace plait
