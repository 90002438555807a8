// A length passes between Python and C++ as an int, or as a plait._dim.Dim if it has sizes.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "plait/ir/index.h"

namespace plait::python {

/// What a Dim holds.
struct Length {
  Index index;
};

}  // namespace plait::python

template <>
struct pybind11::detail::type_caster<plait::Index> {
  PYBIND11_TYPE_CASTER(plait::Index, const_name("Length"));

  bool load(handle source, bool convert) {
    if (!PyLong_Check(source.ptr()) && hasattr(source, "_length")) {
      value = source.attr("_length").cast<plait::python::Length>().index;
      return true;
    }
    make_caster<int64_t> number;
    if (!number.load(source, convert)) return false;
    value = cast_op<int64_t>(number);
    return true;
  }

  static handle cast(const plait::Index& index, return_value_policy /*policy*/, handle /*parent*/) {
    if (index.is_constant()) return int_(index.constant()).release();
    return module_::import("plait._dim").attr("Dim")(plait::python::Length{index}).release();
  }
};

template <>
struct pybind11::detail::type_caster<plait::Dims> : list_caster<plait::Dims, plait::Index> {};
