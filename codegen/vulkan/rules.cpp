#include "vulkan/rules.h"

#include <algorithm>
#include <numeric>

namespace plait::codegen::tosa {
namespace {

using enum DType;

constexpr int64_t kMostTaps = 8192;  // Also bounds strides and padding.

void check_nan_mode(Operands& in) {
  require_range("nan_mode", in.integer("nan_mode"), kPropagateNan, kIgnoreNan);
}

DType sum_type(DType dtype) { return dtype == Int8 ? Int32 : Float32; }

void check_accumulator(int64_t accumulator, DType dtype) {
  const int64_t expected = dtype == Int8 ? kAccumulateInt32 : kAccumulateFloat32;
  require(accumulator == expected, "received {} for acc_type, expected {} for {}", accumulator,
          expected, name_of(dtype));
}

/// The shape of an image after a window has slid over it. The last position must end at the edge.
Shape slid(Shape image, const Shape& kernel, const Shape& stride, const Shape& dilation,
           const Shape& pad) {
  require_limit("the padding", std::ranges::max(pad), kMostTaps);
  for (size_t d = 0; d < 2; ++d) {
    require_limit("the window's extent", kernel[d] * dilation[d], kMostTaps);
    require_limit("the stride", stride[d], kMostTaps);
    const int64_t padded = image[d + 1] + pad[2 * d] + pad[(2 * d) + 1];
    const int64_t travel = padded - ((kernel[d] - 1) * dilation[d]) - 1;
    require(travel >= 0 && travel % stride[d] == 0,
            "the window travels {} along axis {}, expected a multiple of the stride, {}", travel,
            d + 1, stride[d]);
    image[d + 1] = (travel / stride[d]) + 1;
  }
  return image;
}

template <bool kIsAverage>
Type pool(Operands& in, DType /*declared*/) {
  const Shape kernel = in.list("kernel", 2, 1);
  const Shape stride = in.list("stride", 2, 1);
  const Shape pad = in.list("pad", 4, 0);
  for (size_t side = 0; side < 4; ++side) require_range("pad", pad[side], 0, kernel[side / 2] - 1);
  int64_t accumulator = 0;
  if (kIsAverage) {
    accumulator = in.integer("acc_type");
  } else {
    check_nan_mode(in);
  }
  const Type& x = in.tensor("input", {Int8, Float32}, 4);
  if (kIsAverage) {
    check_accumulator(accumulator, x.dtype);
    in.zero_point("input_zp", x.dtype);
    in.zero_point("output_zp", x.dtype);
  }
  return {x.dtype, slid(x.shape, kernel, stride, {1, 1}, pad)};
}

template <bool kIsDepthwise>
Type conv(Operands& in, DType /*declared*/) {
  const Shape pad = in.list("pad", 4, 0);
  const Shape stride = in.list("stride", 2, 1);
  const Shape dilation = in.list("dilation", 2, 1);
  const int64_t accumulator = in.integer("acc_type");
  in.flag("local_bound");
  const Type& x = in.tensor("input", {Int8, Float32}, 4);
  check_accumulator(accumulator, x.dtype);
  const Shape& w = in.tensor("weight", {x.dtype}, 4).shape;  // HWCM if depthwise, or else OHWI.
  const int64_t biases = in.tensor("bias", {sum_type(x.dtype)}, 1).shape[0];
  in.zero_point("input_zp", x.dtype);
  in.zero_point("weight_zp", x.dtype);

  const int64_t depth = w[kIsDepthwise ? 2 : 3];
  require(depth == x.shape[3], "received weights for {} channels, expected {}", depth, x.shape[3]);
  const Shape kernel = kIsDepthwise ? Shape{w[0], w[1]} : Shape{w[1], w[2]};
  Shape shape = slid(x.shape, kernel, stride, dilation, pad);
  shape[3] = kIsDepthwise ? w[2] * w[3] : w[0];
  require(biases == 1 || biases == shape[3], "received {} biases, expected 1 or {}", biases,
          shape[3]);
  return {sum_type(x.dtype), shape};
}

Type matmul(Operands& in, DType /*declared*/) {
  const Type& a = in.tensor("A", {Int8, Float32}, 3);
  const Type& b = in.tensor("B", {a.dtype}, 3);
  in.zero_point("A_zp", a.dtype);
  in.zero_point("B_zp", a.dtype);
  require(a.shape[0] == b.shape[0] && a.shape[2] == b.shape[1],
          "received {} and {}, expected (N, H, C) and (N, C, W)", to_string(a), to_string(b));
  return {sum_type(a.dtype), {a.shape[0], a.shape[1], b.shape[2]}};
}

Type clamp(Operands& in, DType /*declared*/) {
  const Scalar low = in.scalar("min_val", {Int8, Float32});
  const Scalar high = in.scalar("max_val", {low.dtype()});
  require(low.as_float() <= high.as_float(),
          "received the bounds {} and {}, expected them in order", low.as_float(), high.as_float());
  check_nan_mode(in);
  return in.tensor("input", {low.dtype()});
}

Type float_function(Operands& in, DType /*declared*/) { return in.tensor("input", {Float32}); }

Type table(Operands& in, DType /*declared*/) {
  const Type& x = in.tensor("input1", {Int8});
  const int64_t entries = in.constant("table", Int8).size();
  require(entries == 256, "received a table of {} entries, expected 256", entries);
  return x;
}

Shape broadcast(Shape shape, const Shape& other) {
  const auto fits = [](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; };
  require(std::ranges::equal(shape, other, fits),
          "received the shapes {} and {}, expected equal ranks, and extents that are equal or 1",
          plait::to_string(shape), plait::to_string(other));
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = std::max(shape[d], other[d]);
  return shape;
}

template <DType... kDTypes>
Type binary(Operands& in, DType /*declared*/) {
  const Type& a = in.tensor("input1", {kDTypes...});
  return {a.dtype, broadcast(a.shape, in.tensor("input2", {a.dtype}).shape)};
}

Type extremum(Operands& in, DType declared) {
  check_nan_mode(in);
  return binary<Int32, Float32>(in, declared);
}

Type multiply(Operands& in, DType declared) {
  Type type = binary<Int32, Float32>(in, declared);
  require_range("shift", in.single("shift", Int8).as_int(), 0, type.dtype == Int32 ? 63 : 0);
  return type;
}

Type compare(Operands& in, DType declared) {
  return {Bool, binary<Int32, Float32>(in, declared).shape};
}

Type select(Operands& in, DType /*declared*/) {
  const Shape& condition = in.tensor("input1", {Bool}).shape;
  const Type& a = in.tensor("input2", {Int8, Int32, Float32});
  return {a.dtype, broadcast(broadcast(condition, a.shape), in.tensor("input3", {a.dtype}).shape)};
}

template <bool kIsMax>
Type reduce(Operands& in, DType /*declared*/) {
  const int64_t axis = in.integer("axis");
  if (kIsMax) check_nan_mode(in);
  Type type =
      kIsMax ? in.tensor("input", {Int8, Int32, Float32}) : in.tensor("input", {Int32, Float32});
  require_range("axis", axis, 0, std::ssize(type.shape) - 1);
  type.shape[axis] = 1;
  return type;
}

const Type& moved(Operands& in) { return in.tensor("input1", {Bool, Int8, Int32, Float32}); }

Type concat(Operands& in, DType /*declared*/) {
  const int64_t axis = in.integer("axis");
  Type type = moved(in);
  require_range("axis", axis, 0, std::ssize(type.shape) - 1);
  for (int64_t count = 2; in.are_left(); ++count) {
    require_limit("the number of operands", count, kMostJoined);
    const Shape& shape = in.tensor("input1", {type.dtype}, type.shape.size()).shape;
    Shape expected = type.shape;
    expected[axis] = shape[axis];
    require(shape == expected, "received an operand of shape {}, expected {}",
            plait::to_string(shape), plait::to_string(expected));
    type.shape[axis] += shape[axis];
  }
  return type;
}

Type pad(Operands& in, DType /*declared*/) {
  Type type = moved(in);
  const Shape padding = in.list("padding", 2 * type.shape.size(), 0);
  in.single("pad_const", type.dtype);
  for (size_t side = 0; side < padding.size(); ++side) type.shape[side / 2] += padding[side];
  return type;
}

Type reshape(Operands& in, DType /*declared*/) {
  const Type& x = moved(in);
  const Shape shape = in.list("shape");
  require(std::ranges::min(shape) > 0 && element_count(shape) == element_count(x.shape),
          "received the shape {}, expected one of {} elements", plait::to_string(shape),
          element_count(x.shape));
  return {x.dtype, shape};
}

Type slice(Operands& in, DType /*declared*/) {
  const Type& x = moved(in);
  const Shape start = in.list("start", x.shape.size(), 0);
  const Shape size = in.list("size", x.shape.size(), 1);
  for (size_t d = 0; d < size.size(); ++d) {
    require_range("start + size", start[d] + size[d], 1, x.shape[d]);
  }
  return {x.dtype, size};
}

Type transpose(Operands& in, DType /*declared*/) {
  const Shape order = in.list("perms");
  const Type& x = moved(in);
  Shape shape(x.shape.size());
  std::iota(shape.begin(), shape.end(), 0);
  require(std::ranges::is_permutation(order, shape),
          "received {} for perms, expected each of {} axes once", plait::to_string(order),
          shape.size());
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = x.shape[order[d]];
  return {x.dtype, shape};
}

Type gather(Operands& in, DType /*declared*/) {
  const Type& values = in.tensor("values", {Int8, Int32, Float32}, 3);
  const Shape& indices = in.tensor("indices", {Int32}, 2).shape;
  require(indices[0] == values.shape[0], "received {} rows of indices, expected {}", indices[0],
          values.shape[0]);
  return {values.dtype, {indices[0], indices[1], values.shape[2]}};
}

Type resize(Operands& in, DType /*declared*/) {
  require_range("mode", in.integer("mode"), kNearest, kNearest);
  Type type = in.tensor("input", {Int8, Float32}, 4);
  const Shape scale = in.list("scale", 4, 1);
  const Shape offset = in.list("offset", 2, INT32_MIN);
  const Shape border = in.list("border", 2, INT32_MIN);
  for (size_t d = 0; d < 2; ++d) {
    const int64_t up = scale[2 * d];
    const int64_t down = scale[(2 * d) + 1];
    require_limit("the scale", up / down, 256);
    require_range("scale's numerator", up, 1, 2048);
    require_range("scale's denominator", down, 1, (16 * up) - 1);
    require_range("offset", offset[d], -up, (16 * up) - 1);
    require_range("border", border[d], -16 * up, up - 1);
    int64_t& extent = type.shape[d + 1];
    const int64_t travel = ((extent - 1) * up) - offset[d] + border[d];
    require(travel % down == 0, "received samples that span {}, expected a multiple of {}", travel,
            down);
    require_limit("the image's extent", std::max(extent, (travel / down) + 1), 16383);
    extent = (travel / down) + 1;
  }
  return type;
}

Type rescale(Operands& in, DType declared) {
  require(in.flag("scale32"), "received 16-bit multipliers, expected 32");
  require_range("rounding_mode", in.integer("rounding_mode"), kSingleRound, kDoubleRound);
  const bool is_per_channel = in.flag("per_channel");
  const bool from_unsigned = in.flag("input_unsigned");
  const bool to_unsigned = in.flag("output_unsigned");
  const Type& x = in.tensor("input", {Int8, Int32});
  require(declared == Int8 || declared == Int32, "received a result of {}, expected int8 or int32",
          name_of(declared));
  require(!(from_unsigned && to_unsigned), "received two unsigned sides, expected at most one");
  require(!(from_unsigned || to_unsigned) || (x.dtype == Int8 && declared == Int8),
          "received int32 with an unsigned side, expected int8");

  const Array& multipliers = in.constant("multiplier", Int32);
  const Array& shifts = in.constant("shift", Int8);
  const int64_t count = is_per_channel ? x.shape.back() : 1;
  require(multipliers.size() == count && shifts.size() == count,
          "received {} multipliers and {} shifts, expected {}", multipliers.size(), shifts.size(),
          count);
  for (int64_t i = 0; i < count; ++i) {
    require_range("multiplier", multipliers.get(i).as_int(), 0, INT32_MAX);
    require_limit("a scale's exponent", 31 - shifts.get(i).as_int(), 29);
    require_range("shift", shifts.get(i).as_int(), 2, 62);
  }
  in.zero_point("input_zp", x.dtype);
  in.zero_point("output_zp", declared);
  return {declared, x.shape};
}

}  // namespace

Rule rule_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::AvgPool2d: return {"AVG_POOL2D", pool<true>};
    case Opcode::Conv2d: return {"CONV2D", conv<false>};
    case Opcode::DepthwiseConv2d: return {"DEPTHWISE_CONV2D", conv<true>};
    case Opcode::MatMul: return {"MATMUL", matmul};
    case Opcode::MaxPool2d: return {"MAX_POOL2D", pool<false>};
    case Opcode::Clamp: return {"CLAMP", clamp};
    case Opcode::Sigmoid: return {"SIGMOID", float_function};
    case Opcode::Tanh: return {"TANH", float_function};
    case Opcode::Add: return {"ADD", binary<Int32, Float32>};
    case Opcode::IntDiv: return {"INTDIV", binary<Int32>};
    case Opcode::Maximum: return {"MAXIMUM", extremum};
    case Opcode::Minimum: return {"MINIMUM", extremum};
    case Opcode::Mul: return {"MUL", multiply};
    case Opcode::Sub: return {"SUB", binary<Int32, Float32>};
    case Opcode::Table: return {"TABLE", table};
    case Opcode::Exp: return {"EXP", float_function};
    case Opcode::Reciprocal: return {"RECIPROCAL", float_function};
    case Opcode::Select: return {"SELECT", select};
    case Opcode::GreaterEqual: return {"GREATER_EQUAL", compare};
    case Opcode::ReduceMax: return {"REDUCE_MAX", reduce<true>};
    case Opcode::ReduceSum: return {"REDUCE_SUM", reduce<false>};
    case Opcode::Concat: return {"CONCAT", concat};
    case Opcode::Pad: return {"PAD", pad};
    case Opcode::Reshape: return {"RESHAPE", reshape};
    case Opcode::Slice: return {"SLICE", slice};
    case Opcode::Transpose: return {"TRANSPOSE", transpose};
    case Opcode::Gather: return {"GATHER", gather};
    case Opcode::Resize: return {"RESIZE", resize};
    case Opcode::Rescale: return {"RESCALE", rescale};
  }
  throw Violation{fmt::format("received the unknown opcode {}", static_cast<uint32_t>(opcode))};
}

}  // namespace plait::codegen::tosa
