#pragma once

#include <functional>
#include <unordered_map>

#include <map>
#include "facts.h"
#include "library.h"
#include "sharing.h"
#include "variables.h"

namespace plait::codegen::c {

/// What the statements of one C function have in common.
struct Frame {
  Library& library;
  const ArgumentFacts& facts;
  DType index_type;
  /// How to spell a variable, and a pointer to a buffer's first element.
  std::function<std::string(const Var&)> name_of;
  std::function<Code(const Buffer&)> pointer_to;
  Variables variables;
  bool can_fail = false;
  /// The vectors of Local buffers that are variables of their own, by their offsets.
  std::map<std::pair<Buffer, int64_t>, std::string> vectors;
};

/// Writes the expressions of one statement. What they share, or is too long to read, is first
/// assigned to a temporary, which lasts as long as this writer.
class ExpressionWriter {
 public:
  /// The assignments go to `lines`.
  ExpressionWriter(Frame& frame, const StmtNode& stmt, Lines& lines);
  ExpressionWriter(const ExpressionWriter&) = delete;
  ExpressionWriter& operator=(const ExpressionWriter&) = delete;
  ~ExpressionWriter();

  Code value(const Expr& expr);
  Code index(const Index& index);
  std::string test(const Conditions& conditions);
  /// An element as it is stored, and as a value.
  Code element(const Buffer& buffer, const Index& offset);
  /// The same for an offset with no Checked atom, as one expression however long.
  static Code lone_element(Frame& frame, const Buffer& buffer, const Index& offset);
  static Code loaded(DType type, const Code& element);

 private:
  struct Branch {
    Lines lines;
    Code result;
  };

  Code compute(const Expr& expr);
  Code choose(const Expr& choice);
  Branch branch(const Expr& expr);
  Code atom(const AtomNode& node);
  Code compute(const AtomNode& node);
  std::string temporary(DType type);
  Code assigned(DType type, const Code& code);

  Frame& frame_;
  Lines* lines_;
  bool shortens_indices_ = true;
  Sharing sharing_;
  CertainNodes certain_;
  Expr region_;  // The value of the statement, or of the branch that is being written.
  std::unordered_map<Digest, Code, Digest::Hash> named_;
  std::vector<std::string> temporaries_;
};

}  // namespace plait::codegen::c
