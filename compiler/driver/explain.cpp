// Names do not identify a graph's tensors, and fusion records only the kinds of operator that it
// merges. So each tensor is first given a mark, "#12", as one more merged operator. The passes
// carry it, like any other, to the calls that compute that tensor:
//
//   a = matmul(x, w) @matmul + #2
//   y = relu(a)      @relu + #3       =>   call -> y @#2 + matmul + #3 + relu
#include "plait/driver/explain.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "deploy.h"
#include "plait/codegen/llvm.h"
#include "plait/codegen/state.h"
#include "plait/driver/pipeline.h"
#include "plait/ir/text.h"
#include "plait/passes/copies.h"
#include "plait/passes/liveness.h"
#include "plait/passes/work.h"

namespace plait {
namespace {

using Positions = std::set<size_t>;

bool is_mark(const std::string& op) { return op.starts_with('#'); }

Graph with_marks(const Graph& graph) {
  std::unordered_map<Tensor, size_t> positions;
  for (const Tensor& tensor : topological_order(graph)) positions.emplace(tensor, positions.size());
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    if (tensor->kind == TensorKind::Constant) return tensor;
    TensorNode node = *tensor;
    node.merged.push_back(fmt::format("#{}", positions.at(original)));
    return make_tensor(std::move(node));
  });
}

Positions marked_in(const std::vector<std::string>& ops) {
  Positions positions;
  for (const std::string& op : ops) {
    if (is_mark(op)) positions.insert(std::stoul(op.substr(1)));
  }
  return positions;
}

std::vector<size_t> as_list(const Positions& positions) {
  return {positions.begin(), positions.end()};
}

std::optional<FirmwareEstimate> firmware_of(const Compilation& compilation) {
  if (compilation.machine.timings.product == 0) return std::nullopt;
  const Program& program = compilation.program;
  FirmwareEstimate estimate = estimate_firmware(program, compilation.machine);
  const codegen::StateLayout state(program);
  estimate.state_bytes = state.empty() ? 0 : state.bytes();
  for (const auto ports : {std::span(program.inputs).first(state.inputs),
                           std::span(program.outputs).first(state.outputs)}) {
    for (const Port& port : ports) {
      if (port.place.buffer->space != Space::Arena && !port.row_axis)
        estimate.port_bytes += port.bytes();
    }
  }
  return estimate;
}

Plan plan_of(const Graph& graph, const Compilation& compilation) {
  const Program& program = compilation.program;
  const auto variables = std::ssize(program.initial_state);
  return {{program.inputs.begin(), program.inputs.end() - variables},
          {program.outputs.begin(), program.outputs.end() - variables},
          make_report(graph, compilation),
          compilation.intermediates,
          compilation.schedule,
          firmware_of(compilation),
          compilation.scratchpad.uses};
}

Plan plan_of(const Deployment& deployment) {
  return {deployment.inputs(), deployment.outputs(), deployment.report()};
}

/// Which sources wrote which elements of each buffer.
class Writers {
 public:
  /// An update in place stands for the writes that it covers.
  void add(const Argument& start, int64_t size, size_t source, bool is_update = false) {
    const Write write{start.offset, start.offset + size, source};
    std::erase_if(writes_[start.buffer], [&](const Write& earlier) {
      return is_update && write.begin <= earlier.begin && earlier.end <= write.end;
    });
    writes_[start.buffer].push_back(write);
  }

  Positions of(const Argument& start, int64_t size) {
    Positions sources;
    for (const auto& [begin, end, source] : writes_[start.buffer]) {
      if (begin < start.offset + size && start.offset < end) sources.insert(source);
    }
    return sources;
  }

 private:
  struct Write {
    int64_t begin, end;
    size_t source;
  };
  std::unordered_map<Buffer, std::vector<Write>> writes_;
};

std::unordered_set<Buffer> loaded_by(const Kernel& kernel) {
  std::unordered_set<Buffer> loaded;
  visit_accesses(kernel.body, [&](const Address& address, bool is_store) {
    if (!is_store) loaded.insert(address.buffer);
  });
  return loaded;
}

bool reads_strides(const Call& call, const Program& program, const Wiring& wiring) {
  for (size_t i = 0; i < wiring.inputs.size(); ++i) {
    if (wiring.inputs[i].kind == Slot::Kind::Strides &&
        std::ranges::count(call.arguments, program.inputs[i].place.buffer, &Argument::buffer) > 0) {
      return true;
    }
  }
  return false;
}

/// Follows values through programs and a device's subgraphs, in the order that they run.
class Explainer {
 public:
  Explainer(const Graph& marked, Plan plan)
      : graph_(marked), tensors_(topological_order(marked)), result_{std::move(plan)} {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) held(Slot::Kind::Input, i) = {i};
  }

  void add_whole(const Program& program) {
    Wiring wiring;
    for (int64_t i = 0; i < std::ssize(program.inputs); ++i) {
      wiring.inputs.push_back({Slot::Kind::Input, i});
    }
    for (int64_t i = 0; i < std::ssize(program.outputs); ++i) {
      wiring.outputs.push_back({Slot::Kind::Output, i});
    }
    add_program(program, wiring);
  }

  void add_deployment(const Deployment& deployment) {
    const Delegation& delegation = deployment.delegation();
    result_.carried_bytes = delegation.carried_bytes;
    for (size_t i = 0; i < delegation.inputs.size(); ++i) {
      if (const auto edge = delegation.inputs[i].edge) held(Slot::Kind::Edge, *edge) = {i};
    }
    Positions placed;
    for (const CpuSegment& segment : delegation.segments) {
      for (const Tensor& tensor : topological_order(segment.graph)) {
        placed.merge(marked_in(tensor->merged));
      }
    }
    for (size_t i = 0; i < delegation.segments.size(); ++i) {
      if (const auto& segment = deployment.segments()[i]) {
        add_segment(segment->program, delegation.segments[i].wiring);
      }
      if (i == delegation.plan.parts.size()) break;
      add_part(delegation.plan.parts[i], claim_operators(delegation.summaries[i].operands, placed));
    }
    for (size_t i = 0; i < delegation.outputs.size(); ++i) {
      if (const auto edge = delegation.outputs[i].edge) {
        held(Slot::Kind::Output, i) = held(Slot::Kind::Edge, *edge);
      }
    }
  }

  Explanation finish() && {
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      result_.output_sources.push_back(as_list(held(Slot::Kind::Output, i)));
    }
    credit_helpers();
    for (Report::KernelEntry& kernel : result_.plan.report.kernels) {
      std::erase_if(kernel.ops, is_mark);
    }
    return std::move(result_);
  }

 private:
  Positions& held(Slot::Kind kind, size_t index) { return held_[{kind, index}]; }
  Positions& held(const Slot& slot) { return held(slot.kind, slot.index); }
  size_t next_source() const { return graph_.inputs.size() + result_.steps.size(); }

  void add_program(const Program& program, const Wiring& wiring) {
    const size_t first_step = result_.steps.size();
    Writers writers;
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      const Port& port = program.inputs[i];
      for (const size_t source : held(wiring.inputs[i])) {
        writers.add(port.place, element_count(port.shape), source);
      }
    }
    add_calls(program, writers);
    // Where strides arrive at run time, a buffer's size is only a bound.
    for (size_t i = 0; i < program.calls.size(); ++i) {
      if (reads_strides(program.calls[i], program, wiring)) result_.steps[first_step + i].bytes = 0;
    }
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      const Port& port = program.outputs[i];
      held(wiring.outputs[i]) = writers.of(port.place, element_count(port.shape));
    }
    for (const Copy& copy : find_copies(program)) {
      result_.copy_steps.emplace_back(first_step + copy.call);
    }
    add_buffers(program, first_step);
  }

  void add_calls(const Program& program, Writers& writers) {
    const size_t first_listing = result_.listings.size();
    std::vector<std::unordered_set<Buffer>> loaded;
    for (const Kernel& kernel : program.kernels) {
      result_.listings.push_back(to_string(kernel));
      loaded.push_back(loaded_by(kernel));
    }
    const std::vector<Work> work = count_work(program);
    for (size_t position = 0; position < program.calls.size(); ++position) {
      const Call& call = program.calls[position];
      Explanation::Step step{.operators = as_list(marked_in(call.ops)),
                             .listing = first_listing + call.kernel,
                             .macs = work[position].float_macs + work[position].integer_macs,
                             .bytes = work[position].bytes};
      Positions sources;
      for (size_t i = 0; i < call.arguments.size(); ++i) {
        const Argument& argument = call.arguments[i];
        const Buffer& parameter = program.kernels[call.kernel].parameters[i];
        const bool is_read = loaded[call.kernel].contains(parameter);
        if (is_read) sources.merge(writers.of(argument, parameter->size));
        if (parameter->space == Space::Output) {
          writers.add(argument, parameter->size, next_source(), is_read);
        }
        const std::string offset =
            argument.offset == 0 ? "" : fmt::format(" + {}", argument.offset);
        step.arguments.emplace_back(parameter->name, argument.buffer->name + offset);
      }
      step.sources = as_list(sources);
      result_.steps.push_back(std::move(step));
    }
  }

  void add_buffers(const Program& program, size_t first_step) {
    std::unordered_map<Buffer, Positions> steps;
    for (size_t i = 0; i < program.calls.size(); ++i) {
      for (const Argument& argument : program.calls[i].arguments) {
        steps[argument.buffer].insert(first_step + i);
      }
    }
    for (const Allocation& allocation : find_allocations(program)) {
      const int64_t offset = program.arena_offsets.at(allocation.buffer);
      Explanation::ArenaBuffer buffer{allocation.buffer->name, offset, allocation.buffer->bytes()};
      for (const auto& [begin, end, first, last] : allocation.regions) {
        buffer.regions.push_back(
            {offset + begin, offset + end, first_step + first, first_step + last});
      }
      buffer.steps = as_list(steps[allocation.buffer]);
      result_.buffers.push_back(std::move(buffer));
    }
  }

  void add_segment(const Program& program, const Wiring& wiring) {
    add_program(program, wiring);
    const std::vector<Report::CopyEntry>& copies = result_.plan.report.copies;
    for (size_t i = result_.copy_steps.size(); i < copies.size() && copies[i].op == "edge"; ++i) {
      result_.copy_steps.emplace_back();
    }
  }

  /// The operators, of those not yet `placed`, that need no more than `operands` and constants.
  std::vector<size_t> claim_operators(const std::vector<Tensor>& operands,
                                      Positions& placed) const {
    std::unordered_set<Tensor> known(operands.begin(), operands.end());
    const auto is_known = [&](const Tensor& tensor) {
      return !tensor->depends_on_input || known.contains(tensor);
    };
    std::vector<size_t> claimed;
    for (size_t i = graph_.inputs.size(); i < tensors_.size(); ++i) {
      const Tensor& tensor = tensors_[i];
      if (is_known(tensor) || !std::ranges::all_of(tensor->producers, is_known)) continue;
      if (!placed.insert(i).second) continue;
      known.insert(tensor);
      claimed.push_back(i);
    }
    return claimed;
  }

  void add_part(const DevicePlan::Part& part, std::vector<size_t> operators) {
    Positions sources;
    for (const size_t edge : part.inputs) sources.merge(Positions(held(Slot::Kind::Edge, edge)));
    for (const size_t edge : part.outputs) held(Slot::Kind::Edge, edge) = {next_source()};
    for (const Operation& operation : part.subgraph.operations) {
      if (operation.kind != OperationKind::Transpose) continue;
      result_.copy_steps.emplace_back(result_.steps.size());
    }
    result_.steps.push_back({std::move(operators), as_list(sources), result_.listings.size()});
    result_.listings.push_back(to_string(part.subgraph));
  }

  /// A tensor that a pass split off a reduction, such as Winograd's input, has no mark, but is
  /// named after the whole. Its step is credited with that reduction.
  void credit_helpers() {
    std::vector<Explanation::Step>& steps = result_.steps;
    const std::vector<Report::KernelEntry>& kernels = result_.plan.report.kernels;
    std::unordered_map<size_t, size_t> served;  // From a source to the marked step that needs it.
    for (size_t i = steps.size(); i-- > 0;) {
      const auto needed = served.find(graph_.inputs.size() + i);
      const size_t whole =
          steps[i].operators.empty() && needed != served.end() ? needed->second : i;
      if (marked_in(kernels[whole].ops).empty()) continue;
      for (const size_t source : steps[i].sources) served[source] = whole;
      if (whole == i) continue;
      const std::string& name = kernels[i].name;
      for (const size_t position : steps[whole].operators) {
        const Tensor& tensor = tensors_[position];
        if (tensor->body && tensor->body->has_reduce &&
            (name == tensor->name || name.starts_with(kernels[whole].name + '.'))) {
          steps[i].operators.push_back(position);
        }
      }
    }
  }

  const Graph& graph_;
  std::vector<Tensor> tensors_;
  Explanation result_;
  std::map<std::pair<Slot::Kind, size_t>, Positions> held_;  // The sources of each slot's value.
};

Explanation explain_program(const Graph& marked, const Options& options) {
  const Compilation compilation = run_pipeline(marked, options);
  Explainer explainer(marked, plan_of(marked, compilation));
  explainer.add_whole(compilation.program);
  Explanation explanation = std::move(explainer).finish();
  explanation.threads = compilation.threads;
  return explanation;
}

Explanation explain_deployment(const Graph& marked, const Options& options) {
  const Deployment deployment(marked, options);
  Explainer explainer(marked, plan_of(deployment));
  explainer.add_deployment(deployment);
  return std::move(explainer).finish();
}

}  // namespace

Plan plan(const Graph& graph, const Options& options) {
  const Graph bound = with_bounds(graph, options);
  return options.runtime.empty() ? plan_of(bound, run_pipeline(bound, options))
                                 : plan_of(Deployment(bound, options));
}

Explanation explain(const Graph& graph, const Options& options) {
  // The pipeline's own refusal of copies would spell out the marks.
  Options lenient = options;
  lenient.no_copies = false;
  const Graph marked = with_marks(with_bounds(graph, options));
  Explanation explanation = options.runtime.empty() ? explain_program(marked, lenient)
                                                    : explain_deployment(marked, lenient);
  if (options.no_copies) refuse_copies(explanation.plan.report);
  explanation.cpu = codegen::find_machine(options.cpu).cpu;
  return explanation;
}

}  // namespace plait
