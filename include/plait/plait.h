// The one header for programs that use Plait. docs/cpp.md lists the names that are promised; the
// others that it brings in are internal.
#pragma once

// IWYU pragma: begin_exports
#include "plait/driver/emit.h"
#include "plait/driver/module.h"
#include "plait/ir/error.h"
#include "plait/ir/graph.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/nn.h"
#include "plait/ops/reduction.h"
#include "plait/ops/view.h"
// IWYU pragma: end_exports
