// The C that keeps hidden state as StateLayout says.
#pragma once

#include "plait/ir/program.h"
#include "text.h"
#include "weights.h"

namespace plait::codegen::c {

/// Defines `name`_init_state, and `name`_run_with around a function `run_once` of the same type,
/// which takes the variables as its last inputs and outputs.
Lines define_state(const Program& program, std::string_view name, Weights& weights);

}  // namespace plait::codegen::c
