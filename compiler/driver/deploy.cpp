#include "deploy.h"

#include <fmt/format.h>

#include <algorithm>

#include "generate.h"
#include "plait/codegen/locator.h"
#include "plait/driver/evaluate.h"
#include "plait/ir/error.h"
#include "plait/ir/verify.h"
#include "plait/passes/copies.h"

namespace plait {
namespace {

void check_options(const Options& options) {
  const std::pair<bool, const char*> unavailable[] = {
      {options.threads > 1, "several threads"},
      {!options.donate.empty(), "an input to donate"},
      {options.io_in_arena, "inputs and outputs in the arena"},
      {options.ram_limit.has_value(), "a RAM limit"},
      {options.accelerator != nullptr, "an accelerator's description"},
      {!options.schedules.empty(), "a schedule"}};
  for (const auto& [is_given, what] : unavailable) {
    if (!is_given) continue;
    fail(ErrorKind::Unsupported, "received {} for the target '{}', which only llvm and c take",
         what, options.runtime);
  }
}

codegen::Backend backend_for(const Options& options) {
  check_options(options);
  codegen::Backend backend = codegen::find_backend(options.runtime);
  if (!options.edge_dtype) return backend;
  if (std::ranges::count(backend.edge_dtypes, *options.edge_dtype) == 0) {
    std::vector<std::string_view> names;
    for (const DType dtype : backend.edge_dtypes) names.push_back(name_of(dtype));
    if (names.empty()) names.emplace_back("none, since its buffers have the model's types");
    fail(ErrorKind::Value, "received the device dtype {} for the target '{}', expected {}",
         name_of(*options.edge_dtype), options.runtime, fmt::join(names, " or "));
  }
  backend.runtime.edge_dtype = *options.edge_dtype;
  return backend;
}

Options segment_options(const Options& options, const CpuSegment& segment) {
  Options result{.target = options.target,
                 .cpu = options.cpu,
                 .threads = 1,
                 .disable = options.disable,
                 .donate = segment.donated};
  // A strided edge is written in place, which is not an optimization.
  if (!segment.donated.empty()) std::erase(result.disable, "reuse_inputs");
  return result;
}

bool uses_edge(const Call& call, const std::vector<Port>& ports, const std::vector<Slot>& slots) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (slots[i].kind == Slot::Kind::Edge &&
        std::ranges::count(call.arguments, ports[i].place.buffer, &Argument::buffer) > 0) {
      return true;
    }
  }
  return false;
}

std::vector<Port> plain_ports(const std::vector<StubPort>& ports) {
  std::vector<Port> result;
  std::ranges::transform(ports, std::back_inserter(result), &StubPort::port);
  return result;
}

}  // namespace

std::vector<Port> Deployment::inputs() const { return plain_ports(delegation_.inputs); }
std::vector<Port> Deployment::outputs() const { return plain_ports(delegation_.outputs); }

Deployment::Deployment(const Graph& graph, const Options& options)
    : options_(options), backend_(backend_for(options)) {
  verify(graph);
  if (!graph.initial_state.empty()) {
    fail(ErrorKind::Unsupported,
         "received a model with the hidden state '{}' for the target '{}', which only llvm and c "
         "take",
         graph.inputs[graph.inputs.size() - graph.initial_state.size()]->name, options.runtime);
  }
  check_pass_names(options.disable);
  delegation_ = delegate(graph, backend_.runtime, evaluate_constants,
                         std::ranges::count(options.disable, "fold_scales") == 0);
  report_ = {.macs = count_macs(graph),
             .offloaded_macs = delegation_.offloaded_macs,
             .near_misses = delegation_.near_misses};
  for (const CpuSegment& segment : delegation_.segments) {
    if (!segments_.empty()) report_part(segments_.size() - 1);
    segments_.emplace_back();
    if (segment.graph.outputs.empty()) continue;
    segments_.back() = run_pipeline(segment.graph, segment_options(options, segment));
    report_segment(segments_.size() - 1);
  }
  report_.arena_bytes += delegation_.carried_bytes;
  for (const Report::CopyEntry& copy : report_.copies) report_.copied_bytes += copy.bytes;
  if (options.no_copies) refuse_copies(report_);
}

void Deployment::report_segment(size_t segment) {
  const CpuSegment& cpu = delegation_.segments[segment];
  const Program& program = segments_[segment]->program;
  const Report part = make_report(cpu.graph, *segments_[segment]);
  report_.packed_bytes += part.packed_bytes;
  std::ranges::copy(part.kernels, std::back_inserter(report_.kernels));
  for (const Copy& copy : find_copies(program)) {
    const Call& call = program.calls[copy.call];
    const bool is_at_edge = uses_edge(call, program.inputs, cpu.wiring.inputs) ||
                            uses_edge(call, program.outputs, cpu.wiring.outputs);
    report_.copies.push_back(
        {call.ops.back(), copy.bytes,
         is_at_edge ? fmt::format("{} has '{}' in a layout or a buffer of its own, and the CPU has "
                                  "no work on it to fuse the move with",
                                  options_.runtime, call.tensor)
                    : copy.reason});
  }
  report_.arena_bytes = std::max(report_.arena_bytes, part.arena_bytes);
  report_.weight_bytes += part.weight_bytes;

  const codegen::Locator locate(program);
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const Port& output = program.outputs[i];
    const codegen::Position position = locate(output.place);
    const bool is_view = position.space == Space::Input;
    const bool is_in_place = is_view && cpu.wiring.inputs[position.port] == cpu.wiring.outputs[i];
    ensure(is_in_place || i >= cpu.donated.size(), "a strided edge is written in place");
    if (!is_view || is_in_place) continue;
    report_.copies.push_back(
        {"edge", output.bytes(),
         fmt::format("'{}' is needed in a second buffer", cpu.graph.outputs[i].tensor->name)});
  }
}

void Deployment::report_part(size_t part) {
  const Subgraph& subgraph = delegation_.plan.parts[part].subgraph;
  const std::string& device = backend_.runtime.name;
  report_.kernels.push_back(
      {fmt::format("subgraph {}", part), delegation_.summaries[part].ops, device});
  for (const Value& value : subgraph.values) report_.weight_bytes += value.data ? value.bytes() : 0;
  for (const Operation& operation : subgraph.operations) {
    if (operation.kind != OperationKind::Transpose) continue;
    report_.copies.push_back(
        {"transpose", subgraph.result(operation).bytes(),
         fmt::format("subgraph {} needs a tensor in two layouts, so {} is asked to transpose it",
                     part, device)});
  }
}

std::optional<ops::Preprocessing> Deployment::preprocessing() const {
  const std::vector<Tensor>& operands = delegation_.summaries[0].operands;
  const bool is_all = operands.size() == 1 && delegation_.segments[0].graph.outputs.size() == 1;
  return is_all ? ops::preprocessing_of(operands[0]) : std::nullopt;
}

std::vector<codegen::File> Deployment::files(const std::string& name) const {
  if (!uses_device()) {
    std::string reasons;
    for (const NearMiss& miss : delegation_.near_misses) {
      reasons += fmt::format("\n  '{}' ({}): {}", miss.tensor, miss.op, miss.reason);
    }
    fail(ErrorKind::Unsupported, "{} would run none of this model; the target c or llvm suits it{}",
         options_.runtime, reasons);
  }
  codegen::WeightsFile weights;
  const codegen::StubRequest request{name, delegation_.plan, weights, options_.write_onnx,
                                     preprocessing()};
  std::vector<codegen::File> files = backend_.generate(request);

  codegen::StubLayout layout{.inputs = delegation_.inputs,
                             .outputs = delegation_.outputs,
                             .carried_bytes = delegation_.carried_bytes,
                             .segments_map_weights = options_.weights_file};
  codegen::WeightsFile* mapped = options_.weights_file ? &weights : nullptr;
  for (size_t i = 0; i < segments_.size(); ++i) {
    layout.segments.emplace_back();
    if (!segments_[i]) continue;
    layout.segments[i] = {fmt::format("{}_cpu{}", name, i), delegation_.segments[i].wiring,
                          segments_[i]->program.arena_bytes};
    std::ranges::move(
        generate_code(*segments_[i], options_.target, layout.segments[i].name, mapped),
        std::back_inserter(files));
  }
  for (size_t i = 0; i < segments_.size(); ++i) {
    if (segments_[i])
      files.push_back(generate_header(*segments_[i], layout.segments[i].name, mapped));
  }
  return codegen::complete_stub(std::move(files), backend_.runtime, request, layout);
}

}  // namespace plait
