#include "plait/codegen/backend.h"

#include "nnapi/model.h"

namespace plait::codegen {
namespace {

std::vector<File> generate(const StubRequest& request) {
  std::vector<nnapi::Model> models;
  for (const DevicePlan::Part& part : request.plan.parts) {
    models.push_back(nnapi::lower(part.subgraph));
  }
  return {{request.name + "_nnapi_tables.c",
           nnapi::write_tables(models, request.name, request.weights)}};
}

}  // namespace

Backend nnapi_backend() {
  return {.runtime = {.name = "nnapi",
                      .is_channels_last = true,
                      .refusal = nnapi::refusal,
                      .shares_edges = true},
          .generate = generate};
}

}  // namespace plait::codegen
