// The compiler vectorizes the streaming loops well. The contractions have explicit register tiles,
// since a plain loop nest would be several times slower, and too easy to beat.
#include "by_hand.h"

#include <algorithm>
#include <cstring>

namespace plait::bench {
namespace {

// The accumulators, a row of vectors and a broadcast fit the registers: 28 of 32, or 16 of 16.
#if defined(__AVX512F__)
constexpr int64_t kLanes = 16, kTileRows = 8;
#elif defined(__AVX__)
constexpr int64_t kLanes = 8, kTileRows = 4;
#else
constexpr int64_t kLanes = 4, kTileRows = 4;
#endif
constexpr int64_t kTileVectors = 3, kTileColumns = kTileVectors * kLanes;

using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

class Tile {
 public:
  // Adds the outer product of a strided column and a contiguous row.
  void add(const float* column, int64_t stride, const float* row) {
    for (int64_t i = 0; i < kTileRows; ++i) {
      for (int64_t j = 0; j < kTileVectors; ++j) {
        Vector values;
        std::memcpy(&values, row + (j * kLanes), sizeof values);
        sums_[i][j] += column[i * stride] * values;
      }
    }
  }

  void store(float* y, int64_t stride) const {
    for (int64_t i = 0; i < kTileRows; ++i) {
      for (int64_t j = 0; j < kTileVectors; ++j) {
        const Vector values = sums_[i][j];
        std::memcpy(y + (i * stride) + (j * kLanes), &values, sizeof values);
      }
    }
  }

 private:
  Vector sums_[kTileRows][kTileVectors] = {};
};

template <int64_t kSide>
void convolve_unpadded(const float* x, const float* weights, float* y) {
  constexpr int64_t kResultSide = kSide - 2, kTaps = kConvChannels * 9;
  static_assert(kConvChannels % kTileRows == 0);
  for (int64_t row = 0; row < kResultSide; ++row) {
    for (int64_t next = 0; next < kResultSide; next += kTileColumns) {
      // The last tile overlaps the one before it.
      const int64_t column = std::min(next, kResultSide - kTileColumns);
      for (int64_t filter = 0; filter < kConvChannels; filter += kTileRows) {
        Tile tile;
        const float* tap = weights + (filter * kTaps);
        for (int64_t channel = 0; channel < kConvChannels; ++channel) {
          for (int64_t r = 0; r < 3; ++r) {
            const float* line = x + (((channel * kSide) + row + r) * kSide) + column;
            for (int64_t s = 0; s < 3; ++s) tile.add(tap++, kTaps, line + s);
          }
        }
        tile.store(y + (((filter * kResultSide) + row) * kResultSide) + column,
                   kResultSide * kResultSide);
      }
    }
  }
}

}  // namespace

void shuffle_and_scale(const float* __restrict x, const float* scales, float* __restrict y) {
  constexpr int64_t kPixels = kShuffleSide * kShuffleSide;
  constexpr int64_t kGroupSize = kShuffleChannels / kShuffleGroups;
  for (int64_t channel = 0; channel < kShuffleChannels; ++channel) {
    const int64_t source = (channel % kShuffleGroups * kGroupSize) + (channel / kShuffleGroups);
    const float scale = scales[channel];
    for (int64_t i = 0; i < kPixels; ++i) {
      y[(channel * kPixels) + i] = x[(source * kPixels) + i] * scale;
    }
  }
}

void concat_and_cast(const std::array<const int8_t*, kPartSizes.size()>& parts,
                     int32_t* __restrict y) {
  for (size_t i = 0; i < parts.size(); ++i) y = std::copy_n(parts[i], kPartSizes[i], y);
}

void convolve(const float* x, const float* weights, float* y) {
  convolve_unpadded<kConvSide>(x, weights, y);
}

void pad_and_convolve(const float* x, const float* weights, float* y) {
  constexpr int64_t kSide = kConvSide + 2;
  alignas(64) static float padded[kConvChannels * kSide * kSide];  // Its border stays zero.
  for (int64_t channel = 0; channel < kConvChannels; ++channel) {
    for (int64_t row = 0; row < kConvSide; ++row) {
      std::copy_n(x + (((channel * kConvSide) + row) * kConvSide), kConvSide,
                  padded + (((channel * kSide) + row + 1) * kSide) + 1);
    }
  }
  convolve_unpadded<kSide>(padded, weights, y);
}

void matmul_into_half(const float* x, const float* weights, float* y) {
  static_assert(kMatmulRows % kTileRows == 0 && kMatmulColumns % kTileColumns == 0);
  for (int64_t column = 0; column < kMatmulColumns; column += kTileColumns) {
    for (int64_t row = 0; row < kMatmulRows; row += kTileRows) {
      Tile tile;
      for (int64_t k = 0; k < kMatmulDepth; ++k) {
        tile.add(x + (row * kMatmulDepth) + k, kMatmulDepth,
                 weights + (k * kMatmulColumns) + column);
      }
      tile.store(y + (row * 2 * kMatmulColumns) + column, 2 * kMatmulColumns);
    }
  }
}

void set_strided(const float* __restrict update, float* __restrict table) {
  for (int64_t i = 0; i < kUpdateRows; ++i) {
    float* row = table + ((kUpdateStart + (i * kUpdateStride)) * kTableSide) + kUpdateStart;
    for (int64_t j = 0; j < kUpdateColumns; ++j) row[j * kUpdateStride] = *update++;
  }
}

}  // namespace plait::bench
