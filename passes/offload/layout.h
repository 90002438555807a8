// An operand as a primitive wants it in memory.
#pragma once

#include "offload/match.h"

namespace plait::accelerator {

Shape stored_shape(const Operand& operand, const Shape& logical);

/// The position of an element in its dense, stored form.
Index stored_offset(const Operand& operand, const std::vector<Index>& element,
                    const Shape& logical);

/// The same values in the operand's layout, with zeros where a block overhangs.
View stored(const Operand& operand, const View& logical);

/// What a call is given for a tensor.
struct Pointer {
  Address start;
  int64_t extent = 0;  // How far it reaches, in elements.
  int64_t row_stride = 0;
};

Pointer dense_pointer(const Address& start, const Shape& shape);

/// The memory that a stored view already is, if its strides and its alignment will do.
std::optional<Pointer> in_place(const Operand& operand, const View& view);

}  // namespace plait::accelerator
