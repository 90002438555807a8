// The description of an accelerator: C functions, each with its meaning over symbolic sizes.
//
// A size or an axis is a Var with the range of an int32, so that nothing simplifies. An operand is
// a placeholder of the right rank, whose extents mean nothing. A product of two symbols in a
// subscript is a Checked atom until one of them is known.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/ir/extern.h"
#include "plait/ir/graph.h"

namespace plait::accelerator {

Var symbol(std::string name);

/// TFLite's `value * multiplier * 2^(shift - 31)`, on int32.
Expr requantize(const Expr& value, const Expr& multiplier, const Expr& shift);

/// TFLite's softmax of int8, whose row is `element` along `axis`. It has several reductions, and a
/// meaning only one. So this is an expression that no model has, which only such a softmax is
/// offered as.
Expr softmax_stand_in(const Expr& element, const Var& axis, const Expr& multiplier,
                      const Expr& shift);

/// The entry of `table` for the bits of a byte.
Expr look_up(const Tensor& table, const Expr& byte);

/// A scratchpad. The statements of its DMA use the parameters offset_, host_, rows_, row_bytes_,
/// stride_ and host_stride_.
struct Memory {
  std::string name;
  int64_t bytes = 0;
  std::string load, store, wait;
  // Set by make_accelerator.
  ExternFunction load_function, store_function, wait_function;
};

/// A Table is a constant of 256 entries, which a byte picks among.
enum class Role : uint8_t { Scalar, Tensor, Table, Precomputed, Workspace, Result };

/// A stored axis: `axis / divisor % modulus`. The highest digit of an axis has no modulus, and its
/// extent is rounded up to `multiple`.
struct Digit {
  size_t axis = 0;
  int64_t divisor = 1;
  int64_t modulus = 0;
  int64_t multiple = 1;
};

/// `stride * axis + dilation * tap + offset`. Both are positions in Primitive::axes: `axis` is the
/// result's, and `tap` the reduction's.
struct Subscript {
  std::optional<size_t> axis, tap;
  Expr stride, dilation, offset;
  /// It is just one of the two, with that one's extent. Any other subscript is a window.
  std::optional<size_t> plain;
};

struct Operand {
  Operand(Role role, const std::string& name, DType dtype, std::vector<Expr> shape = {});
  /// `stored` gives the subscripts in memory of the element `logical`.
  void set_layout(const std::vector<Var>& logical, const std::vector<Expr>& stored);
  const std::string& name() const { return symbol->name; }

  Role role;
  Tensor symbol;
  std::vector<Expr> shape;
  Expr padding;               // A Literal, a scalar, or null.
  std::vector<Digit> layout;  // Outermost first.
  int64_t alignment = 1;
  Var row_stride;
  std::shared_ptr<const Memory> memory;
  /// The element `axes` of the result, or of what is precomputed, is `body`.
  std::vector<Var> axes;
  Expr body;
  /// Set by the primitive, if its meaning reads this.
  std::vector<Subscript> subscripts;
};

struct Axis {
  Var var;
  Expr extent;
};

struct Limit {
  Expr condition;
  std::string reason;
};

/// Its methods throw Error for what no match could make sense of.
struct Primitive {
  Var add_size(std::string size);
  Var add_reduce_axis(std::string axis, const Expr& extent);
  void add_operand(Operand operand);
  /// `continues` is a bool Literal or scalar: whether the reduction starts from the result.
  void set_result(Operand operand, const Expr& continues);
  void add_limit(const Expr& condition, std::string reason);
  /// The statements have a parameter `name_` for each of `names`. With `finish`, they only start
  /// the work, and those wait for it.
  void set_call(std::string statements, std::vector<std::string> names, std::string finish = "");

  const Operand& result() const;
  const Operand& operand_of(const Expr& element) const;
  bool passes(const Operand& operand) const;
  bool has_memory() const;
  bool is_in_window(size_t axis) const;
  /// The extent of an axis that is a number, and so can be tiled.
  std::optional<int64_t> fixed_extent(size_t axis) const;

  std::string name;
  std::vector<Var> sizes;
  std::vector<Operand> operands;
  std::vector<Axis> reduce_axes;
  std::vector<Limit> limits;
  std::vector<Axis> axes;  // The result's, then those of its reduction.
  Expr accumulates;
  std::string call, wait;
  std::vector<std::string> passed;
  ExternFunction function, wait_function;  // Set by make_accelerator. The second may be null.
};

struct Accelerator {
  std::shared_ptr<const Device> device;
  std::vector<Primitive> primitives;
};

/// Throws Error, naming the primitive and the field, for one that is incomplete.
std::shared_ptr<const Accelerator> make_accelerator(Device device,
                                                    std::vector<Primitive> primitives);

}  // namespace plait::accelerator
