// What a careful programmer would write for each case, with its sizes known at compile time.
#pragma once

#include <array>
#include <cstdint>

namespace plait::bench {

inline constexpr int64_t kShuffleGroups = 2, kShuffleChannels = 116, kShuffleSide = 28;
inline constexpr std::array<int64_t, 5> kPartSizes{34848, 9248, 2592, 800, 288};
inline constexpr int64_t kConvChannels = 16, kConvSide = 96;
inline constexpr int64_t kMatmulRows = 64, kMatmulDepth = 128, kMatmulColumns = 96;
inline constexpr int64_t kTableSide = 4096, kUpdateRows = 2, kUpdateColumns = 8;
inline constexpr int64_t kUpdateStart = 1000, kUpdateStride = 2;  // On both axes.

/// `scales` has one value for each channel of `y`.
void shuffle_and_scale(const float* x, const float* scales, float* y);
void concat_and_cast(const std::array<const int8_t*, kPartSizes.size()>& parts, int32_t* y);
/// NCHW, with 3x3 weights in OIHW order.
void convolve(const float* x, const float* weights, float* y);
void pad_and_convolve(const float* x, const float* weights, float* y);
/// Writes the product into one half of each row of a result that is twice as wide.
void matmul_into_half(const float* x, const float* weights, float* y);
void set_strided(const float* update, float* table);

}  // namespace plait::bench
