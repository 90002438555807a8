// Any text is refused with an Error, or is IR that can be verified and survives being printed.
// Whatever escapes from here is a finding.
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "plait/ir/error.h"
#include "plait/ir/text.h"
#include "plait/ir/verify.h"

namespace plait {
namespace {

template <class Ir>
std::optional<Ir> parse_or_refuse(Ir (*parse)(std::string_view), std::string_view text) {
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

template <class Ir>
void check(Ir (*parse)(std::string_view), std::string_view text) {
  const std::optional<Ir> ir = parse_or_refuse(parse, text);
  if (!ir) return;
  const std::string printed = to_string(*ir);
  if (!verifies(*ir)) return;
  const std::string again = to_string(parse(printed));
  if (again != printed) throw std::logic_error(printed + "\ncame back as\n" + again);
}

}  // namespace
}  // namespace plait

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  plait::check(plait::parse_graph, text);
  plait::check(plait::parse_kernel, text);
  plait::check(plait::parse_program, text);
  return 0;
}
