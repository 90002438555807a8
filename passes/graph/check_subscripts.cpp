// A subscript that a user wrote is checked when it runs, unless it can be shown to be in range.
//
//   y[i: n] = x[i] + x[i + 1]   =>   y[i: n] = x[i] + x[checked(i + 1, n)]
//
// An operator of the library states its requirements instead. A check that fails goes on with the
// first element, so either kind also requires that there is one.
#include "graph/check_subscripts.h"

#include <algorithm>
#include <map>

#include "plait/ir/rewrite.h"

namespace plait {
namespace {

class Checker {
 public:
  explicit Checker(Conditions known = {}) : known_(std::move(known)) {}

  Expr operator()(const Expr& expr) {
    if (const auto found = done_.find(expr->digest); found != done_.end()) return found->second;
    std::vector<Index> indices;
    for (const Index& index : expr->indices) {
      indices.push_back(inside(index));
      if (expr->tensor)
        indices.back() = within(indices.back(), expr->tensor->dims[indices.size() - 1]);
    }
    std::vector<Expr> operands;
    for (const Expr& operand : expr->operands) {
      const bool is_side = expr->kind == ExprKind::If;
      operands.push_back(is_side ? under(expr->indices, operands.empty())(operand)
                                 : (*this)(operand));
    }
    return done_[expr->digest] = rebuild(expr, operands, indices);
  }

 private:
  Checker under(const Conditions& conditions, bool hold) const {
    Conditions known = known_;
    if (hold) known.insert(known.end(), conditions.begin(), conditions.end());
    if (!hold && conditions.size() == 1) known.push_back(below(conditions[0], 0));
    return Checker(std::move(known));
  }

  Index inside(const Index& index) {
    return rewrite(index, [&](const Expr& node) { return node->tensor ? (*this)(node) : node; });
  }

  bool shows(const Index& claim) const {
    return always_holds(claim) || std::ranges::any_of(known_, [&](const Index& condition) {
             return always_holds(claim - condition);
           });
  }

  Index within(const Index& index, const Index& length) const {
    const bool is_free =
        index.has_sizes() || length.has_sizes() || std::ranges::any_of(index.vars(), &Var::is_free);
    if (!is_free || (shows(index) && shows(below(index, length)))) return index;
    return checked(index_value(index).node(), length);
  }

  Conditions known_;
  std::map<Digest, Expr> done_;
};

void require_an_element(const std::vector<Index>& subscripts, const Dims& dims, TensorNode& node) {
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (!subscripts[axis].is_checked() || dims[axis].is_constant()) continue;
    Index condition = dims[axis] - 1;
    VarSet axes = subscripts[axis].vars();
    insert_all(axes, node.axes);
    for (const Var& each : axes) condition = max(condition, -each.length());
    node.requirements.push_back(condition);
  }
}

}  // namespace

Tensor with_safe_subscripts(const Tensor& tensor) {
  const auto is_free = [](const Tensor& producer) { return !producer->dims.is_fixed(); };
  if (!tensor->body || (tensor->sizes.empty() && std::ranges::none_of(tensor->producers, is_free)))
    return tensor;
  TensorNode node = *tensor;
  if (node.tag.op == Tag().op) node.body = Checker()(node.body);
  for (const Expr& element : find_all(node.body, ExprKind::Read))
    require_an_element(element->indices, element->tensor->dims, node);
  if (node.base) require_an_element(node.destination, node.base->dims, node);
  const bool is_same = node.body == tensor->body && node.requirements == tensor->requirements;
  return is_same ? tensor : make_tensor(std::move(node));
}

}  // namespace plait
