// Replaces what an accelerator's primitives compute by Externs that call them.
//
//   s[n, o, y, x] = sum(..);  r = max(s + b[o], 0), for a primitive that is channels-last
//   =>  in[n, y, x, c] = input[n, c, y, x];  e = extern(in, packed, b)
//       r[n, o, y, x] = e[n, y, x, o]
//
// The rearranging is left as ordinary views. Placement has a producer write straight into `in`, and
// compose_views folds `r` into its readers.
#include "plait/passes/offload.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/inlining.h"
#include "offload/calls.h"
#include "offload/choose.h"
#include "offload/near_miss.h"
#include "offload/other_forms.h"
#include "offload/run.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/work.h"

namespace plait {
namespace accelerator {
namespace {

class Offloader {
 public:
  Offloader(const Graph& graph, const Accelerator& accelerator, const Evaluator& evaluate,
            const OffloadOptions& options)
      : accelerator_(accelerator),
        evaluate_(evaluate),
        unfolds_(options.unfolds_windows && !has_convolution(accelerator)),
        candidates_(graph, accelerator, evaluate, options.folds_scales) {}

  Offloaded run(const Graph& graph) {
    // Reductions go first, so that an element-wise primitive does not take their epilogues.
    for (const bool reduces : {true, false}) {
      const auto is_of_kind = [&](const Primitive& primitive) {
        return primitive.result().body->has_reduce == reduces;
      };
      if (std::ranges::none_of(accelerator_.primitives, is_of_kind)) continue;
      for (const Tensor& tensor : topological_order(graph)) {
        if (tensor->kind != TensorKind::Compute || tensor->size() == 0 || is_view(tensor) ||
            tensor->body->has_reduce != reduces || candidates_.is_claimed(tensor)) {
          continue;
        }
        if (const std::optional<Choice> choice = choose_form(tensor)) replace(*choice);
      }
    }
    result_.graph = rewrite(graph, [&](const Tensor& current, const Tensor& original) {
      const auto replacement = replacements_.find(original);
      return rebuilt_[original] =
                 replacement == replacements_.end() ? current : rebuild(replacement->second);
    });
    return result_;
  }

  const std::unordered_map<const Kernel*, DeviceLayer>& layers() const { return layers_; }

  // After `run`. See calls_and_meanings.
  std::vector<Output> checks() {
    std::ranges::sort(checks_, {}, &Check::turn);
    std::vector<Output> outputs;
    for (const auto& [turn, name, given, meant] : checks_) {
      const std::string unique = fmt::format("{}:{}", outputs.size() / 2, name);
      outputs.insert(outputs.end(),
                     {{unique, rebuild(given)}, {"meant " + unique, rebuild(meant)}});
    }
    return outputs;
  }

 private:
  struct Check {
    uint64_t turn;
    std::string name;
    Tensor given, meant;
  };

  std::optional<Choice> choose_form(const Tensor& anchor) {
    using Form = std::vector<Candidate>;
    Misses misses(accelerator_.primitives.size());
    const auto choose_among = [&](const Form& form) {
      const auto with_loads = [this](const Expr& value) {
        return buffers_.with_loads(through_results(value));
      };
      return choose(accelerator_, anchor, form, with_loads, misses);
    };
    std::vector<Form> forms{candidates_.starting_at(anchor)};
    if (!anchor->body->has_reduce) {
      // Element-wise work can go in the order that earlier calls left its operands in.
      Form as_stored = forms[0];
      for (Candidate& each : as_stored) each.value = through_results(each.value);
      if (std::optional<Choice> choice = choose_among(as_stored)) return choice;
    }
    if (std::optional<Choice> choice = choose_among(forms[0])) return choice;
    if (near_misses(accelerator_, forms[0].back(), misses).empty()) return std::nullopt;

    // Each is tried on every form so far. Those that leave the CPU the most work come last.
    std::vector<std::function<Form(Form)>> rewrites{
        [&](Form form) { return without_zero_point(std::move(form), evaluate_); },
        with_stored_padding};
    if (unfolds_) rewrites.emplace_back(unfolded);
    rewrites.emplace_back(with_byte_weights);
    for (const auto& rewrite : rewrites) {
      for (size_t i = 0, count = forms.size(); i < count; ++i) {
        Form other = rewrite(forms[i]);
        if (other.empty()) continue;
        if (std::optional<Choice> choice = choose_among(other)) return choice;
        forms.push_back(std::move(other));
      }
    }
    std::ranges::move(near_misses(accelerator_, forms[0].back(), misses),
                      std::back_inserter(result_.near_misses));
    return std::nullopt;
  }

  // An operand that is only another call's result in another order is read from there.
  Expr through_results(const Expr& value) const {
    return rewrite(value, [&](const Expr& node) {
      const auto replacement = replacements_.find(node->tensor);
      if (replacement == replacements_.end()) return node;
      const Tensor& result = replacement->second;
      if (result->kernel) return read(result, node->indices);
      const Expr definition = is_view(result) ? definition_of(read(result, node->indices)) : Expr();
      return definition ? definition : node;
    });
  }

  // The body of the Extern, which fills `result`, and where the problem's point is in that.
  std::pair<Stmt, Index> build_calls(const Choice& choice, Buffer& result, Homes& homes) {
    const Match& match = choice.match;
    const Operand& meaning = match.primitive->result();
    const Tensor& tensor = choice.candidate.chain.back();
    const auto allocate = [&](int64_t size) {
      result = make_buffer(tensor->name, meaning.symbol->dtype, size, Space::Output);
    };
    const Shape extents = extents_of(match.axes);
    const Storage storage{evaluate_,
                          match.is_pipelined || match.tile == extents ? &buffers_ : nullptr,
                          tensor->name + '.'};
    if (match.writes_target && !match.is_pipelined) {
      allocate(tensor->size());
      const Index& target = choice.problem.target;
      return {call_tiles(match, {{result, substitute(target, match.to_axes)}}, storage), target};
    }
    const Shape shape(extents.begin(), extents.begin() + std::ssize(meaning.shape));
    const int64_t unit =
        meaning.memory ? 1 : ceil_div(meaning.alignment, byte_size(meaning.symbol->dtype));
    const int64_t size = element_count(stored_shape(meaning, shape));
    const int64_t pitch = match.outer.empty() ? size : round_up(size, unit);
    allocate(pitch * match.repeats());
    const Index start = flatten(as_indices(match.outer), extents_of(match.outer)) * pitch;
    const Index offset = start + stored_offset(meaning, as_indices(match.axes), shape);
    if (match.is_pipelined) homes = find_homes(match, {result, start}, storage);
    return {match.is_pipelined
                ? call_through_scratchpad(match, homes)
                : call_tiles(match, {.address = {result, offset}, .is_laid_out = true}, storage),
            substitute(offset, pair_up(match.axes, match.from_vars))};
  }

  void replace(const Choice& choice) {
    const auto& [chain, part, value, ops, is_output, addend, stands_for] = choice.candidate;
    const Tensor& last = chain.back();
    Buffer result;
    Homes homes;
    const auto [body, offset] = build_calls(choice, result, homes);
    const Index position = substitute(offset, choice.to_tensor);
    const bool is_in_order =
        result->size == last->size() && position == flatten(as_indices(last->axes), last->shape);
    const bool is_whole = part == last->body && !addend;

    TensorNode node{.kind = TensorKind::Extern,
                    .name = last->name,
                    .dtype = result->dtype,
                    .shape = is_in_order ? last->shape : Shape{result->size}};
    node.tag.op = ops.back();
    node.merged.assign(ops.begin(), ops.end() - 1);
    Kernel kernel{.name = choice.match.primitive->name, .body = body};
    visit_accesses(body, [&](const Address& address, bool) {
      const Buffer& buffer = address.buffer;
      if (buffer == result || buffer->space == Space::Local ||
          std::ranges::count(kernel.parameters, buffer) > 0)
        return;
      kernel.parameters.push_back(buffer);
      node.operands.push_back(buffers_.tensor_in(buffer));
    });
    kernel.parameters.push_back(result);
    node.kernel = std::make_shared<const Kernel>(std::move(kernel));
    const Tensor called = make_tensor(std::move(node));

    const Expr element = read(called, is_in_order ? as_indices(last->axes) : std::vector{position});
    if (choice.match.primitive->has_memory()) layers_[called->kernel.get()] = {choice.match, homes};
    checks_.push_back({chain[0]->id, choice.match.primitive->name + ':' + layer_name(chain),
                       compute(last->name, last->axes, element),
                       compute(last->name, last->axes, stands_for ? stands_for : value)});
    if (!is_whole) {
      replacements_[last] =
          with_body(last, replaced(last->body, part, addend ? element + addend : element));
    } else {
      replacements_[last] =
          is_in_order ? called : compute(last->name, last->axes, element, {"layout"});
    }
    candidates_.claim(chain);
    result_.macs += chain[0]->size() * count_macs(chain[0]->body);
  }

  // A new tensor still reads the old ones. It is only a few deep before those.
  Tensor rebuild(const Tensor& tensor) {
    if (const auto known = rebuilt_.find(tensor); known != rebuilt_.end()) return known->second;
    Tensor result = rewrite_reads(tensor, [&](const Expr& element) {
      return read(rebuild(element->tensor), element->indices);
    });
    if (tensor->is_opaque()) {
      TensorNode node = *tensor;
      for (Tensor& operand : node.operands) operand = rebuild(operand);
      result = make_tensor(std::move(node));
    }
    return rebuilt_[tensor] = result;
  }

  const Accelerator& accelerator_;
  const Evaluator& evaluate_;
  // A device that has convolutions of its own leaves the others to the CPU, which needs no copy.
  bool unfolds_;
  Candidates candidates_;
  GraphBuffers buffers_;
  std::unordered_map<Tensor, Tensor> replacements_, rebuilt_;
  std::unordered_map<const Kernel*, DeviceLayer> layers_;
  std::vector<Check> checks_;
  Offloaded result_;
};

void add_capacities(const Accelerator& accelerator, std::vector<ScratchpadUse>& uses) {
  std::map<std::string, int64_t> capacities;
  for (const Primitive& primitive : accelerator.primitives) {
    for (const Operand& operand : primitive.operands) {
      if (operand.memory) capacities[operand.memory->name] = operand.memory->bytes;
    }
  }
  for (const auto& [memory, bytes] : capacities) uses.push_back({.memory = memory, .bytes = bytes});
}

}  // namespace
}  // namespace accelerator

Offloaded offload(const Graph& graph, const accelerator::Accelerator& accelerator,
                  const Evaluator& evaluate, const OffloadOptions& options) {
  accelerator::Offloader offloader(graph, accelerator, evaluate, options);
  Offloaded result = offloader.run(graph);
  result.graph =
      join_layers(result.graph, offloader.layers(), options.saves_ram, result.scratchpad);
  accelerator::add_capacities(accelerator, result.scratchpad.uses);
  return result;
}

Graph calls_and_meanings(const Graph& graph, const accelerator::Accelerator& accelerator,
                         const Evaluator& evaluate, const OffloadOptions& options) {
  accelerator::Offloader offloader(graph, accelerator, evaluate, options);
  Graph result = offloader.run(graph).graph;
  const std::vector<Output> checks = offloader.checks();
  const auto state = result.outputs.erase(result.outputs.begin(),
                                          result.outputs.end() - std::ssize(graph.initial_state));
  result.outputs.insert(state, checks.begin(), checks.end());
  return result;
}

}  // namespace plait
