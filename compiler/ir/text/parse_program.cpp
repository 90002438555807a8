#include <algorithm>

#include "expr_parser.h"
#include "parse_kernel.h"
#include "plait/ir/stored_text.h"
#include "plait/ir/text.h"
#include "size_parser.h"

namespace plait {
namespace text {
namespace {

constexpr int kMaxStmtNesting = 256;

/// Takes one of `names`, which are in the order of Enum.
template <class Enum>
std::optional<Enum> accept_one_of(Scanner& scanner, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, scanner.peek().text);
  if (found == names.end()) return std::nullopt;
  scanner.take();
  return static_cast<Enum>(found - names.begin());
}

/// "float32[16]".
Buffer parse_buffer_type(Scanner& scanner, const std::string& name, Space space) {
  const auto [dtype, shape] = scanner.type();
  if (shape.size() != 1)
    fail(ErrorKind::Value, "expected one extent for a buffer, got {}", shape.size());
  return make_buffer(name, dtype, shape[0], space);
}

/// "x: input float32[16]".
Buffer parse_buffer(Scanner& scanner, Scope<Buffer>& buffers) {
  const std::string name = buffers.take_new_name(scanner);
  scanner.expect(":");
  const std::optional<Space> space = accept_one_of<Space>(scanner, kSpaceNames);
  if (!space) scanner.unexpected("input, output, constant or arena");
  return parse_buffer_type(scanner, name, *space);
}

class KernelParser {
 public:
  explicit KernelParser(Scanner& scanner) : scanner_(scanner) {}

  /// What follows the kernel's name.
  Kernel kernel(std::string name) {
    Kernel kernel{.name = std::move(name)};
    scanner_.list("(", ")", [&] {
      const Buffer parameter = parse_buffer(scanner_, buffers_);
      buffers_.push(parameter->name, parameter);
      kernel.parameters.push_back(parameter);
    });
    if (scanner_.accept("wave")) kernel.wave = heading_variable();
    if (scanner_.accept("task")) kernel.task = heading_variable();
    if (scanner_.accept("worker")) kernel.worker = heading_variable();
    kernel.body = braced();
    return kernel;
  }

 private:
  ExprParser expressions() {
    return {scanner_, variables_, [this] { return buffers_.take(scanner_); }};
  }

  Var heading_variable() {
    const std::string name = variables_.take_new_name(scanner_);
    scanner_.expect(":");
    Var var(name, scanner_.integer());
    variables_.push(name, var);
    return var;
  }

  Stmt braced() {
    scanner_.expect("{");
    Stmt body = rest_of_block();
    scanner_.expect("}");
    return body;
  }

  Stmt rest_of_block() {
    const Nesting nesting(depth_, kMaxStmtNesting);
    std::vector<Stmt> children;
    while (!scanner_.at("}")) children.push_back(statement());
    return block(children);
  }

  Stmt statement() {
    if (scanner_.at("{")) return braced();
    if (scanner_.accept("for")) return for_loop();
    if (scanner_.accept("let")) return binding(false);
    if (scanner_.at("size") && scanner_.peek_second().is_name() && scanner_.accept("size"))
      return binding(true);
    if (scanner_.accept("local")) return allocation();
    if (scanner_.accept("invoke")) return invocation();
    if (scanner_.accept("prefetch")) {
      const Buffer buffer = buffers_.take(scanner_);
      return prefetch(buffer, expressions().offset());
    }
    if (scanner_.accept("if")) {
      const Conditions conditions = expressions().conditions();
      return guard(conditions, braced());
    }
    if (!scanner_.peek().is_name()) scanner_.unexpected("a statement or '}'");
    return assignment();
  }

  std::optional<int64_t> optional_extent() {
    return scanner_.accept(":") ? std::optional(scanner_.integer()) : std::nullopt;
  }

  Stmt for_loop() {
    const std::string name = scanner_.name();
    const std::optional<int64_t> extent = optional_extent();
    scanner_.expect("in");
    ExprParser parser = expressions();
    const Index begin = parser.index();
    scanner_.expect("..");
    const Index end = parser.index();
    const Var var(name, extent ? *extent : end.range().max);
    const LoopKind kind = accept_one_of<LoopKind>(scanner_, kLoopNames).value_or(LoopKind::Serial);
    variables_.push(name, var);
    const Stmt body = braced();
    variables_.pop(name);
    return loop(var, begin, end, kind, body);
  }

  Stmt binding(bool is_size) {
    const std::string name = scanner_.name();
    const std::optional<int64_t> extent = optional_extent();
    scanner_.expect("=");
    const Index value = expressions().index();
    const int64_t room = extent ? *extent : (value + 1).range().max;
    const Var var = is_size ? Var(name, room, {.usual = room - 1}) : Var(name, room);
    variables_.push(name, var);
    const Stmt body = rest_of_block();
    variables_.pop(name);
    return let(var, value, body);
  }

  Stmt allocation() {
    const std::string name = scanner_.name();
    scanner_.expect(":");
    const Buffer buffer = parse_buffer_type(scanner_, name, Space::Local);
    buffers_.push(name, buffer);
    const Stmt body = rest_of_block();
    buffers_.pop(name);
    return allocate(buffer, body);
  }

  // The text does not hold the function's C.
  Stmt invocation() {
    ExternFunctionNode function{scanner_.name()};
    std::vector<InvokeArgument> arguments;
    ExprParser parser = expressions();
    scanner_.list("(", ")", [&] {
      const std::optional<Passing> passing = accept_one_of<Passing>(scanner_, kPassingNames);
      if (!passing) scanner_.unexpected("value, reads or writes");
      InvokeArgument& argument = arguments.emplace_back(InvokeArgument{parser.expression()});
      function.parameters.push_back({"", *passing, argument.value->dtype});
      if (passing == Passing::Value) return;
      if (!argument.value->buffer) fail(ErrorKind::Value, "expected an element of a buffer");
      scanner_.expect(":");
      argument.extent = scanner_.integer();
    });
    return invoke(std::make_shared<const ExternFunctionNode>(std::move(function)), arguments);
  }

  Stmt assignment() {
    const Buffer buffer = buffers_.take(scanner_);
    ExprParser parser = expressions();
    const Index offset = parser.offset();
    const std::optional<Op> combine = accept_reducer(scanner_);
    scanner_.expect("=");
    return store(buffer, offset, parser.expression(), combine);
  }

  Scanner& scanner_;
  Scope<Var> variables_{"variable"};
  Scope<Buffer> buffers_{"buffer"};
  int depth_ = 0;
};

class ProgramParser {
 public:
  explicit ProgramParser(Scanner& scanner) : scanner_(scanner) {}

  Program program() && {
    while (!scanner_.at_end()) {
      if (scanner_.accept("kernel")) {
        const std::string name = kernels_.take_new_name(scanner_);
        kernels_.push(name, program_.kernels.size());
        program_.kernels.push_back(KernelParser(scanner_).kernel(name));
      } else if (scanner_.accept("arena")) {
        program_.arena_bytes = byte_count();
      } else if (scanner_.accept("size")) {
        sizes_.declare(scanner_);
        program_.sizes.sizes = sizes_.declared();
      } else if (scanner_.accept("sizes")) {
        size_buffer();
      } else if (scanner_.accept("require")) {
        requirement();
      } else if (scanner_.accept("buffer")) {
        buffer();
      } else if (scanner_.accept("input")) {
        program_.inputs.push_back(port());
      } else if (scanner_.accept("output")) {
        program_.outputs.push_back(port());
      } else if (scanner_.accept("call")) {
        program_.calls.push_back(call());
      } else if (scanner_.accept("state")) {
        program_.initial_state.push_back(scanner_.typed_values());
      } else {
        scanner_.unexpected("kernel, arena, buffer, input, output or call");
      }
    }
    return std::move(program_);
  }

 private:
  int64_t byte_count() { return element_count({scanner_.integer()}); }

  void buffer() {
    Buffer buffer = parse_buffer(scanner_, buffers_);
    if (buffer->space == Space::Constant && scanner_.accept("=")) {
      buffer = constant_buffer(buffer->name, scanner_.values(buffer->dtype, {buffer->size}));
    }
    if (scanner_.accept("at")) program_.arena_offsets[buffer] = byte_count();
    buffers_.push(buffer->name, buffer);
  }

  void size_buffer() {
    program_.sizes.given = element_count({scanner_.integer()});
    scanner_.expect("=");
    program_.sizes.buffer = buffers_.take(scanner_);
  }

  void requirement() {
    scanner_.expect("[");
    Requirement& added =
        program_.sizes.requirements.emplace_back(Requirement{sizes_.length(scanner_)});
    scanner_.expect("]");
    added.op = scanner_.name();
    added.wanted = scanner_.name();
  }

  Argument argument() {
    Argument argument{buffers_.take(scanner_)};
    if (scanner_.accept("+")) argument.offset = scanner_.integer();
    return argument;
  }

  Port port() {
    Port port{.name = scanner_.name()};
    scanner_.expect(":");
    std::tie(port.dtype, port.free_dims) = sizes_.type(scanner_);
    port.is_appended = scanner_.accept("within");
    port.shape = port.is_appended ? scanner_.type().second : port.free_dims.room();
    if (port.free_dims.is_fixed()) port.free_dims.clear();
    scanner_.expect("=");
    port.place = argument();
    port.quantization = scanner_.accept_quantization();
    return port;
  }

  Call call() {
    Call call{.kernel = kernels_.take(scanner_)};
    scanner_.list("(", ")", [&] { call.arguments.push_back(argument()); });
    if (scanner_.accept("->")) call.tensor = scanner_.name();
    while (scanner_.accept(call.ops.empty() ? "@" : "+")) call.ops.push_back(scanner_.name());
    return call;
  }

  Scanner& scanner_;
  Program program_;
  SizeParser sizes_;
  Scope<size_t> kernels_{"kernel"};
  Scope<Buffer> buffers_{"buffer"};
};

}  // namespace

Kernel take_kernel(Scanner& scanner) {
  scanner.expect("kernel");
  return KernelParser(scanner).kernel(scanner.name());
}

}  // namespace text

Kernel parse_kernel(std::string_view text) {
  text::Scanner scanner(text);
  return scanner.run([&] { return text::take_kernel(scanner); });
}

Program parse_program(std::string_view text) {
  text::Scanner scanner(text);
  return scanner.run([&] { return text::ProgramParser(scanner).program(); });
}

Program restore_program(const StoredText& stored) {
  text::Scanner scanner(stored.text, stored.arrays);
  return scanner.run([&] { return text::ProgramParser(scanner).program(); });
}

}  // namespace plait
