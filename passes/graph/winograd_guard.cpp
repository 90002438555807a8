// With each channel weighted, the rounding errors of a tile are about 5e-7 of its Euclidean norm.
// The guard asks that the magnitudes in each window add up to at least that norm, so the rule has a
// margin of 200 for weights that happen to be small. To pass, a window needs four terms or more,
// and those are all that small about once in 1e8 results. In trained ResNets on photographs, a
// window has 1.3 to 15 times the norm.
#include "graph/winograd_guard.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <tuple>

#include "analysis/access.h"
#include "graph/filters.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

constexpr size_t kTaps = 9;
// A weight is slight below this share of what is typical for its filter and channel. In trained
// layers 2% are, and up to a quarter of a filter that has died.
constexpr double kSlight = 1.0 / 64;
constexpr double kMaxSlightInLayer = 1.0 / 16;
constexpr double kMaxSlightInFilter = 1.0 / 3;
// The filter that uses a channel least may weight it by this share before the channel counts less.
constexpr double kLeastUse = 1.0 / 16;
// Squares cover half of float32's exponents. A tile beyond 1e13 overflows them, which keeps it from
// overflowing the transforms, and one below 1e-13 is outweighed by the floor, so that underflow
// cannot hide it. Both are computed directly.
constexpr double kLift = 0x1p20;
constexpr double kFloor = 0x1p-23;
constexpr double kLeastWeight = 0x1p-40;
constexpr double kLargestFilter = 0x1p50;

double root_mean_square(const std::vector<double>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

// Whether one filter's taps for a channel were set by hand, or pruned: they are small whole
// numbers, or some are next to nothing. A window could then meet only those, or be owed an exact
// result.
bool looks_designed(std::span<const double> taps) {
  constexpr int kFewBits = 4;
  // The product of the three least taps, each over the largest. Learned ones have 1e-3 or so.
  constexpr double kHollow = 0x1p-32;
  std::array<double, 3> least{HUGE_VAL, HUGE_VAL, HUGE_VAL};
  double largest = 0;
  for (const double tap : taps) {
    double size = std::abs(tap);
    largest = std::max(largest, size);
    for (double& kept : least)
      std::tie(kept, size) = std::pair(std::min(kept, size), std::max(kept, size));
  }
  return least[0] * least[1] * least[2] <= kHollow * largest * largest * largest ||
         is_whole(taps, kFewBits);
}

// Each filter is measured against its own size, since its scale changes nothing.
struct Survey {
  std::vector<double> sizes;    // Of each filter.
  std::vector<double> typical;  // For each channel.
  std::vector<double> least;
};

std::optional<Survey> survey(Filters& filters, size_t channels) {
  Survey found{{}, std::vector(channels, 0.0), std::vector(channels, HUGE_VAL)};
  bool has_positive = false;
  bool has_negative = false;
  for (size_t k = 0; k < filters.size(); ++k) {
    const std::vector<double>& filter = filters.values(k);
    const double size = found.sizes.emplace_back(root_mean_square(filter));
    if (std::isnan(size) || size > kLargestFilter || is_whole(filter)) return std::nullopt;
    has_positive = has_positive || std::ranges::max(filter) > 0;
    has_negative = has_negative || std::ranges::min(filter) < 0;
    // A filter of zeros gives zeros, exactly.
    for (size_t c = 0; size > 0 && c < channels; ++c) {
      double total = 0;
      double squares = 0;
      const std::span<const double> taps = std::span(filter).subspan(c * kTaps, kTaps);
      for (const double weight : taps) {
        total += std::abs(weight);
        squares += weight * weight;
      }
      found.typical[c] += squares / (size * size);
      found.least[c] = looks_designed(taps) ? 0 : std::min(found.least[c], total / (size * kTaps));
    }
  }
  const auto live = filters.size() - std::ranges::count(found.sizes, 0.0);
  if (!has_positive || !has_negative) return std::nullopt;
  for (double& value : found.typical) value = std::sqrt(value / static_cast<double>(live * kTaps));
  return found;
}

// Whether a window could meet only slight weights, among the channels that count for it.
bool is_sparse(Filters& filters, const Survey& found, const std::vector<double>& counted) {
  const double all = std::reduce(counted.begin(), counted.end());
  double in_layer = 0;
  for (size_t k = 0; k < filters.size(); ++k) {
    const std::vector<double>& filter = filters.values(k);
    std::array<double, kTaps> slight{};
    for (size_t c = 0; c < counted.size(); ++c) {
      const double bound = kSlight * found.sizes[k] * found.typical[c];
      for (size_t tap = 0; tap < kTaps; ++tap)
        slight[tap] += std::abs(filter[(c * kTaps) + tap]) < bound ? counted[c] : 0;
    }
    if (std::ranges::max(slight) > 2 * kMaxSlightInFilter * all) return true;
    const double share = std::reduce(slight.begin(), slight.end()) / (all * kTaps);
    if (share > kMaxSlightInFilter) return true;
    in_layer += share / static_cast<double>(filters.size());
  }
  return in_layer > kMaxSlightInLayer;
}

Tensor lifted(const std::vector<double>& weights, double least) {
  const Array array = Array::allocate(DType::Float32, {std::ssize(weights)});
  for (int64_t c = 0; c < array.size(); ++c) {
    array.set(c, Scalar::from_float(DType::Float32, kLift * std::max(weights[c], least)));
  }
  return constant("winograd.channels", array);
}

Expr number(double value) { return literal(DType::Float32, value); }

}  // namespace

std::optional<ChannelWeights> weigh_learned_channels(const Convolution& conv) {
  std::optional<Filters> filters = Filters::of(
      conv.weights, {conv.filter}, {conv.channel, conv.slides[0].tap, conv.slides[1].tap});
  const std::optional<Survey> found =
      filters ? survey(*filters, conv.channel.extent()) : std::nullopt;
  if (!filters || !found) return std::nullopt;
  std::vector<double> counted = found->typical;
  for (size_t c = 0; c < counted.size(); ++c) {
    counted[c] = std::min(counted[c], found->least[c] / kLeastUse);
    if (counted[c] < kLeastWeight) counted[c] = 0;
  }
  // Otherwise most tiles would be computed twice.
  const bool most_count = 2 * std::reduce(counted.begin(), counted.end()) >=
                          std::reduce(found->typical.begin(), found->typical.end());
  if (!most_count || is_sparse(*filters, *found, counted)) return std::nullopt;
  return ChannelWeights{lifted(found->typical, kLeastWeight), lifted(counted, 0)};
}

Tensor safe_tiles(const std::string& name, const Convolution& conv, const ChannelWeights& weights,
                  int64_t m) {
  const Slide& down = conv.slides[0];
  const Slide& across = conv.slides[1];
  const Var p("p", ceil_div(down.axis.length(), m));
  const Var q("q", ceil_div(across.axis.length(), m));
  const auto define = [&](const char* part, const Var& row, const Var& column, const Expr& body) {
    std::vector<Var> axes = conv.batch;
    axes.insert(axes.end(), {row, column});
    return compute(name + part, axes, body, {"winograd_guard"});
  };
  const auto at = [&](const Tensor& tensor, const Index& row, const Index& column) {
    std::vector<Index> indices = as_indices(conv.batch);
    indices.insert(indices.end(), {row, column});
    return read(tensor, indices);
  };

  const Var h("h", (p.length() * m) + 2);
  const Var w("w", (q.length() * m) + 2);
  const GuardedTerm pixel = term_of(Op::Add, padded_input(conv, h, w));
  const auto over_channels = [&](const char* part, const Expr& term) {
    return define(part, h, w,
                  reduce(Op::Add, {conv.channel}, if_then_else(pixel.conditions, term, number(0))));
  };
  const Expr magnitude = apply(Op::Abs, pixel.value);
  const Tensor sizes = over_channels(".sizes", magnitude * read(weights.in_window, {conv.channel}));
  const Expr error = magnitude * read(weights.in_error, {conv.channel});
  const Tensor squares = over_channels(".squares", error * (error + number(kFloor)));

  const Var i("i", m);
  const Var j("j", m);
  const Index top = Index(p) * m;
  const Index left = Index(q) * m;
  Expr window = at(sizes, top + i, left + j);
  for (int64_t tap = 1; tap < static_cast<int64_t>(kTaps); ++tap)
    window = window + at(sizes, top + i + (tap / 3), left + j + (tap % 3));
  const Conditions exists{below(top + i, down.axis.length()),
                          below(left + j, across.axis.length())};
  const Tensor emptiest = define(
      ".emptiest", p, q, reduce(Op::Min, {i, j}, if_then_else(exists, window, number(HUGE_VAL))));

  // Where all the windows along an axis overlap, the same few terms could fill each.
  const auto overlap = [&](const Index& first, const Slide& slide) {
    return if_then_else({Index(m - 4), below(first + 3, slide.axis.length())}, number(1),
                        number(std::numbers::sqrt2));
  };
  const Var a("a", m + 2);
  const Var b("b", m + 2);
  const Expr norm = apply(Op::Sqrt, reduce(Op::Add, {a, b}, at(squares, top + a, left + b)));
  // The difference is NaN if both are infinite.
  const Expr excess = (norm * overlap(top, down) * overlap(left, across)) - at(emptiest, p, q);
  return define(".safe", p, q, apply(Op::LessEqual, excess, number(0)));
}

}  // namespace plait
