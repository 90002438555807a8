#include <algorithm>

#include "expr_parser.h"
#include "parse_kernel.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/stored_text.h"
#include "plait/ir/text.h"
#include "size_parser.h"

namespace plait {
namespace text {
namespace {

constexpr int kMaxScanNesting = 64;

class GraphParser {
 public:
  explicit GraphParser(Scanner& scanner, int depth = 0, SizeParser sizes = {})
      : scanner_(scanner), depth_(depth), sizes_(std::move(sizes)) {}

  Graph graph() {
    Graph graph;
    while (!scanner_.at_end() && !scanner_.at("}")) {
      if (accept_keyword("output")) {
        const bool is_renamed = scanner_.peek_second().text == "=";
        const std::string name = is_renamed ? scanner_.name() : read_name(scanner_.peek().text);
        if (is_renamed) scanner_.take();
        graph.outputs.push_back({name, tensors_.take(scanner_)});
      } else if (accept_keyword("size")) {
        sizes_.declare(scanner_, [this] { return tensors_.take(scanner_); });
      } else if (accept_keyword("state")) {
        graph.initial_state.push_back(scanner_.typed_values());
      } else if (const Tensor tensor = definition(); tensor->kind == TensorKind::Input) {
        graph.inputs.push_back(tensor);
      }
    }
    return graph;
  }

 private:
  // Tensors are often named "input" or "output", so those are keywords only before a name.
  bool accept_keyword(std::string_view keyword) {
    return scanner_.at(keyword) && scanner_.peek_second().is_name() && scanner_.accept(keyword);
  }

  Tensor definition() {
    const Token start = scanner_.peek();
    TensorNode node{.kind = TensorKind::Compute};
    if (accept_keyword("input")) {
      node.kind = TensorKind::Input;
    } else if (accept_keyword("constant")) {
      node.kind = TensorKind::Constant;
    } else if (accept_keyword("extern")) {
      node.kind = TensorKind::Extern;
    } else if (accept_keyword("scan")) {
      node.kind = TensorKind::Scan;
    }
    const std::string label = tensors_.take_new_name(scanner_);
    node.name = label;
    if (node.kind == TensorKind::Compute) {
      formula(node);
    } else {
      declaration(node);
    }
    tag(node);
    if (scanner_.accept("?")) node.requirements = sizes_.dims(scanner_);
    if (accept_keyword("as")) node.name = scanner_.name();
    node.quantization = scanner_.accept_quantization();
    scanner_.blame(start);
    Tensor tensor = make_tensor(std::move(node));
    tensors_.push(label, tensor);
    return tensor;
  }

  void declaration(TensorNode& node) {
    scanner_.expect(":");
    std::tie(node.dtype, node.dims) = sizes_.type(scanner_);
    node.shape = node.dims.room();
    if (!node.dims.is_fixed() && node.kind != TensorKind::Input && node.kind != TensorKind::Scan)
      fail(ErrorKind::Value, "expected a fixed shape");
    if (node.kind == TensorKind::Input) return;
    scanner_.expect("=");
    if (node.kind == TensorKind::Constant) {
      node.data = scanner_.values(node.dtype, node.shape);
      return;
    }
    if (node.kind == TensorKind::Scan) {
      node.recurrence = std::make_shared<const Recurrence>(recurrence(node.operands));
      return;
    }
    scanner_.list("(", ")", [&] { node.operands.push_back(tensors_.take(scanner_)); });
    node.kernel = std::make_shared<const Kernel>(take_kernel(scanner_));
  }

  Recurrence recurrence(std::vector<Tensor>& operands) {
    const Nesting nesting(depth_, kMaxScanNesting);
    Recurrence loop{.steps = sizes_.length(scanner_)};
    loop.is_conditional = scanner_.accept("conditional");
    scanner_.expect("steps");
    scanner_.list("(", ")", [&] {
      const auto* role = std::ranges::find(kRoleNames, scanner_.peek().text);
      if (role == kRoleNames.end()) scanner_.unexpected("carried, stacked, sliced or whole");
      scanner_.take();
      loop.roles.push_back(static_cast<Role>(role - kRoleNames.begin()));
      operands.push_back(tensors_.take(scanner_));
    });
    scanner_.expect("{");
    loop.step = GraphParser(scanner_, depth_, sizes_).graph();
    scanner_.expect("}");
    return loop;
  }

  void formula(TensorNode& node) {
    Scope<Var> variables = sizes_.scope();
    ExprParser parser(scanner_, variables, [this] { return tensors_.take(scanner_); });
    const auto axis = [&] { parser.declare_axis(node.axes); };
    if (scanner_.accept("=")) {
      node.kind = TensorKind::Update;
      node.base = tensors_.take(scanner_);
      scanner_.expect("with");
      scanner_.list("(", ")", axis);
      node.destination = parser.subscripts();
      node.combine = accept_reducer(scanner_);
    } else {
      scanner_.list("[", "]", axis);
    }
    scanner_.expect("=");
    node.body = parser.expression();
  }

  void tag(TensorNode& node) {
    node.tag.op = kImpliedTags.at(static_cast<size_t>(node.kind));
    if (!scanner_.accept("@")) return;
    node.tag.op = scanner_.name();
    if (scanner_.at("(")) {
      scanner_.list("(", ")", [&] {
        const auto [entry, is_new] = node.tag.attributes.try_emplace(scanner_.name());
        if (!is_new)
          fail(ErrorKind::Value, "the attribute {} is defined twice", spell_name(entry->first));
        std::vector<int64_t>& values = entry->second;
        scanner_.expect(":");
        scanner_.list("[", "]", [&] { values.push_back(scanner_.integer()); });
      });
    }
    while (scanner_.accept("+")) node.merged.push_back(scanner_.name());
  }

  Scanner& scanner_;
  int depth_;
  SizeParser sizes_;
  Scope<Tensor> tensors_{"tensor"};
};

}  // namespace
}  // namespace text

Graph parse_graph(std::string_view text) {
  text::Scanner scanner(text);
  return scanner.run([&] { return text::GraphParser(scanner).graph(); });
}

Graph restore_graph(const StoredText& stored) {
  text::Scanner scanner(stored.text, stored.arrays);
  return scanner.run([&] { return text::GraphParser(scanner).graph(); });
}

}  // namespace plait
