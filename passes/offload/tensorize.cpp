// Matches the inner loops of a scheduled stage, which is the same match on Loads.
//
//   for i in 0..16, j in 0..16, k in 0..16:  acc[16*i + j] += a[64*i + k + ..] * b[64*k + j + ..]
//   =>  invoke matmul(a + .., 64, b + .., 64, acc)
#include <fmt/format.h>

#include <algorithm>

#include "offload/calls.h"
#include "offload/miss.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/offload.h"

namespace plait {

Stmt tensorize(const InnerLoops& loops, const accelerator::Accelerator& accelerator,
               const std::string& primitive, const Evaluator& evaluate) {
  using namespace accelerator;
  const auto found = std::ranges::find(accelerator.primitives, primitive, &Primitive::name);
  if (found == accelerator.primitives.end()) {
    std::vector<std::string> names;
    names.reserve(accelerator.primitives.size());
    for (const Primitive& known : accelerator.primitives) names.push_back(known.name);
    fail(ErrorKind::Value, "the accelerator has no such primitive, only {}",
         fmt::join(names, ", "));
  }
  if (found->has_memory()) {
    fail(ErrorKind::Unsupported,
         "the primitive has its own memory, so its tiles are planned, not scheduled");
  }
  const auto& [axes, target, value, is_ordered, scopes, tensor, domain] = loops.nest;
  try {
    const Match matched = match(*found, {axes, target.offset, value, std::identity{}});
    if (matched.is_pipelined)
      miss(Progress::Limits, "its loops are beyond the primitive's limits; split them first");
    Destination destination{.address = {target.buffer, substitute(target.offset, matched.to_axes)},
                            .continues = loops.continues};
    for (const Index& guard : loops.guards)
      destination.guards.push_back(substitute(guard, matched.to_axes));
    return call_tiles(matched, destination, {evaluate});
  } catch (const Miss& reason) {
    fail(ErrorKind::Value, "{}", reason.what());
  }
}

}  // namespace plait
