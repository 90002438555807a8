// The parts of every stub that depend on the model.
#pragma once

#include "plait/codegen/stub.h"

namespace plait::codegen {

/// NAME_ports.h
std::string ports_header(const Runtime& runtime, const StubRequest& request,
                         const StubLayout& layout);
/// NAME_model.c
std::string model_tables(const StubRequest& request, const StubLayout& layout);

}  // namespace plait::codegen
