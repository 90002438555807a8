#pragma once

#include "plait/codegen/llvm.h"

namespace plait {

/// A kernel of nothing but independent multiply-adds.
class PeakProbe {
 public:
  /// With `of_integers`, it uses the machine's dot product instead of float32.
  PeakProbe(const Machine& machine, bool of_integers);

  /// Runs for about a millisecond. Returns the multiply-adds in a second on the calling thread's
  /// core, which drift with its clock.
  double measure() const;

 private:
  codegen::LoadedKernels loaded_;
  int64_t macs_ = 0;
};

}  // namespace plait
