// Any text is refused with an Error, or is IR that can be verified and survives being printed.
// Whatever escapes from here is a finding.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "plait/ir/error.h"
#include "plait/ir/stored_text.h"
#include "plait/ir/text.h"
#include "plait/ir/verify.h"

namespace plait {
namespace {

template <class Ir, class Text>
std::optional<Ir> parse_or_refuse(Ir (*parse)(Text), std::type_identity_t<Text> text) {
  try {
    return parse(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// A bad graph is the user's mistake, but only passes make kernels and programs.
template <class Ir>
bool verifies(const Ir& ir) {
  try {
    verify(ir);
    return true;
  } catch (const InternalError&) {
    if (std::is_same_v<Ir, Graph>) throw;
    return false;
  } catch (const Error&) {
    return false;
  }
}

void require_same(const std::string& printed, const std::string& again) {
  if (again != printed) throw std::logic_error(printed + "\ncame back as\n" + again);
}

template <class Ir>
void check(Ir (*parse)(std::string_view), std::string_view text) {
  const std::optional<Ir> ir = parse_or_refuse(parse, text);
  if (!ir) return;
  const std::string printed = to_string(*ir);
  if (verifies(*ir)) require_same(printed, to_string(parse(printed)));
}

/// What `stored N` stands for: N bytes, which are valid in every dtype.
std::vector<Array> stored_arrays() {
  std::vector<Array> arrays;
  for (int64_t bytes = 0; bytes <= 16; ++bytes) {
    arrays.push_back(Array::allocate(DType::UInt8, {bytes}));
    std::fill_n(arrays.back().data.get(), bytes, std::byte{1});
  }
  return arrays;
}

template <class Ir>
void check_stored(Ir (*restore)(const StoredText&), std::string_view text) {
  static const std::vector<Array> arrays = stored_arrays();
  const std::optional<Ir> ir = parse_or_refuse(restore, {std::string(text), arrays});
  if (!ir) return;
  const StoredText stored = store_text(*ir);
  if (verifies(*ir)) require_same(stored.text, store_text(restore(stored)).text);
}

}  // namespace
}  // namespace plait

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  plait::check(plait::parse_graph, text);
  plait::check(plait::parse_kernel, text);
  plait::check(plait::parse_program, text);
  plait::check_stored(plait::restore_graph, text);
  plait::check_stored(plait::restore_program, text);
  return 0;
}
