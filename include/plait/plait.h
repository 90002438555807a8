// The one header for programs that use Plait. docs/cpp.md lists the names that are promised; the
// others that it brings in are internal.
#pragma once

// IWYU pragma: begin_exports
#include "plait/driver/emit.h"
#include "plait/driver/module.h"
#include "plait/ir/error.h"
#include "plait/ir/graph.h"
#include "plait/ops/attention.h"
#include "plait/ops/blocks.h"
#include "plait/ops/conv_transpose.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/linear_algebra.h"
#include "plait/ops/nn.h"
#include "plait/ops/patterns.h"
#include "plait/ops/random.h"
#include "plait/ops/recurrent.h"
#include "plait/ops/reduction.h"
#include "plait/ops/resize.h"
#include "plait/ops/sampling.h"
#include "plait/ops/scan.h"
#include "plait/ops/signal.h"
#include "plait/ops/sized.h"
#include "plait/ops/sorting.h"
#include "plait/ops/view.h"
// IWYU pragma: end_exports
