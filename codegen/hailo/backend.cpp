#include "plait/codegen/backend.h"

namespace plait::codegen {

Backend hailo_backend() {
  return {.runtime = {.name = "hailo",
                      .is_channels_last = false,
                      .takes_only_floats = true,
                      .edge_dtype = DType::UInt8,
                      .has_strided_edges = true},
          .edge_dtypes = {DType::UInt8, DType::Float32}};
}

}  // namespace plait::codegen
