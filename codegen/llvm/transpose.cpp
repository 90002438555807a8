// Each round interleaves pairs of vectors, and so halves the columns that a vector still holds.
// The first rounds stay within 128 bits, where x86 and NEON have an instruction that needs no
// table.
#include "transpose.h"

#include <llvm/Analysis/VectorUtils.h>

#include <bit>

namespace plait::codegen {
namespace {

/// Interleaves runs of `run` elements from one half of each `group` elements of two vectors.
Value* interleave(Builder& b, Value* left, Value* right, int run, int group, bool takes_high) {
  const int width = Builder::width_of(left);
  llvm::SmallVector<int, 64> mask;
  for (int lane = 0; lane < width; ++lane) {
    const int turn = lane % group / run;
    const int source = (lane / group * group) + (takes_high ? group / 2 : 0) + (turn / 2 * run);
    mask.push_back(source + (lane % run) + (turn % 2 * width));
  }
  return b.CreateShuffleVector(left, right, mask);
}

}  // namespace

Value* column_of(Builder& b, llvm::ArrayRef<Value*> rows, int column) {
  const int side = Builder::width_of(rows.front());
  // Where there are more rows than that, the squares lie side by side in longer vectors.
  const size_t height = std::max<size_t>(std::bit_ceil(rows.size()), side);
  llvm::SmallVector<Value*, 16> vectors;
  for (int first = 0; first < side; ++first) {
    llvm::SmallVector<Value*, 4> parts;
    for (size_t row = first; row < height; row += side) {
      parts.push_back(rows[std::min(row, rows.size() - 1)]);
    }
    vectors.push_back(parts.size() == 1 ? parts.front() : llvm::concatenateVectors(b, parts));
  }
  const int bits = static_cast<int>(rows.front()->getType()->getScalarSizeInBits());
  const int near = std::min(side, 128 / bits);
  for (int run = 1; run < side; run *= 2) {
    const int group = run < near ? near : 2 * run;
    const bool takes_high = (column & (run < near ? near / run / 2 : run)) != 0;
    for (size_t i = 0; i < vectors.size() / 2; ++i) {
      vectors[i] = interleave(b, vectors[2 * i], vectors[(2 * i) + 1], run, group, takes_high);
    }
    vectors.truncate(vectors.size() / 2);
  }
  return vectors.front();
}

}  // namespace plait::codegen
