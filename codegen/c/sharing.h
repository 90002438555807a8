#pragma once

#include "plait/codegen/patterns.h"
#include "plait/ir/stmt.h"

namespace plait::codegen::c {

/// Which nodes of one statement's expressions are used twice, and when each may be evaluated.
class Sharing {
 public:
  /// Counts one use.
  void add(const Expr& expr);
  void add(const Index& index);

  bool is_shared(const Expr& expr) const { return shared_.contains(expr->digest); }
  bool is_shared(const AtomNode& atom) const { return shared_.contains(atom.digest); }

  /// Whether to evaluate a shared node ahead of a condition that may not need it. Writing it out in
  /// each branch instead would double the code at every level, if it has branches of its own.
  static bool is_worth_speculating(const Expr& expr);

 private:
  bool is_first_use(const Digest& digest);

  Digests seen_, shared_;
};

}  // namespace plait::codegen::c
