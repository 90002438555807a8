#pragma once

#include <functional>

#include "expr_parser.h"
#include "plait/ir/sizes.h"

namespace plait::text {

/// The sizes that a text has declared, and the lengths that are made of them.
class SizeParser {
 public:
  /// What follows `size`. `source` takes the name of a tensor.
  void declare(Scanner& scanner, const std::function<Tensor()>& source = {}) {
    const std::string label = sizes_.take_new_name(scanner);
    const bool is_renamed = scanner.at("as") && scanner.peek_second().is_name();
    const std::string name = is_renamed && scanner.accept("as") ? scanner.name() : label;
    Var size;
    if (scanner.accept(":")) {
      const int64_t extent = scanner.integer();
      if (extent < 1 || extent >= kUnbounded) fail(ErrorKind::Value, "expected a size's extent");
      size = Var(name, extent, {.usual = extent - 1});
    } else if (source && scanner.accept("=")) {
      const Tensor value = source();
      const Index computed = computed_size(
          name, value, scanner.accept(",") ? std::optional(length(scanner)) : std::nullopt);
      size = computed.has_sizes() ? computed.sizes()[0] : Var(name, 1);
    } else {
      size = given_size(name);
    }
    sizes_.push(label, size);
    declared_.push_back(size);
  }

  Index length(Scanner& scanner) {
    return ExprParser(scanner, sizes_, [&]() -> Tensor { scanner.unexpected("a size"); }).length();
  }

  /// "[n, 3]".
  Dims dims(Scanner& scanner) {
    Dims lengths;
    scanner.list("[", "]", [&] { lengths.push_back(length(scanner)); });
    return lengths;
  }

  /// "float32[n, 3]".
  std::pair<DType, Dims> type(Scanner& scanner) {
    const DType dtype = scanner.dtype();
    Dims lengths = dims(scanner);
    if (lengths.is_fixed()) element_count(lengths.room());
    return {dtype, std::move(lengths)};
  }

  const Scope<Var>& scope() const { return sizes_; }
  const std::vector<Var>& declared() const { return declared_; }

 private:
  Scope<Var> sizes_{"axis"};
  std::vector<Var> declared_;
};

}  // namespace plait::text
