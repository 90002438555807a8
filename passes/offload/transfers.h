// Moving a box of a tensor between main memory and a scratchpad.
#pragma once

#include "offload/tile_layout.h"

namespace plait::accelerator {

/// A dense tensor in main memory, for each value of Match::outer.
struct Home {
  Address start;
  Shape shape;
};
using Homes = std::unordered_map<Tensor, Home>;  // By symbol.

InvokeArgument number(const Index& value);

/// The DMA calls that move `box` to or from `offset`.
Stmt transfer(const ExternFunction& function, const Home& home, const std::vector<Tile::Range>& box,
              const Index& offset);

/// What a plan asks of the device.
struct Traffic {
  int64_t bytes = 0, transfers = 0, rows = 0, calls = 0;
  int64_t exposed_bytes = 0;  // That no call runs beside.
  int64_t overrun_bytes = 0;  // That outlast the call which they run beside.
  int64_t repeated_macs = 0;

  /// Adds so many moves of a `part` of `whole`.
  void move(const Shape& part, const Shape& whole, DType type, int64_t times = 1);
  /// Notes that so many of the bytes move beside so much work.
  void overlap(int64_t moved, int64_t macs);
  /// In bytes that would take as long.
  int64_t cost() const;
  /// The same, where a byte that the device waits for counts far more than one that a call hides.
  int64_t delay() const;
};

}  // namespace plait::accelerator
