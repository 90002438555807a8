// Interval arithmetic over part of an index space.
#pragma once

#include <unordered_map>

#include "plait/ir/expr.h"

namespace plait::verifier {

/// A variable, or a checked index that is read from a tensor and so may be anything in its range.
struct Unknown {
  Digest key;
  Interval range;

  int64_t width() const { return range.max - range.min; }
};

struct Estimate {
  Interval range;
  /// The widest unknown that went into it. Where none has any width, splitting gains nothing.
  Unknown widest;

  void depend_on(const Unknown& unknown) {
    if (unknown.width() > widest.width()) widest = unknown;
  }
};

bool reads_tensors(const Expr& expr);

/// A range for each unknown; at first, the whole of it.
class Box {
 public:
  void narrow(const Unknown& unknown);
  /// Shrinks the box to its lowest corner, for good.
  void collapse();

  Estimate estimate(const Index& index);
  /// `expr` is an int64, and reads no tensor outside its checked indices.
  Estimate estimate(const Expr& expr);

 private:
  template <class Value>
  using ByDigest = std::unordered_map<Digest, Value, Digest::Hash>;

  Estimate lookup(const Digest& key, Interval whole) const;
  Estimate work_out(const AtomNode& atom);
  Estimate work_out(const Expr& expr);
  Estimate evaluate_at_point(const Expr& expr);

  ByDigest<Interval> narrowed_;
  bool is_collapsed_ = false;
  ByDigest<Estimate> atoms_, exprs_;
  ByDigest<bool> is_loaded_;
};

}  // namespace plait::verifier
