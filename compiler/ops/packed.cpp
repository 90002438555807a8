#include "plait/ops/packed.h"

#include "plait/ops/reduction.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

int64_t fields_in_byte(const Tensor& bytes, int64_t bits) {
  check_same_dtype("unpack_bits", DType::UInt8, bytes->dtype);
  check_least_rank("unpack_bits", "bytes", bytes, 1);
  if (bits != 1 && bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::Value, "unpack_bits: received {} bits, expected 1, 2, 4 or 8", bits);
  return 8 / bits;
}

Expr field_of(const Expr& byte, const Index& position, int64_t bits) {
  if (bits == 8) return byte;
  const Expr shift = cast(DType::UInt8, index_value(position * bits));
  return apply(Op::And, apply(Op::ShiftRight, byte, shift), literal(DType::UInt8, (1 << bits) - 1));
}

/// With the scales and the zero points at their full shape.
BlockWeights checked(const char* op, BlockWeights weights) {
  check_rank(op, "weights", weights.bytes, 3);
  for (Tensor* each : {&weights.scales, &weights.zero_points}) {
    check_same_dtype(op, DType::Float32, (*each)->dtype);
    *each = broadcast_to(*each, entries(weights.bytes->dims, 0, 1));
  }
  return weights;
}

}  // namespace

Tensor unpack_bits(const Tensor& bytes, int64_t bits) {
  const int64_t count = fields_in_byte(bytes, bits);
  Dims shape = bytes->dims;
  shape.back() = shape.back() * count;
  return define({"unpack_bits"}, shape, DType::UInt8, [&](Indices at) {
    const Index position = floor_mod(at.back(), count);
    at.back() = floor_div(at.back(), count);
    return field_of(read(bytes, at), position, bits);
  });
}

Tensor dequantize_blocks(const BlockWeights& weights) {
  const auto [bytes, bits, scales, zero_points] = checked("dequantize_blocks", weights);
  const Tensor fields = cast(unpack_bits(bytes, bits), DType::Float32);
  return reshape((fields - expand_dims(zero_points, {-1})) * expand_dims(scales, {-1}),
                 {fields->dims[0], fields->dims[1] * fields->dims[2]});
}

Tensor matmul_in_blocks(const Tensor& x, const BlockWeights& weights) {
  const char* op = "matmul_in_blocks";
  const BlockWeights whole = checked(op, weights);
  check_least_rank(op, "an input", x, 1);
  check_same_dtype(op, DType::Float32, x->dtype);
  const Dims rows = entries(x->dims, 0, 1);
  const Var block("block", whole.bytes->dims[1]), byte("byte", whole.bytes->dims[2]);
  const Var field("field", fields_in_byte(whole.bytes, whole.bits));

  const Tensor blocks =
      reshape(x, joined(rows, Dims{block.length(), byte.length() * field.length()}));
  const std::vector<int64_t> last{-1};
  const Tensor largest = greatest(abs(blocks), last, true);
  // A block so small that this would overflow counts as zeros.
  const Tensor gain =
      where(greater(largest, 0x1p-120), like(largest, INT8_MAX) / largest, like(largest, 0));

  const Tensor scales = squeeze(divide(largest, INT8_MAX), last);
  // What meets the same field of neighbouring bytes lies side by side, as a dot product needs.
  const Tensor sorted =
      define({op}, joined(rows, Dims{block.length(), field.length(), byte.length()}), DType::Int8,
             [&](const Indices& at) {
               const Indices start = entries(at, 0, 2);
               const Index position = (at.back() * field.extent()) + at.end()[-2];
               const Expr real = read(blocks, joined(start, Indices{position})) *
                                 read(gain, joined(start, Indices{0}));
               return cast(DType::Int8, apply(Op::Round, real));
             });
  const Tensor totals =
      cast(sum(cast(sorted, DType::Int32), std::vector<int64_t>{-2, -1}), DType::Float32);

  return define(
      {"matmul"}, joined(rows, Dims{whole.bytes->dims[0]}), DType::Float32, [&](const Indices& at) {
        const Indices own = joined(entries(at, 0, 1), Indices{block}), theirs{at.back(), block};
        const Expr weight =
            field_of(read(whole.bytes, {at.back(), block, byte}), field, whole.bits);
        const Expr step = read(sorted, joined(own, Indices{field, byte}));
        const Expr products =
            reduce(Op::Add, {field, byte}, cast(DType::Int32, step) * cast(DType::Int32, weight));
        const Expr centred =
            cast(DType::Float32, products) - (read(totals, own) * read(whole.zero_points, theirs));
        return reduce(Op::Add, {block}, centred * (read(scales, own) * read(whole.scales, theirs)));
      });
}

}  // namespace plait::ops
