// Solves one windowed subscript: which rows of an operand it slides over, and how.
#pragma once

#include "plait/ir/expr.h"

namespace plait::accelerator {

/// The row that is read is `stride * axis + dilation * tap - padding`, of `extent` rows. A stride
/// or a dilation is 0 if there is no such variable.
struct Window {
  int64_t stride = 0, dilation = 0, padding = 0, extent = 1;
};

struct WindowedAccess {
  Expr element;       // A Read or a Load.
  Var axis, tap;      // Either may be null.
  Conditions inside;  // On those two only.
};

/// Whether one subscript of a Read is just these two variables, or just a multiple of `axis` if
/// there is no `tap`.
bool is_written_as_window(const Expr& element, const Var& axis, const Var& tap);

/// Also rewrites `offset`, the element's position in its source, to use the new variable `row` in
/// place of the two. With `is_tight`, rows that are never read do not count. Throws Miss.
Window solve_window(const WindowedAccess& access, bool is_tight, Index& offset, Var& row);

}  // namespace plait::accelerator
