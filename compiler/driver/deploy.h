// A graph, compiled for an accelerator's runtime.
#pragma once

#include "plait/codegen/stub.h"
#include "plait/driver/report.h"
#include "plait/passes/partition.h"

namespace plait {

class Deployment {
 public:
  /// Partitions `graph`, and takes each CPU stage through the pipeline.
  Deployment(const Graph& graph, const Options& options);

  const Partition& partition() const { return partition_; }
  /// One for each of the partition's. A stage with nothing to do has none.
  const std::vector<std::optional<Compilation>>& stages() const { return stages_; }
  bool uses_device() const { return !partition_.plan.parts.empty(); }
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  const Report& report() const { return report_; }
  /// Throws Error unless it uses the device.
  std::vector<codegen::File> files(const std::string& name) const;

 private:
  void report_stage(size_t stage);
  void report_part(size_t part);
  std::optional<ops::Preprocessing> preprocessing() const;

  Options options_;
  codegen::Backend backend_;
  Partition partition_;
  std::vector<std::optional<Compilation>> stages_;
  Report report_;
};

}  // namespace plait
