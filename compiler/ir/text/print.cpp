#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "expr_printer.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/stored_text.h"
#include "plait/ir/text.h"

namespace plait {
namespace text {
namespace {

constexpr int64_t kShortConstant = 8;

std::string spell_type(DType dtype, const Shape& shape) {
  return fmt::format("{}[{}]", name_of(dtype), fmt::join(shape, ", "));
}

struct Style {
  Constants constants = Constants::Whole;
  std::vector<Array>* stored = nullptr;  // Set for the stored form.
  Names sizes;                           // Those that have been declared.
};

std::string spell_length(const Index& length, const Style& style) {
  Names variables = style.sizes;
  Names none;
  return ExprPrinter(variables, none).length(length);
}

std::string spell_dims(const Dims& dims, const Style& style) {
  std::vector<std::string> lengths;
  for (const Index& length : dims) lengths.push_back(spell_length(length, style));
  return fmt::format("[{}]", fmt::join(lengths, ", "));
}

std::string spell_type(DType dtype, const Dims& dims, const Style& style) {
  return std::string(name_of(dtype)) + spell_dims(dims, style);
}

/// "size n" or "size n: 513".
std::string declare_size(const Var& size, Style& style) {
  const std::string& label = style.sizes.of(size.id(), size.name());
  std::string text = "size " + label;
  if (label != spell_name(size.name())) text += " as " + spell_name(size.name());
  if (size.extent() == kUnbounded || size.size()->source) return text;
  return fmt::format("{}: {}", text, size.extent());
}

std::string spell_graph(const Graph& graph, Style style, std::span<const Var> sizes);

std::string spell_values(const Array& array, const Style& style) {
  if (style.stored != nullptr) {
    std::vector<Array>& stored = *style.stored;
    const auto is_same = [&](const Array& other) {
      return other.data == array.data && other.bytes() == array.bytes();
    };
    const auto position = std::ranges::find_if(stored, is_same) - stored.begin();
    if (position == std::ssize(stored)) stored.push_back(array);
    return fmt::format("stored {}", position);
  }
  const int64_t size = array.size();
  if (style.constants == Constants::Abridged && size > kShortConstant) return "{...}";
  std::string text = "{";
  for (int64_t position = 0; position < size; ++position) {
    if (position > 0) text += ", ";
    text += spell_number(array.get(position));
  }
  return text + '}';
}

std::string spell_quantization(const std::optional<Quantization>& quantization,
                               const Style& style) {
  if (!quantization || style.stored == nullptr) return "";
  return fmt::format("  ~ ({}, {})",
                     spell_number(Scalar::from_float(DType::Float64, quantization->scale)),
                     quantization->zero_point);
}

std::string spell_state(const std::vector<Array>& initial_state, const Style& style) {
  if (style.stored == nullptr) return "";
  std::string text;
  for (const Array& initial : initial_state) {
    text += fmt::format("state {} = {}\n", spell_type(initial.dtype, initial.shape),
                        spell_values(initial, style));
  }
  return text;
}

std::string spell_tag(const TensorNode& tensor, Constants constants) {
  const Tag& tag = tensor.tag;
  const bool is_implied = tag.op == kImpliedTags.at(static_cast<size_t>(tensor.kind));
  if (is_implied && tag.attributes.empty() && tensor.merged.empty()) return "";
  std::string text = "  @" + spell_name(tag.op);
  std::vector<std::string> attributes;
  attributes.reserve(tag.attributes.size());
  for (const auto& [name, values] : tag.attributes) {
    const bool is_cut = constants == Constants::Abridged && std::ssize(values) > kShortConstant;
    attributes.push_back(is_cut
                             ? spell_name(name) + ": [...]"
                             : fmt::format("{}: [{}]", spell_name(name), fmt::join(values, ", ")));
  }
  if (!attributes.empty()) text += fmt::format("({})", fmt::join(attributes, ", "));
  for (const std::string& op : tensor.merged) text += " + " + spell_name(op);
  return text;
}

std::string spell_assignment(std::optional<Op> combine) {
  if (!combine) return " = ";
  const auto* reducer = std::ranges::find(kReducers, *combine, &Reducer::op);
  return fmt::format(" {}= ", reducer == kReducers.end() ? name_of(*combine) : reducer->assignment);
}

/// The line of a Compute or an Update, between its name and its tag.
Rendered spell_definition(const Tensor& tensor, Names& tensors, Names variables = {}) {
  ExprPrinter print(variables, tensors);
  const std::string axes = print.declare(tensor->axes);
  if (tensor->kind == TensorKind::Compute)
    return render({'[' + axes + "] = ", print(tensor->body)});
  Piece base = tensors.of(tensor->base->id, tensor->base->name);
  base.tensor = tensor->base;
  return render({" = ", base, " with (" + axes + ") ", print.subscripts(tensor->destination),
                 spell_assignment(tensor->combine), print(tensor->body)});
}

/// The same for a Scan.
std::string spell_scan(const TensorNode& scan, Names& tensors, const Style& style) {
  const auto& [steps, roles, step, is_conditional] = *scan.recurrence;
  std::vector<std::string> operands;
  for (const Tensor& operand : scan.operands) {
    operands.push_back(fmt::format("{} {}",
                                   kRoleNames.at(static_cast<size_t>(roles[operands.size()])),
                                   tensors.of(operand->id, operand->name)));
  }
  std::string text = fmt::format(
      ": {} = {} {}steps ({}) {{\n", spell_type(scan.dtype, scan.dims, style),
      spell_length(steps, style), is_conditional ? "conditional " : "", fmt::join(operands, ", "));
  for (const char letter : spell_graph(step, style, {})) {
    if (text.back() == '\n') text += "  ";
    text += letter;
  }
  return text + '}';
}

/// Like topological_order, but with a tensor's producers in the order that its text mentions them,
/// which does not depend on how the terms of an index happen to be stored.
std::vector<Tensor> listing_order(const Graph& graph) {
  std::vector<Tensor> order = graph.inputs;
  std::unordered_set<Tensor> seen(order.begin(), order.end());
  std::vector<std::pair<Tensor, bool>> stack;  // With whether its producers have been listed.
  for (const Output& output : graph.outputs) {
    stack.emplace_back(output.tensor, false);
    while (!stack.empty()) {
      const auto [tensor, is_ready] = stack.back();
      stack.pop_back();
      if (is_ready) order.push_back(tensor);
      if (!seen.insert(tensor).second) continue;
      stack.emplace_back(tensor, true);
      Names names;
      std::vector<Tensor> producers = tensor->body && tensor->producers.size() > 1
                                          ? spell_definition(tensor, names).tensors
                                          : tensor->producers;
      std::ranges::reverse(producers);
      for (const Tensor& producer : producers) stack.emplace_back(producer, false);
    }
  }
  return order;
}

std::string declare_buffer(const Buffer& buffer, Names& buffers) {
  return fmt::format("{}: {} {}", buffers.of(buffer->id, buffer->name),
                     kSpaceNames.at(static_cast<size_t>(buffer->space)),
                     spell_type(buffer->dtype, {buffer->size}));
}

class StmtPrinter {
 public:
  explicit StmtPrinter(Names buffers = {}) : buffers_(std::move(buffers)) {}

  std::string print(const Stmt& stmt) && {
    write(stmt, 0);
    return std::move(text_);
  }

  std::string print(const Kernel& kernel, const std::string& name) && {
    std::vector<std::string> parameters;
    parameters.reserve(kernel.parameters.size());
    for (const Buffer& buffer : kernel.parameters)
      parameters.push_back(declare_buffer(buffer, buffers_));
    std::string heading = fmt::format("kernel {}({}) ", name, fmt::join(parameters, ", "));
    if (kernel.wave.extent() != 1) heading += "wave " + declare(kernel.wave) + ' ';
    if (kernel.task.extent() != 1) heading += "task " + declare(kernel.task) + ' ';
    if (kernel.worker.extent() != 1) heading += "worker " + declare(kernel.worker) + ' ';
    write_braced({heading}, kernel.body, 0);
    return std::move(text_);
  }

 private:
  std::string declare(const Var& var) {
    return ExprPrinter(variables_, buffers_).declare({&var, 1});
  }

  void write_line(const Pieces& pieces, size_t depth) {
    text_.append(2 * depth, ' ');
    text_ += render(pieces).text;
    text_ += '\n';
  }

  void write_braced(Pieces heading, const Stmt& body, size_t depth) {
    heading.emplace_back("{");
    write_line(heading, depth);
    if (body) write(body, depth + 1);
    write_line({"}"}, depth);
  }

  void write_loop(const Stmt& stmt, ExprPrinter& print, size_t depth) {
    const Var& var = stmt->var;
    const Phrase begin = print(stmt->begin);
    const Phrase end = print(stmt->end);
    const bool is_extent_implied = stmt->end == Index(var.extent());
    Pieces heading{
        "for " + (is_extent_implied ? variables_.of(var.id(), var.name()) : declare(var)),
        " in ",
        {begin, Precedence::Sum},
        "..",
        {end, Precedence::Sum},
        " "};
    if (stmt->loop != LoopKind::Serial) {
      heading.emplace_back(std::string(kLoopNames.at(static_cast<size_t>(stmt->loop))) + ' ');
    }
    write_braced(std::move(heading), stmt->body(), depth);
    variables_.release(var.id(), var.name());
  }

  void write_invoke(const Stmt& stmt, ExprPrinter& print, size_t depth) {
    Pieces pieces{"invoke " + spell_name(stmt->function->name) + '('};
    for (size_t i = 0; i < stmt->arguments.size(); ++i) {
      const auto& [value, extent] = stmt->arguments[i];
      const Passing passing = stmt->function->parameters[i].passing;
      pieces.emplace_back(
          fmt::format("{}{} ", i > 0 ? ", " : "", kPassingNames.at(static_cast<size_t>(passing))));
      pieces.emplace_back(print(value));
      if (passing != Passing::Value) pieces.emplace_back(fmt::format(": {}", extent));
    }
    pieces.emplace_back(")");
    write_line(pieces, depth);
  }

  void write(const Stmt& stmt, size_t depth) {
    ExprPrinter print(variables_, buffers_);
    switch (stmt->kind) {
      case StmtKind::Block:
        for (const Stmt& child : stmt->children) {
          // A declaration lasts to the next closing brace.
          const bool declares = child->kind == StmtKind::Let || child->kind == StmtKind::Allocate;
          if (declares && &child != &stmt->children.back()) {
            write_braced({}, child, depth);
          } else {
            write(child, depth);
          }
        }
        break;
      case StmtKind::For: write_loop(stmt, print, depth); break;
      case StmtKind::Let: {
        const Phrase value = print(stmt->index);
        write_line(
            {(stmt->var.size() != nullptr ? "size " : "let ") + declare(stmt->var) + " = ", value},
            depth);
        write(stmt->body(), depth);
        variables_.release(stmt->var.id(), stmt->var.name());
        break;
      }
      case StmtKind::Guard:
        write_braced({"if ", print(stmt->conditions), " "}, stmt->body(), depth);
        break;
      case StmtKind::Allocate: {
        const Buffer& buffer = stmt->buffer;
        write_line({fmt::format("local {}: {}", buffers_.of(buffer->id, buffer->name),
                                spell_type(buffer->dtype, {buffer->size}))},
                   depth);
        write(stmt->body(), depth);
        buffers_.release(buffer->id, buffer->name);
        break;
      }
      case StmtKind::Prefetch:
        write_line({"prefetch ", buffers_.of(stmt->buffer->id, stmt->buffer->name),
                    print.subscripts({&stmt->index, 1})},
                   depth);
        break;
      case StmtKind::Invoke: write_invoke(stmt, print, depth); break;
      case StmtKind::Store:
        write_line(
            {buffers_.of(stmt->buffer->id, stmt->buffer->name), print.subscripts({&stmt->index, 1}),
             spell_assignment(stmt->combine), print(stmt->value)},
            depth);
        break;
    }
  }

  Names variables_, buffers_;
  std::string text_;
};

/// In order of first use, then those that have a place in the arena but no use.
std::vector<Buffer> buffers_of(const Program& program) {
  std::vector<Buffer> buffers;
  std::unordered_set<Buffer> seen;
  const auto add = [&](const Buffer& buffer) {
    if (seen.insert(buffer).second) buffers.push_back(buffer);
  };
  if (program.sizes.buffer) add(program.sizes.buffer);
  for (const Port& port : program.inputs) add(port.place.buffer);
  for (const Port& port : program.outputs) add(port.place.buffer);
  for (const Call& call : program.calls) {
    for (const Argument& argument : call.arguments) add(argument.buffer);
  }
  std::vector<std::pair<Buffer, int64_t>> placed(program.arena_offsets.begin(),
                                                 program.arena_offsets.end());
  std::ranges::sort(placed, {}, [](const auto& entry) {
    return std::tie(entry.second, entry.first->size, entry.first->dtype, entry.first->name);
  });
  for (const auto& entry : placed) add(entry.first);
  return buffers;
}

/// It declares `sizes`, each as soon as it can.
std::string spell_graph(const Graph& graph, Style style, std::span<const Var> sizes) {
  Names names;
  std::string out;
  std::unordered_set<Tensor> listed{nullptr};
  const auto declare_sizes = [&] {
    for (; !sizes.empty() && listed.contains(sizes[0].size()->source); sizes = sizes.subspan(1)) {
      out += declare_size(sizes[0], style);
      const SizeInfo& info = *sizes[0].size();
      if (info.source) out += " = " + names.of(info.source->id, info.source->name);
      if (info.source && info.most) out += ", " + spell_length(*info.most, style);
      out += '\n';
    }
  };
  declare_sizes();
  for (const Tensor& tensor : listing_order(sizes.empty() ? graph : with_size_outputs(graph))) {
    const std::string& name = names.of(tensor->id, tensor->name);
    if (tensor->kind == TensorKind::Input) {
      out += fmt::format("input {}: {}", name, spell_type(tensor->dtype, tensor->dims, style));
    } else if (tensor->kind == TensorKind::Constant) {
      out += fmt::format("constant {}: {} = {}", name, spell_type(tensor->dtype, tensor->shape),
                         spell_values(tensor->data, style));
    } else if (tensor->kind == TensorKind::Extern) {
      std::vector<std::string> operands;
      for (const Tensor& operand : tensor->operands) {
        operands.push_back(names.of(operand->id, operand->name));
      }
      out += fmt::format("extern {}: {} = ({}) {}", name, spell_type(tensor->dtype, tensor->shape),
                         fmt::join(operands, ", "), to_string(*tensor->kernel));
      out.pop_back();
    } else if (tensor->kind == TensorKind::Scan) {
      out += "scan " + name + spell_scan(*tensor, names, style);
    } else {
      out += name + spell_definition(tensor, names, style.sizes).text;
    }
    out += spell_tag(*tensor, style.constants);
    if (!tensor->requirements.empty()) out += "  ? " + spell_dims(tensor->requirements, style);
    // A schedule by hand finds its nests by their tensors' names.
    if (style.stored != nullptr && name != spell_name(tensor->name)) {
      out += "  as " + spell_name(tensor->name);
    }
    out += spell_quantization(tensor->quantization, style) + '\n';
    listed.insert(tensor);
    declare_sizes();
  }
  for (const Output& output : graph.outputs) {
    const std::string name = spell_name(output.name);
    const std::string& tensor = names.of(output.tensor->id, output.tensor->name);
    out += fmt::format("output {}{}\n", name, name == tensor ? "" : " = " + tensor);
  }
  return out + spell_state(graph.initial_state, style);
}

std::string spell_program(const Program& program, Style style) {
  Names kernels;
  std::string out;
  for (size_t position = 0; position < program.kernels.size(); ++position) {
    const Kernel& kernel = program.kernels[position];
    out += StmtPrinter().print(kernel, kernels.of(position, kernel.name)) + '\n';
  }

  Names buffers;
  out += fmt::format("arena {}\n", program.arena_bytes);
  const SizeTable& table = program.sizes;
  for (const Var& size : table.sizes) out += declare_size(size, style) + '\n';
  for (const auto& [condition, op, wanted] : table.requirements) {
    out += fmt::format("require {} {} {}\n", spell_dims({condition}, style), spell_name(op),
                       spell_name(wanted));
  }
  for (const Buffer& buffer : buffers_of(program)) {
    out += "buffer " + declare_buffer(buffer, buffers);
    if (buffer->data.data) out += " = " + spell_values(buffer->data, style);
    const auto placed = program.arena_offsets.find(buffer);
    if (placed != program.arena_offsets.end()) out += fmt::format(" at {}", placed->second);
    out += '\n';
  }

  if (const Buffer& buffer = program.sizes.buffer)
    out += fmt::format("sizes {} = {}\n", table.given, buffers.of(buffer->id, buffer->name));
  const auto spell_argument = [&](const Argument& argument) {
    const std::string& name = buffers.of(argument.buffer->id, argument.buffer->name);
    return argument.offset == 0 ? name : fmt::format("{} + {}", name, argument.offset);
  };
  const auto write_ports = [&](std::string_view keyword, const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      out += fmt::format("{} {}: {}{} = {}{}\n", keyword, spell_name(port.name),
                         spell_type(port.dtype, port.dims(), style),
                         port.is_appended ? " within " + spell_type(port.dtype, port.shape) : "",
                         spell_argument(port.place), spell_quantization(port.quantization, style));
    }
  };
  write_ports("input", program.inputs);
  for (const Call& call : program.calls) {
    std::vector<std::string> arguments;
    std::ranges::transform(call.arguments, std::back_inserter(arguments), spell_argument);
    out +=
        fmt::format("call {}({})", kernels.of(call.kernel, "missing"), fmt::join(arguments, ", "));
    if (!call.tensor.empty()) out += " -> " + spell_name(call.tensor);
    for (const std::string& op : call.ops) {
      out += (&op == call.ops.data() ? "  @" : " + ") + spell_name(op);
    }
    out += '\n';
  }
  write_ports("output", program.outputs);
  return out + spell_state(program.initial_state, style);
}

template <class Node>
std::string spell_alone(const Node& node) {
  Names variables;
  Names storage;
  return render({ExprPrinter(variables, storage)(node)}).text;
}

}  // namespace
}  // namespace text

std::string to_string(const Index& index) { return text::spell_alone(index); }
std::string to_string(const Expr& expr) { return text::spell_alone(expr); }
std::string to_string(const Stmt& stmt) { return text::StmtPrinter().print(stmt); }

std::string to_string(const Kernel& kernel) {
  return text::StmtPrinter().print(kernel, text::spell_name(kernel.name));
}

std::string to_nameless_string(const Kernel& kernel) {
  return text::StmtPrinter(text::Names::numbered()).print(kernel, "_");
}

std::string to_string(const Graph& graph, Constants constants) {
  return text::spell_graph(graph, {constants}, sizes_in(graph));
}

std::string to_string(const Program& program, Constants constants) {
  return text::spell_program(program, {constants});
}

StoredText store_text(const Graph& graph, std::vector<Array> shared) {
  StoredText stored{.arrays = std::move(shared)};
  stored.text = text::spell_graph(graph, {.stored = &stored.arrays}, sizes_in(graph));
  return stored;
}

StoredText store_text(const Program& program) {
  StoredText stored;
  stored.text = text::spell_program(program, {.stored = &stored.arrays});
  return stored;
}

}  // namespace plait
