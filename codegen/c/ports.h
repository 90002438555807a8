// The macros that every kind of header gives for an input, an output and a weights file.
#pragma once

#include "plait/codegen/weights_file.h"
#include "plait/ir/program.h"
#include "text.h"

namespace plait::codegen::c {

void describe_port(const Port& port, const std::string& prefix, Lines& lines);
void describe_weights(const WeightsFile& weights, const std::string& prefix, Lines& lines);

}  // namespace plait::codegen::c
