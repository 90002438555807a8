// The IR as text. Printing what was parsed from a printed form gives that form again.
#pragma once

#include <string>
#include <string_view>

#include "plait/ir/graph.h"
#include "plait/ir/program.h"

namespace plait {

std::string to_string(const Index& index);
std::string to_string(const Expr& expr);
std::string to_string(const Stmt& stmt);
std::string to_string(const Kernel& kernel);
/// The same for two kernels that differ only in their own names, and those of their buffers.
std::string to_nameless_string(const Kernel& kernel);

/// Weights are long, so a listing for people leaves out all but short ones. It does not parse back.
enum class Constants : uint8_t { Whole, Abridged };
std::string to_string(const Graph& graph, Constants constants = Constants::Whole);
std::string to_string(const Program& program, Constants constants = Constants::Whole);

/// These throw Error, with the line and column.
Graph parse_graph(std::string_view text);
Kernel parse_kernel(std::string_view text);
Program parse_program(std::string_view text);

}  // namespace plait
