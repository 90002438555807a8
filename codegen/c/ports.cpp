#include "ports.h"

#include <fmt/format.h>

#include <algorithm>

namespace plait::codegen::c {

void describe_port(const Port& port, const std::string& prefix, Lines& lines) {
  lines.add("");
  lines.comment(fmt::format("\"{}\": {} {}", escaped(port.name), name_of(port.dtype),
                            escaped(to_string(port.dims()))));
  lines.add(fmt::format("#define {}_BYTES {}", prefix, port.bytes()));
  lines.add(fmt::format("#define {}_ALIGN {}", prefix,
                        std::max<int64_t>(byte_size(port.dtype), port.alignment)));
  lines.add(fmt::format("#define {}_TYPE {}", prefix, type_name(port.dtype)));
  lines.add(fmt::format("#define {}_RANK {}", prefix, port.shape.size()));
  // C99 has no empty initializer.
  Shape extents;
  for (const Index& length : port.dims()) extents.push_back(length.range().max);
  if (extents.empty()) extents = {1};
  lines.add(fmt::format("#define {}_SHAPE {{{}}}", prefix, fmt::join(extents, ", ")));
  if (!port.quantization) return;
  const Scalar scale = Scalar::from_float(DType::Float32, port.quantization->scale);
  lines.comment("An element q stands for SCALE * (q - ZERO_POINT).");
  lines.add(fmt::format("#define {}_SCALE {}", prefix, literal_of(scale).text));
  lines.add(fmt::format("#define {}_ZERO_POINT {}", prefix,
                        integer_literal(port.quantization->zero_point).at(Precedence::Primary)));
}

void describe_weights(const WeightsFile& weights, const std::string& prefix, Lines& lines) {
  lines.add("");
  lines.comment("Of the weights file.");
  lines.add(fmt::format("#define {}_WEIGHTS_BYTES {}", prefix, weights.bytes()));
  lines.add(fmt::format("#define {}_WEIGHTS_FINGERPRINT UINT64_C({:#018x})", prefix,
                        weights.fingerprint()));
  lines.add(
      fmt::format("#define {}_WEIGHTS_CHECKSUM UINT64_C({:#018x})", prefix, weights.checksum()));
}

}  // namespace plait::codegen::c
