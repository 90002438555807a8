// The IR's text as a saved module keeps it. Nothing is lost, and the constants' bytes are apart:
//
//   constant w_1: int8[64] = stored 3  as w  ~ (0.5, 0)
//
// Users' files hold graphs in this form, so the parser must go on accepting all that it does now.
#pragma once

#include <string>
#include <vector>

#include "plait/ir/graph.h"
#include "plait/ir/program.h"

namespace plait {

struct StoredText {
  std::string text;
  /// The constants in order of first use, then the initial state. Only their bytes count.
  std::vector<Array> arrays;
};

/// The arrays start with `shared`, and constants that are among those are not stored again.
StoredText store_text(const Graph& graph, std::vector<Array> shared = {});
StoredText store_text(const Program& program);

/// The result shares the arrays' memory. These throw Error.
Graph restore_graph(const StoredText& stored);
Program restore_program(const StoredText& stored);

}  // namespace plait
