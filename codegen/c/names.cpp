#include "names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "text.h"

namespace plait::codegen::c {
namespace {

constexpr size_t kMaxOperatorsInName = 3, kMaxShortName = 12;

// The lower it is, the less an operator says about its kernel.
int weight_of(std::string_view op) {
  static constexpr std::array kViews{
      "broadcast_to", "concatenate", "expand_dims", "flip",  "identity", "output",  "pack",
      "pad",          "reshape",     "scan_result", "slice", "split",    "squeeze", "transpose"};
  static constexpr std::array kConversions{"cast", "clip", "constant", "requantize", "round"};
  static constexpr std::array kArithmetic{"add",      "divide",   "maximum", "minimum",
                                          "multiply", "negative", "relu",    "subtract"};
  if (op.starts_with('#') || std::ranges::count(kViews, op) > 0) return 0;
  if (std::ranges::count(kConversions, op) > 0) return 1;
  return std::ranges::count(kArithmetic, op) > 0 ? 2 : 3;
}

}  // namespace

std::string purpose_of(const Call& call) {
  int most = 0;
  for (const std::string& op : call.ops) most = std::max(most, weight_of(op));
  std::vector<std::string> words;
  for (const std::string& op : call.ops) {
    if (weight_of(op) == most && words.size() < kMaxOperatorsInName) words.push_back(op);
  }
  const std::string purpose = identifier_part(fmt::to_string(fmt::join(words, "_")));
  return purpose.empty() ? "op" : purpose;
}

std::string role_of(const Buffer& constant) {
  const std::string& name = constant->name;
  std::string last = identifier_part(name.substr(name.find_last_of("./") + 1));
  if (last.find("bias") != std::string::npos) return "bias";
  const bool is_word = !last.empty() && last.size() <= kMaxShortName &&
                       last.find_first_of("0123456789") == std::string::npos;
  return is_word && !last.starts_with("weight") && last != "constant" ? last : "weights";
}

std::string role_of(const Buffer& parameter, const Argument& argument, const Program& program) {
  const Buffer& buffer = argument.buffer;
  if (buffer->space == Space::Constant) return role_of(buffer);
  if (buffer->space == Space::Arena && buffer->name == "scratch") return "scratch";
  const auto holds_it = [&](const Port& port) { return port.place.buffer == buffer; };
  if (std::ranges::any_of(std::span(program.inputs).last(program.initial_state.size()), holds_it))
    return "state";
  return parameter->space == Space::Output ? "output" : "input";
}

}  // namespace plait::codegen::c
