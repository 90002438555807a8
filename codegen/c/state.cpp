#include "state.h"

#include <fmt/format.h>

#include "plait/codegen/locator.h"
#include "plait/codegen/state.h"

namespace plait::codegen::c {
namespace {

Lines initialization(const Program& program, const StateLayout& layout, Weights& weights) {
  Lines lines;
  lines.add("unsigned char *const bytes = (unsigned char *)state;");
  for (size_t i = 0; i < layout.offsets.size(); ++i) {
    const Array& initial = program.initial_state[i];
    const std::string& name = program.inputs[layout.inputs + i].name;
    if (!program.inputs[layout.inputs + i].free_dims.empty() && initial.size() == 0) continue;
    lines.comment(fmt::format("\"{}\"", escaped(name)));
    const std::optional<uint8_t> byte = repeated_byte(initial);
    lines.add(fmt::format("{}(bytes + {}, {}, {});", byte ? "memset" : "memcpy", layout.offsets[i],
                          byte ? std::to_string(*byte)
                               : weights.use(constant_buffer("values", initial), "initial").text,
                          initial.bytes()));
  }
  lines.add(fmt::format("bytes[{}] = 0;", layout.turn_offset()));
  return lines;
}

Lines run(const Program& program, const StateLayout& layout) {
  const Locator locate(program);
  const auto pointers = [&](const std::vector<Port>& ports, const char* given, const char* copy) {
    std::vector<std::string> list;
    for (size_t i = 0; i < ports.size() - layout.offsets.size(); ++i) {
      const bool is_in_arena = locate(ports[i].place).space == Space::Arena;
      list.push_back(is_in_arena ? "0" : fmt::format("{}[{}]", given, i));
      if (ports[i].row_axis) list.back() = "&context->read_row";
    }
    for (size_t i = 0; i < layout.offsets.size(); ++i)
      list.push_back(
          fmt::format("{} + {}", layout.is_single[i] ? "state" : copy, layout.offsets[i]));
    if (&ports == &program.inputs && !program.sizes.empty()) list.emplace_back("context->sizes");
    return list;
  };
  Lines lines;
  if (!layout.empty()) {
    lines.add("unsigned char *const state = (unsigned char *)context->state;");
    lines.add(fmt::format("const int turn = state[{}];", layout.turn_offset()));
    lines.add(fmt::format("const unsigned char *const now = turn ? state + {} : state;",
                          layout.copy_bytes));
    lines.add(
        fmt::format("unsigned char *const next = turn ? state : state + {};", layout.copy_bytes));
  }
  lines.list("const void *const sources[] = {", pointers(program.inputs, "inputs", "now"), "};");
  lines.list("void *const results[] = {", pointers(program.outputs, "outputs", "next"), "};");
  lines.add("const int status = run_once(context, sources, results);");
  lines.add("(void)inputs;");
  lines.add("(void)outputs;");
  if (!layout.empty())
    lines.add(fmt::format("if (status == 0) state[{}] = !turn;", layout.turn_offset()));
  lines.add("return status;");
  return lines;
}

}  // namespace

Lines define_state(const Program& program, std::string_view name, Weights& weights) {
  const StateLayout layout(program);
  Lines lines;
  if (!layout.empty()) {
    lines.add("");
    lines.add(fmt::format("void {}_init_state(void *state) {{", name));
    lines.indent(initialization(program, layout, weights));
    lines.add("}");
  }
  lines.add("");
  lines.list(fmt::format("int {}_run_with(", name),
             {fmt::format("const {}_context *context", name), "const void *const inputs[]",
              "void *const outputs[]"},
             ") {");
  lines.indent(run(program, layout));
  lines.add("}");
  return lines;
}

}  // namespace plait::codegen::c
