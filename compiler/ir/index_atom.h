// Shared by the files of the index algebra.
#pragma once

#include "plait/ir/index.h"

namespace plait {

/// The index that is just this atom. The caller has simplified it and set its range.
Index from_atom(AtomNode node);

/// The order of terms in a sum, and of factors in a product.
bool precedes(const AtomNode& first, const AtomNode& second);

inline Index as_index(const Atom& atom) { return Index::sum({{1, atom}}, 0); }

/// The sum of `terms`, if two of them are neighbouring digits of one number.
std::optional<Index> recombine_digits(std::span<const Term> terms);

}  // namespace plait
