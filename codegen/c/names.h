// Names for a reader of the C. Models' own are often long or meaningless, and go in comments.
#pragma once

#include <string>

#include "plait/ir/program.h"

namespace plait::codegen::c {

/// The main operators of a call, such as "conv2d_add".
std::string purpose_of(const Call& call);

/// Such as "weights" or "bias".
std::string role_of(const Buffer& constant);
/// That, or "input", "output", "state" or "scratch".
std::string role_of(const Buffer& parameter, const Argument& argument, const Program& program);

}  // namespace plait::codegen::c
