#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

namespace plait {

/// A 128-bit fingerprint of a node's structure. Nodes with equal digests are taken to be equal,
/// which makes comparison constant-time on shared subgraphs, with no table to intern them in.
struct Digest {
  uint64_t low = 0x243f6a8885a308d3;
  uint64_t high = 0x13198a2e03707344;

  Digest& add(uint64_t word) {
    low = mix(low ^ word) + high;
    high = mix(high + word + 0x9e3779b97f4a7c15) ^ low;
    return *this;
  }
  Digest& add(const Digest& other) { return add(other.low).add(other.high); }

  auto operator<=>(const Digest&) const = default;

  struct Hash {
    size_t operator()(const Digest& digest) const { return digest.low; }
  };

 private:
  // SplitMix64's finalizer.
  static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }
};

/// A number that no other variable, tensor or buffer has. Later ones are larger.
uint64_t next_id();

}  // namespace plait
