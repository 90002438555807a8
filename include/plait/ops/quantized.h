// TFLite's quantized operators, equal to its reference kernels bit for bit, as expressions:
//
//   sums[i, o] = reduce(Add, k, (int32(x[i, k]) - 3) * int32(w[o, k]))
//   y[i, o]    = int8(min(max(rescale(sums[i, o] + bias[o]), -128), 127))
//
// TFLite derives some multipliers from the scales in float and others in double, so the caller
// supplies them as real numbers. Images are NHWC.
#pragma once

#include <vector>

#include "plait/ops/nn.h"
#include "plait/ops/resize.h"

namespace plait::ops::quantized {

/// An int8, uint8 or int16 tensor, and the value that stands for zero.
struct Operand {
  Tensor values;
  int32_t zero_point = 0;
};

/// How a result is stored. It is clamped to `range`, which includes any activation.
struct Result {
  DType dtype = DType::Int8;
  int32_t zero_point = 0;
  Interval range{-128, 127};
};

/// The constants of a layer. A channel that gives one value for every input loses its weights.
/// An int64 bias selects the rounding of int64 sums: see `requantize`.
struct Filters {
  Array weights;                    // int8 or int16, with a zero point of 0.
  Array bias;                       // int32 or int64, one for each output channel.
  std::vector<double> multipliers;  // One, or one for each output channel.
};

/// The weights are OHWI. With fewer input channels than `x` has, they are in groups.
Tensor conv(const Operand& x, const Filters& filters, const std::vector<Slide>& slides,
            const Result& result);
/// The weights are 1HWO, where O is a multiple of the channels of `x`.
Tensor depthwise_conv(const Operand& x, const Filters& filters, const std::vector<Slide>& slides,
                      const Result& result);
/// `x` is a matrix, and the weights are OI.
Tensor fully_connected(const Operand& x, const Filters& filters, const Result& result);

Tensor avg_pool(const Tensor& x, const Shape& kernel, const std::vector<Slide>& slides,
                const Result& result);
Tensor mean(const Operand& x, const Axes& axes, bool keepdims, double multiplier,
            const Result& result);

/// Bilinear, with `AlignCorners`, `HalfPixel` or `Asymmetric` coordinates. The scale stays.
Tensor resize(const Tensor& x, int64_t rows, int64_t columns, Coordinates coordinates);

/// The operands of a sum of bytes gain this many fractional bits before their multipliers apply.
inline constexpr int kSumFractionBits = 20;
struct SumMultipliers {
  double left, right, result;
  int fraction_bits = kSumFractionBits;
};
Tensor add(const Operand& left, const Operand& right, const SumMultipliers& multipliers,
           const Result& result);
Tensor subtract(const Operand& left, const Operand& right, const SumMultipliers& multipliers,
                const Result& result);
Tensor multiply(const Operand& left, const Operand& right, double multiplier, const Result& result);
/// Of bytes. A divisor of zero gives an end of the result's range, unless the dividend is zero too.
Tensor divide(const Operand& left, const Operand& right, double multiplier, const Result& result);
/// Of bytes. What is not positive gives the greatest result.
Tensor rsqrt(const Operand& x, double multiplier, const Result& result);
/// `x` and the result may also be int32. `x` may be int64, which is rounded once, after a product
/// with 15 bits of the multiplier.
Tensor requantize(const Operand& x, double multiplier, const Result& result);

/// These count in 256ths from the least value of the operand's type. `scale` is the operand's.
/// With `gives_int16`, a softmax counts in 65536ths from the least of that type instead.
Tensor softmax(const Tensor& x, double scale, bool gives_int16);
Tensor logistic(const Operand& x, double scale);
/// This counts in 128ths from the middle of the type.
Tensor tanh(const Operand& x, double scale);

/// These take int16 and count in 32768ths. The argument is `x * multiplier / 2^shift / 12288`.
Tensor logistic16(const Tensor& x, int32_t multiplier, int shift);
Tensor tanh16(const Tensor& x, int32_t multiplier, int shift);

/// Any function of `x`, from its `results` in order from the least value of the type. For bytes
/// there are 256. For int16 there are 513, at every 128th value, and straight lines between them.
Tensor tabulated(const std::string& op, const Tensor& x, const Array& results);

}  // namespace plait::ops::quantized
