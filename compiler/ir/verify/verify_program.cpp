#include <algorithm>
#include <unordered_set>

#include "plait/ir/error.h"
#include "plait/ir/text.h"
#include "plait/ir/verify.h"

namespace plait {
namespace {

/// Where a statement stands.
struct Context {
  bool is_in_vector = false;
  bool always_runs = true;  // Code that may never run may hold any offset.
};

class KernelVerifier {
 public:
  explicit KernelVerifier(const Kernel& kernel)
      : kernel_(kernel), vars_{kernel.wave, kernel.task, kernel.worker} {}

  void run() {
    require(kernel_.body != nullptr, "it has no body");
    require(kernel_.task != kernel_.worker && kernel_.worker.extent() > 0, "it has no worker");
    require(kernel_.wave.extent() > 0, "it has no wave");
    for (const Buffer& parameter : kernel_.parameters) {
      require(parameter->space != Space::Local, "the parameter '{}' is local", parameter->name);
      require(buffers_.insert(parameter).second, "the parameter '{}' is repeated", parameter->name);
    }
    check(kernel_.body, {.always_runs = kernel_.task.extent() > 0});
  }

 private:
  template <class... Args>
  void require(bool holds, fmt::format_string<Args...> format, Args&&... args) const {
    if (holds) return;
    std::string message = fmt::format("kernel '{}': {}", kernel_.name,
                                      fmt::format(format, std::forward<Args>(args)...));
    if (current_) {
      const std::string text = to_string(current_);
      message += ", in `" + text.substr(0, text.find('\n')) + '`';
    }
    throw InternalError(message);
  }

  void check_access(const Buffer& buffer, const Index& offset, bool always_runs) const {
    require(buffers_.contains(buffer), "the buffer '{}' is not in scope", buffer->name);
    const auto [low, high] = offset.range();
    require(!always_runs || (high >= 0 && low < buffer->size),
            "the offset into '{}' is outside [0, {})", buffer->name, buffer->size);
  }

  void check(const Index& index, bool always_runs) {
    for (const Var& var : index.vars()) {
      require(contains(vars_, var), "the variable '{}' is not in scope", var.name());
    }
    if (!index.is_checked()) return;
    for_each_atom(index, [&](const AtomNode& atom) {
      if (atom.value) check(Expr(atom.value), always_runs);
    });
  }

  void check(const Expr& expr, bool always_runs) {
    if (!seen_.insert(Digest(expr->digest).add(always_runs ? 1 : 0)).second) return;
    require(expr->kind != ExprKind::Read, "it reads a tensor");
    require(expr->kind != ExprKind::Reduce, "it holds a reduction");
    for (const Index& index : expr->indices) check(index, always_runs);
    for (const Expr& operand : expr->operands)
      check(operand, always_runs && expr->kind != ExprKind::If);
    if (expr->kind == ExprKind::Load) check_access(expr->buffer, expr->indices[0], always_runs);
  }

  void check_store(const Stmt& stmt, Context context) {
    const Buffer& buffer = stmt->buffer;
    check_access(buffer, stmt->index, context.always_runs);
    check(stmt->value, context.always_runs);
    require(buffer->space != Space::Constant, "it stores to the constant '{}'", buffer->name);
    require(stmt->value->dtype == buffer->dtype, "it stores {} to a buffer of {}",
            name_of(stmt->value->dtype), name_of(buffer->dtype));
    if (const std::optional<Op> op = stmt->combine) {
      const bool is_reducer = op == Op::Add || op == Op::Mul || op == Op::Min || op == Op::Max;
      require(is_reducer && accepts(*op, buffer->dtype), "it combines {} with {}",
              name_of(buffer->dtype), name_of(*op));
    }
  }

  void check_invoke(const Stmt& stmt, Context context) {
    for (size_t i = 0; i < stmt->arguments.size(); ++i) {
      const Expr& value = stmt->arguments[i].value;
      const auto& [name, passing, dtype, alignment] = stmt->function->parameters[i];
      check(value, context.always_runs);
      require(dtype.value_or(value->dtype) == value->dtype, "'{}' has the wrong type", name);
      if (passing == Passing::Value) continue;
      require(value->buffer && value->buffer->space != Space::Local,
              "'{}' does not point into a parameter", name);
      require(passing == Passing::Reads || value->buffer->space != Space::Constant,
              "it stores to the constant '{}'", value->buffer->name);
    }
  }

  void check_loop(const Stmt& stmt, Context context) {
    const int64_t extent = stmt->var.extent();
    context.always_runs &= (stmt->end - stmt->begin).range().min > 0;
    require(
        !context.always_runs || (stmt->begin.range().max >= 0 && stmt->end.range().min <= extent),
        "the bounds are outside [0, {}]", extent);
    if (stmt->loop == LoopKind::Vector) {
      require(stmt->begin == 0 && stmt->end == extent,
              "a vector loop does not cover its variable's range");
      context.is_in_vector = true;
    }
    check_scope(stmt, context);
  }

  void check_scope(const Stmt& stmt, Context context) {
    require(!contains(vars_, stmt->var), "the variable '{}' is already in scope", stmt->var.name());
    vars_.push_back(stmt->var);
    check(stmt->body(), context);
    vars_.pop_back();
  }

  void check(const Stmt& stmt, Context context) {
    current_ = stmt;
    seen_.clear();
    const StmtKind kind = stmt->kind;
    require(!context.is_in_vector || kind == StmtKind::Store || kind == StmtKind::Guard ||
                kind == StmtKind::Block || kind == StmtKind::Prefetch,
            "a vector loop holds more than stores and guards");
    for (const Index* index : {&stmt->begin, &stmt->end, &stmt->index})
      check(*index, context.always_runs);
    for (const Index& condition : stmt->conditions) check(condition, context.always_runs);

    switch (kind) {
      case StmtKind::Block:
        for (const Stmt& child : stmt->children) check(child, context);
        break;
      case StmtKind::For: check_loop(stmt, context); break;
      case StmtKind::Let: check_scope(stmt, context); break;
      case StmtKind::Guard: check(stmt->body(), {context.is_in_vector, false}); break;
      case StmtKind::Allocate:
        require(stmt->buffer->space == Space::Local, "'{}' is allocated, but is not local",
                stmt->buffer->name);
        require(buffers_.insert(stmt->buffer).second, "the buffer '{}' is already in scope",
                stmt->buffer->name);
        check(stmt->body(), context);
        buffers_.erase(stmt->buffer);
        break;
      case StmtKind::Store: check_store(stmt, context); break;
      case StmtKind::Prefetch: check_access(stmt->buffer, stmt->index, false); break;
      case StmtKind::Invoke: check_invoke(stmt, context); break;
    }
  }

  const Kernel& kernel_;
  std::vector<Var> vars_;
  std::unordered_set<Buffer> buffers_;
  Stmt current_;
  std::unordered_set<Digest, Digest::Hash> seen_;  // Within the current statement.
};

class ProgramVerifier {
 public:
  explicit ProgramVerifier(const Program& program) : program_(program) {
    ports_.insert(program.sizes.buffer);
    for (const Port& port : program.inputs) ports_.insert(port.place.buffer);
    for (const Port& port : program.outputs) {
      if (port.place.buffer->space == Space::Output) ports_.insert(port.place.buffer);
    }
  }

  void run() const {
    for (const Port& port : program_.inputs) {
      const Space space = port.place.buffer->space;
      ensure(space == Space::Input || space == Space::Arena,
             "an input is in an Input buffer or the arena");
      check_place("input", port.name, port.place, port.dtype, element_count(port.shape));
    }
    for (const Port& port : program_.outputs) {
      check_place("output", port.name, port.place, port.dtype, element_count(port.shape));
    }
    for (const Call& call : program_.calls) check_call(call);
  }

 private:
  /// Why `argument` cannot stand for `size` elements of `dtype`, or nothing.
  std::string misfit(const Argument& argument, DType dtype, int64_t size) const {
    const Buffer& buffer = argument.buffer;
    if (buffer->dtype != dtype)
      return fmt::format("holds {}, not {}", name_of(buffer->dtype), name_of(dtype));
    if (argument.offset < 0 || argument.offset > buffer->size - size) {
      return fmt::format("has {} elements, so not {} from {} on", buffer->size, size,
                         argument.offset);
    }
    switch (buffer->space) {
      case Space::Input: return ports_.contains(buffer) ? "" : "belongs to no input";
      case Space::Output: return ports_.contains(buffer) ? "" : "belongs to no output";
      case Space::Constant: return buffer->data.data || buffer->size == 0 ? "" : "has no data";
      case Space::Local: return "is local";
      case Space::Arena: break;
    }
    const auto placed = program_.arena_offsets.find(buffer);
    if (placed == program_.arena_offsets.end()) return "has no place in the arena";
    const int64_t start = placed->second;
    if (start < 0 || start > program_.arena_bytes - buffer->bytes())
      return "lies outside the arena";
    return start % byte_size(dtype) == 0 ? "" : "is misaligned in the arena";
  }

  void check_place(std::string_view role, const std::string& name, const Argument& argument,
                   DType dtype, int64_t size) const {
    const std::string reason = misfit(argument, dtype, size);
    if (reason.empty()) return;
    throw InternalError(
        fmt::format("{} '{}': the buffer '{}' {}", role, name, argument.buffer->name, reason));
  }

  void check_call(const Call& call) const {
    ensure(call.kernel < program_.kernels.size(), "a call names one of the program's kernels");
    const Kernel& kernel = program_.kernels[call.kernel];
    if (call.arguments.size() != kernel.parameters.size()) {
      throw InternalError(fmt::format("call of '{}': received {} arguments, expected {}",
                                      kernel.name, call.arguments.size(),
                                      kernel.parameters.size()));
    }
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Argument& argument = call.arguments[i];
      const Buffer& parameter = kernel.parameters[i];
      check_place("call of", kernel.name, argument, parameter->dtype, parameter->size);
      if (argument.buffer->space != Space::Constant || parameter->space == Space::Constant)
        continue;
      visit(kernel.body, [&](const Stmt& stmt) {
        if (stmt->kind != StmtKind::Store || stmt->buffer != parameter) return;
        throw InternalError(fmt::format("call of '{}': it stores to the constant '{}'", kernel.name,
                                        argument.buffer->name));
      });
    }
  }

  const Program& program_;
  std::unordered_set<Buffer> ports_;  // The caller's buffers.
};

}  // namespace

void verify(const Kernel& kernel) { KernelVerifier(kernel).run(); }

void verify(const Program& program) {
  for (const Kernel& kernel : program.kernels) verify(kernel);
  ProgramVerifier(program).run();
}

}  // namespace plait
