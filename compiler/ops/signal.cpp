#include "plait/ops/signal.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "plait/ops/nn.h"
#include "support.h"

namespace plait::ops {
namespace {

/// A longer transform is split, if its length has factors.
constexpr int64_t kDirectLength = 256;
constexpr int64_t kMaxTable = int64_t{1} << 24;

double real(int64_t value) { return static_cast<double>(value); }

void check_table(const char* op, int64_t rows, int64_t columns) {
  if (real(rows) * real(columns) <= kMaxTable) return;
  fail(ErrorKind::Unsupported, "{}: it needs a table of {} by {}, expected at most {} entries", op,
       rows, columns, kMaxTable);
}

void check_signal(const char* op, const Tensor& x, int64_t least_parts, int64_t most_parts) {
  check_domain(op, x->dtype, Domain::Floats);
  check_least_rank(op, "a signal", x, 2);
  if (fixed_shape(x).back() >= least_parts && fixed_shape(x).back() <= most_parts) return;
  fail(ErrorKind::Value, "{}: received a signal of shape {}, expected it to end in {}{}", op,
       to_string(fixed_shape(x)), least_parts, most_parts > least_parts ? " or 2" : "");
}

/// Turns of a circle that is cut into `length` steps, which count backwards unless `is_inverse`.
struct Circle {
  /// At [j, :, k, :], the matrix that turns a row vector by j * k steps.
  Tensor turns(const char* name, DType dtype, int64_t rows, int64_t parts, int64_t columns) const {
    check_table("dft", rows, columns);
    return table(name, dtype, {rows, parts, columns, 2}, [&](int64_t entry) {
      const int64_t to = entry % 2, k = entry / 2 % columns, line = entry / 2 / columns;
      const int64_t from = line % parts, steps = line / parts * k % length;
      const double angle = real(steps) * ((is_inverse ? 2 : -2) * std::numbers::pi / real(length));
      const double value = from == to ? std::cos(angle) : std::sin(angle) * real(to - from);
      return 4 * steps % length == 0 ? std::round(value) : value;
    });
  }

  /// The first `bins` of the transform along axis -2, which is cut or padded to the length.
  Tensor transform(const Tensor& signal, int64_t bins) const {
    check_table("dft", length, 1);
    const Tensor x = slice_along(signal, -2, Slice{.stop = length});
    const Shape batch = entries(fixed_shape(x), 0, 2);
    const int64_t given = fixed_shape(x)[batch.size()], parts = fixed_shape(x).back();
    auto rows = static_cast<int64_t>(std::sqrt(real(length)));
    while (length % rows != 0) --rows;
    if (length <= kDirectLength || rows == 1) {
      const Tensor matrix =
          reshape(turns("dft.matrix", x->dtype, given, parts, bins), {given * parts, bins * 2});
      return reshape(matmul(reshape(x, joined(batch, Shape{given * parts})), matrix),
                     joined(batch, Shape{bins, 2}));
    }

    // Cooley and Tukey: transform the columns of the signal as a matrix, turn, and then the rows.
    const int64_t columns = length / rows, count = element_count(batch);
    const Tensor padded =
        pad(reshape(x, {count, given, parts}), {{}, {0, length - given}, {}}, like(x, 0));
    const Tensor grid = reshape(padded, {count, rows, columns, parts});
    const Tensor inner = Circle{rows, is_inverse}.transform(swap_axes(grid, 1, 2), rows);
    const Tensor matrices = turns("dft.turns", x->dtype, columns, 2, rows);
    const auto term = [&](int64_t part) {
      return slice_along(inner, -1, Slice{part, part + 1}) * slice_along(matrices, 1, part);
    };
    const Tensor outer = Circle{columns, is_inverse}.transform(swap_axes(term(0) + term(1), 1, 2),
                                                               ceil_div(bins, rows));
    const Tensor spectrum =
        reshape(swap_axes(outer, 1, 2), joined(batch, Shape{fixed_shape(outer)[2] * rows, 2}));
    return slice_along(spectrum, -2, Slice{.stop = bins});
  }

  int64_t length;
  bool is_inverse;
};

/// A bin also stands for its mirror image, unless it is its own.
Tensor with_mirror_images(const Tensor& spectrum, int64_t length) {
  const Tensor half = slice_along(spectrum, -2, Slice{.stop = (length / 2) + 1});
  return half * table("dft.copies", half->dtype, {fixed_shape(half)[rank_of(half) - 2], 1},
                      [&](int64_t bin) { return 2 * bin % length == 0 ? 1 : 2; });
}

}  // namespace

Tensor dft(const Tensor& x, int64_t axis, int64_t length, const FourierOptions& options) {
  const auto [is_inverse, is_one_sided] = options;
  check_signal("dft", x, is_one_sided && is_inverse ? 2 : 1, is_one_sided && !is_inverse ? 1 : 2);
  check_at_least("dft", "a length of", length, 1);
  check_table("dft", length, 1);
  if (normalize_axis("dft", axis, rank_of(x)) + 1 == rank_of(x)) {
    fail(ErrorKind::Value, "dft: received axis {}, expected one before the last", axis);
  }
  const Circle circle{length, is_inverse};
  Tensor y = swap_axes(widen(x), axis, -2);
  if (!is_inverse) {
    y = circle.transform(y, is_one_sided ? (length / 2) + 1 : length);
  } else if (!is_one_sided) {
    y = divide(circle.transform(y, length), length);
  } else {
    y = circle.transform(with_mirror_images(y, length), length);
    y = divide(slice_along(y, -1, Slice{.stop = 1}), length);
  }
  return as_type(swap_axes(y, axis, -2), x->dtype);
}

Tensor stft(const Tensor& x, int64_t step, int64_t length, const Tensor& window,
            bool is_one_sided) {
  check_rank("stft", "a signal", x, 3);
  check_signal("stft", x, 1, 2);
  check_at_least("stft", "a step of", step, 1);
  check_at_least("stft", "a length of", length, 1);
  if (length > fixed_shape(x)[1]) {
    fail(ErrorKind::Value, "stft: received frames of length {}, expected at most {}", length,
         fixed_shape(x)[1]);
  }
  const Shape shape{fixed_shape(x)[0], ((fixed_shape(x)[1] - length) / step) + 1, length,
                    fixed_shape(x)[2]};
  Tensor frames = view({"stft.frames"}, widen(x), shape, [&](const Indices& at) {
    return Indices{at[0], (at[1] * step) + at[2], at[3]};
  });
  if (window) {
    check_has_shape("stft", "a window", window, {length});
    frames = frames * expand_dims(widen(window), {1});
  }
  return as_type(Circle{length, false}.transform(frames, is_one_sided ? (length / 2) + 1 : length),
                 x->dtype);
}

Tensor mel_weights(int64_t bands, int64_t length, int64_t sample_rate, double low_hertz,
                   double high_hertz, DType dtype) {
  const char* op = "mel_weights";
  for (const int64_t count : {bands, length, sample_rate})
    check_at_least(op, "a count of", count, 1);
  const int64_t bins = (length / 2) + 1;
  check_table(op, bins, bands);
  const auto bin_of = [&](double hertz) { return (real(length) + 1) * hertz / real(sample_rate); };
  for (const double hertz : {low_hertz, high_hertz}) {
    if (bin_of(hertz) >= 0 && bin_of(hertz) < real(bins)) continue;
    fail(ErrorKind::Value, "{}: received an edge at {} Hz, expected one in the spectrum", op,
         hertz);
  }
  // As ONNX's reference and ONNX Runtime have it, the last band ends a step short.
  const double first = std::log1p(low_hertz / 700);
  const double step = (std::log1p(high_hertz / 700) - first) / real(bands + 2);
  const auto edge = [&](int64_t i) {
    return std::floor(bin_of(700 * std::expm1((real(i) * step) + first)));
  };
  return table(op, dtype, {bins, bands}, [&](int64_t entry) {
    const int64_t band = entry % bands;
    const double at = real(entry / bands), centre = edge(band + 1);
    if (at == centre) return 1.0;
    const double foot = edge(at < centre ? band : band + 2), side = at < centre ? 1 : -1;
    return std::max(side * (at - foot) / std::max(side * (centre - foot), 1.0), 0.0);
  });
}

}  // namespace plait::ops
