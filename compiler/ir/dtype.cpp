#include "plait/ir/dtype.h"

#include <array>

#include "plait/ir/error.h"

namespace plait {
namespace {

struct Description {
  std::string_view name;
  int bytes;
};

// In the order of DType.
constexpr std::array<Description, 13> kTypes{{{"bool", 1},
                                              {"int8", 1},
                                              {"int16", 2},
                                              {"int32", 4},
                                              {"int64", 8},
                                              {"uint8", 1},
                                              {"uint16", 2},
                                              {"uint32", 4},
                                              {"uint64", 8},
                                              {"float16", 2},
                                              {"bfloat16", 2},
                                              {"float32", 4},
                                              {"float64", 8}}};

}  // namespace

int byte_size(DType type) { return kTypes[static_cast<size_t>(type)].bytes; }

std::string_view name_of(DType type) { return kTypes[static_cast<size_t>(type)].name; }

DType parse_dtype(std::string_view name) {
  std::string known;
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
    known += fmt::format("{}{}", i == 0 ? "" : ", ", kTypes[i].name);
  }
  fail(ErrorKind::Type, "received the type '{}', expected one of {}", name, known);
}

}  // namespace plait
