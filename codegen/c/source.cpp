// A whole program as one C file: helpers, kernels, the function that calls them, and weights.
#include <fmt/format.h>

#include <algorithm>

#include "calls.h"
#include "functions.h"
#include "names.h"
#include "plait/codegen/c.h"
#include "plait/codegen/locator.h"
#include "state.h"
#include "units.h"
#include "weights.h"

namespace plait::codegen {
namespace c {
namespace {

constexpr const char* kPragmas = R"(
/* Only a reduction may fuse a multiply with an add, and it asks to. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#if __GNUC__ < 14 && (defined(__SSE2__) || defined(__ARM_NEON))
/* This pass can turn the true lanes of a vector mask into 1, where they must be all ones. */
#pragma GCC optimize("no-tree-dominator-opts")
#endif
#else
#pragma STDC FP_CONTRACT OFF
#endif

)";

constexpr const char* kPreamble = R"(
#include <math.h>
#include <string.h>

#ifdef __cplusplus
#define restrict __restrict
#endif
/* Kernels stay apart so that their stack frames do not add up. Memory is always read as the type
   that it was last written as; MAY_ALIAS extends that freedom to an arena with a declared type. */
#ifdef __GNUC__
#define KERNEL static __attribute__((noinline))
#define MAY_ALIAS __attribute__((may_alias))
#define WORD_ALIGNED __attribute__((aligned(4)))
#else
#define KERNEL static
#define MAY_ALIAS
#define WORD_ALIGNED
#endif
/* With AVX-512, gcc 12 can store aligned vectors in a frame that it has not aligned. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__AVX512F__)
#undef KERNEL
#define KERNEL static __attribute__((noinline, force_align_arg_pointer))
#endif
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8)
#define UNROLL _Pragma("GCC unroll 16")
#else
#define UNROLL
#endif

)";

// An accelerator's headers come last, so that their macros and these never meet.
constexpr const char* kUndefinitions = R"(
#undef KERNEL
#undef MAY_ALIAS
#undef WORD_ALIGNED
#undef UNROLL
#undef SCALAR
#undef CONSTANT
#undef PLACED
#undef ROWS
#undef NEXT
#undef restrict
)";

constexpr const char* kHooks = R"(
/* Define these to time each step, or to look at its result. */
#ifndef {NAME}_BEFORE_STEP
#define {NAME}_BEFORE_STEP(step, name)
#endif
#ifndef {NAME}_AFTER_STEP
#define {NAME}_AFTER_STEP(step, name, result, bytes)
#endif

)";

constexpr const char* kMemory = R"(
struct memory {
  void *arena;
  const void *const *inputs;
  void *const *outputs;
)";

std::string step_name(size_t position) { return fmt::format("step{}", position + 1); }

class SourceWriter {
 public:
  SourceWriter(const Program& program, const Machine& machine, std::string_view name, int threads,
               WeightsFile* file)
      : program_(program),
        name_(name),
        is_threaded_(threads > 1),
        file_(file),
        locate_(program),
        kernels_(program.kernels.size()),
        argument_facts_(find_argument_facts(program)),
        library_(machine) {
    for (size_t i = 0; i < kernels_.size(); ++i) {
      kernels_[i].written = written_by(program.kernels[i].body);
    }
    for (const Call& call : program.calls) find_overlaps(call);
  }

  void append_to(std::string& text) {
    std::string entry = write_entry().text();
    if (has_hidden_ports()) entry += define_state(program_, name_, weights_).text();
    text += kPreamble + std::string(unit_preamble(library_.machine())) + library_.definitions() +
            weights_.declarations(name_, invoked_buffers(program_));
    const std::vector<ExternFunction> calls = extern_functions(program_.kernels);
    text += declare_calls(calls);
    if (has_steps_) {
      text +=
          fmt::format("{}{}{}}};\n", kMemory, file_ != nullptr ? "  const char *weights;\n" : "",
                      has_waves_ ? "  int64_t wave;\n" : "");
    }
    text += functions_.text() + fmt::format(kHooks, fmt::arg("NAME", in_capitals(name_))) + entry;
    weights_.append_definitions(text);
    if (!calls.empty()) text += kUndefinitions + define_calls(calls, "static int ");
  }

 private:
  struct KernelFacts {
    BufferSet written, overlapping;
    std::optional<Function> function;
  };

  bool has_hidden_ports() const { return has_context(program_, 1, nullptr); }

  void find_overlaps(const Call& call) {
    const std::vector<Buffer>& parameters = program_.kernels[call.kernel].parameters;
    KernelFacts& facts = kernels_[call.kernel];
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!facts.written.contains(parameters[i])) continue;
      const Position a = locate_(call.arguments[i]);
      for (size_t j = 0; j < parameters.size(); ++j) {
        const Position b = locate_(call.arguments[j]);
        if (i != j && a.space == b.space && a.port == b.port &&
            a.byte_offset < b.byte_offset + parameters[j]->bytes() &&
            b.byte_offset < a.byte_offset + parameters[i]->bytes()) {
          facts.overlapping.insert({parameters[i], parameters[j]});
        }
      }
    }
  }

  // `holder` goes before the names of the entry's parameters.
  Code pointer(const Argument& argument, bool is_written, std::string_view holder) {
    const Position position = locate_(argument);
    const DType type = argument.buffer->dtype;
    Code start;
    if (position.space == Space::Constant && file_ != nullptr) {
      if (holder.empty()) unused_.erase("weights");
      start =
          converted(fmt::format("const {} *", library_.element_type(type)),
                    {fmt::format("({}weights + {})", holder, file_->add(argument.buffer->data))});
    } else if (position.space == Space::Constant) {
      start = weights_.use(argument.buffer, step_);
    } else {
      const char* ports = position.space == Space::Input ? "inputs" : "outputs";
      const std::string base = position.space == Space::Arena
                                   ? fmt::format("{}arena", holder)
                                   : fmt::format("{}{}[{}]", holder, ports, position.port);
      if (holder.empty()) unused_.erase(position.space == Space::Arena ? "arena" : ports);
      start = converted(
          fmt::format("{}{} *", is_written ? "" : "const ", library_.element_type(type)), {base});
    }
    if (position.byte_offset == 0) return start;
    return infix(start, "+", Precedence::Sum,
                 integer_literal(position.byte_offset / byte_size(type)));
  }

  // With `has_range`, it runs a range of the kernel's tasks as a given worker.
  Definition define(const Call& call, std::string name, bool has_range) const {
    const Kernel& kernel = program_.kernels[call.kernel];
    Definition definition{std::move(name), kernel.parameters, kernels_[call.kernel].overlapping};
    definition.body = kernel.body;
    definition.facts = argument_facts_[call.kernel];
    if (!has_range) return definition;
    const Var begin("begin", kernel.task.extent() + 1), end("end", kernel.task.extent() + 1);
    const Var worker("worker", kernel.worker.extent());
    definition.vars = {begin, end, worker};
    if (kernel.wave.extent() > 1) definition.vars.push_back(kernel.wave);
    if (worker.extent() > 1) definition.body = substitute(kernel.body, {{kernel.worker, worker}});
    if (kernel.task.extent() != 1) {
      definition.body = loop(kernel.task, begin, end, LoopKind::Serial, definition.body);
    }
    return definition;
  }

  const Function& function_for(const Call& call) {
    std::optional<Function>& function = kernels_[call.kernel].function;
    if (!function) {
      // The number comes last, so that no operator's name can make it one of the header's.
      const std::string name = fmt::format("do_{}_{}", purpose_of(call), call.kernel);
      function = functions_.add(define(call, name, has_tasks(call)));
    }
    return *function;
  }

  bool has_tasks(const Call& call) const {
    const Kernel& kernel = program_.kernels[call.kernel];
    return kernel.wave.extent() != 1 || kernel.task.extent() != 1 || kernel.worker.extent() != 1;
  }

  std::vector<std::string> arguments_of(const Call& call, std::string_view holder) {
    const std::vector<Buffer>& parameters = program_.kernels[call.kernel].parameters;
    std::vector<std::string> arguments;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const bool is_written = kernels_[call.kernel].written.contains(parameters[i]);
      arguments.push_back(pointer(call.arguments[i], is_written, holder).text);
    }
    return arguments;
  }

  void add_wide_step(const Call& call, const std::string& name) {
    const std::vector<Buffer>& parameters = program_.kernels[call.kernel].parameters;
    std::unordered_map<Buffer, Argument> arguments;
    for (size_t i = 0; i < parameters.size(); ++i) arguments[parameters[i]] = call.arguments[i];
    functions_.add_step(define(call, name, true), [&](const Buffer& parameter, bool is_written) {
      return pointer(arguments.at(parameter), is_written, "memory->");
    });
  }

  void add_forwarding_step(const Call& call, const std::string& name) {
    const Function& function = function_for(call);
    std::vector<std::string> arguments = arguments_of(call, "memory->");
    arguments.insert(arguments.end(), {"begin", "end", "worker"});
    if (program_.kernels[call.kernel].wave.extent() > 1) arguments.emplace_back("memory->wave");
    Lines body;
    body.add("const struct memory *memory = (const struct memory *)closure;");
    body.list(fmt::format("{}{}(", function.can_fail ? "return " : "", function.name), arguments,
              ");");
    if (!function.can_fail) body.add("return 0;");
    Lines lines;
    lines.add(step_head(name));
    lines.indent(body);
    lines.add("}");
    functions_.add_text(lines);
  }

  // The largest thing that the call writes, apart from scratch.
  std::vector<std::string> result_of(const Call& call) {
    const std::vector<Buffer>& parameters = program_.kernels[call.kernel].parameters;
    std::vector<std::string> result{"0", "0"};
    int64_t most = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i]->space != Space::Output || parameters[i]->bytes() <= most ||
          role_of(parameters[i], call.arguments[i], program_) == "scratch")
        continue;
      most = parameters[i]->bytes();
      result = {pointer(call.arguments[i], false, "").text, std::to_string(most)};
    }
    return result;
  }

  void write_step(size_t position, Lines& lines) {
    const Call& call = program_.calls[position];
    step_ = step_name(position);
    std::vector<std::string> ops;
    for (const std::string& op : call.ops) ops.push_back(escaped(op));
    lines.comment(fmt::format("Step {}, \"{}\": {}", position + 1, escaped(call.tensor),
                              fmt::join(ops, " + ")));
    std::vector<std::string> arguments{std::to_string(position + 1), '"' + purpose_of(call) + '"'};
    lines.list(in_capitals(name_) + "_BEFORE_STEP(", arguments, ");");
    write_call(position, lines);
    std::ranges::move(result_of(call), std::back_inserter(arguments));
    lines.list(in_capitals(name_) + "_AFTER_STEP(", arguments, ");");
  }

  void write_call(size_t position, Lines& lines) {
    const Call& call = program_.calls[position];
    const std::string on_failure = fmt::format(")) return {};", position + 1);
    const bool is_wide = call.arguments.size() > kMaxBufferParameters;
    if (!is_wide && !has_tasks(call)) {
      const Function& function = function_for(call);
      lines.list(fmt::format("{}{}(", function.can_fail ? "if (" : "", function.name),
                 arguments_of(call, ""), function.can_fail ? on_failure : ");");
      return;
    }
    has_steps_ = true;
    const std::string step = step_name(position);
    is_wide ? add_wide_step(call, step) : add_forwarding_step(call, step);
    const int64_t tasks = program_.kernels[call.kernel].task.extent();
    Lines launch;
    if (is_threaded_ && tasks > 1) {
      shares_ = true;
      launch.add(fmt::format("if (share(context, {}, &memory, {}{}", step, tasks, on_failure));
    } else {
      launch.add(fmt::format("if ({}(&memory, 0, {}, 0{}", step, tasks, on_failure));
    }
    const int64_t waves = program_.kernels[call.kernel].wave.extent();
    if (waves == 1) return lines.append(launch);
    has_waves_ = true;
    lines.nest(fmt::format("for (memory.wave = 0; memory.wave < {}; ++memory.wave)", waves),
               launch);
  }

  void write_copy_out(size_t output, Lines& lines) {
    const Port& port = program_.outputs[output];
    if (locate_(port.place).space != Space::Input || port.bytes() == 0 || port.is_appended) return;
    unused_.erase("outputs");
    const std::string source = pointer(port.place, false, "").text;
    Lines copy;
    copy.add(fmt::format("memmove(outputs[{}], {}, {});", output, source, port.bytes()));
    lines.nest(fmt::format("if (outputs[{}] != {})", output, source), copy);
  }

  Lines write_entry() {
    Lines calls;
    for (size_t i = 0; i < program_.calls.size(); ++i) write_step(i, calls);
    for (size_t i = 0; i < program_.outputs.size(); ++i) write_copy_out(i, calls);

    Lines lines;
    if (shares_) {
      lines.add(fmt::format(
          "static int share(const {0}_context *context, {0}_tasks *tasks, void *closure, "
          "int64_t count) {{\n"
          "  if (!context->parallel_for) return tasks(closure, 0, count, 0);\n"
          "  return context->parallel_for(context->pool, tasks, closure, count);\n}}\n",
          name_));
    }
    const bool has_state = has_hidden_ports();
    const bool takes_context = is_threaded_ || file_ != nullptr || has_state;
    lines.list(has_state ? "static int run_once("
                         : fmt::format("int {}_run{}(", name_, takes_context ? "_with" : ""),
               {takes_context ? fmt::format("const {}_context *context", name_) : "void *arena",
                "const void *const inputs[]", "void *const outputs[]"},
               ") {");
    if (takes_context) lines.add("  void *const arena = context->arena;");
    if (file_ != nullptr) {
      lines.add("  const char *const weights = (const char *)context->weights;");
    } else {
      unused_.erase("weights");
    }
    if (has_steps_) {
      lines.add(fmt::format("  struct memory memory = {{arena, inputs, outputs{}{}}};",
                            file_ != nullptr ? ", weights" : "", has_waves_ ? ", 0" : ""));
    } else {
      for (const std::string& name : unused_) lines.add(fmt::format("  (void){};", name));
    }
    lines.indent(calls);
    lines.add("  return 0;");
    lines.add("}");
    return lines;
  }

  const Program& program_;
  std::string_view name_;
  bool is_threaded_;
  WeightsFile* file_;
  Locator locate_;
  std::vector<KernelFacts> kernels_;
  std::vector<ArgumentFacts> argument_facts_;
  Library library_;
  Functions functions_{library_};
  Weights weights_;
  std::set<std::string> unused_{"arena", "inputs", "outputs", "weights"};
  bool has_steps_ = false;
  bool has_waves_ = false;
  bool shares_ = false;
  std::string step_;  // The one that is being written.
};

}  // namespace
}  // namespace c

std::string c_source(const Program& program, const Machine& machine, std::string_view name,
                     int threads, Header header, WeightsFile* weights) {
  check_model_name(name);
  std::string text = fmt::format("/* Generated by Plait. */\n{}", c::kPragmas);
  text += header == Header::Embedded ? c_header(program, name, threads)
                                     : fmt::format("#include \"{}.h\"\n", name);
  c::SourceWriter(program, machine, name, threads, weights).append_to(text);
  return text;
}

}  // namespace plait::codegen
