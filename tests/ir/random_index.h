// Random indices, each beside its value at every point in plain integer arithmetic.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "plait/ir/index.h"

namespace plait {

struct Sample {
  Index index;
  std::vector<int64_t> values;  // One for each point.
  std::string recipe;           // Unsimplified, in the IR's text.
};

inline int64_t floored(int64_t value, int64_t divisor) {
  return static_cast<int64_t>(
      std::floor(static_cast<double>(value) / static_cast<double>(divisor)));
}

/// Three variables with small random extents. Points are numbered in row-major order.
class IndexSpace {
 public:
  explicit IndexSpace(uint64_t seed) : random_(seed) {
    for (const char* name : {"i", "j", "k"}) vars.emplace_back(name, between(1, 6));
  }

  std::vector<Var> vars;

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  int64_t size() const { return step(0) * vars[0].extent(); }
  int64_t step(size_t axis) const {
    return axis == 2 ? 1 : vars[axis + 1].extent() * step(axis + 1);
  }
  int64_t coordinate(int64_t point, size_t axis) const {
    return point / step(axis) % vars[axis].extent();
  }

  Sample variable(size_t axis) const {
    Sample sample{vars[axis], {}, vars[axis].name()};
    for (int64_t point = 0; point < size(); ++point)
      sample.values.push_back(coordinate(point, axis));
    return sample;
  }
  Sample constant(int64_t value) const {
    return {value, std::vector(size(), value), std::to_string(value)};
  }

  /// `op` is one of + - * / % for itself, < for min and > for max.
  static Sample combine(char op, const Sample& a, const Sample& b) {
    Sample result{
        combine(op, a.index, b.index), {}, '(' + a.recipe + ' ' + op + ' ' + b.recipe + ')'};
    if (op == '<' || op == '>')
      result.recipe = (op == '<' ? "min(" : "max(") + a.recipe + ", " + b.recipe + ')';
    for (size_t i = 0; i < a.values.size(); ++i)
      result.values.push_back(combine(op, a.values[i], b.values[i]));
    return result;
  }

  Sample tree(int depth) {
    if (depth == 0) return between(0, 4) == 0 ? constant(between(-9, 9)) : variable(between(0, 2));
    const Sample left = tree(depth - 1);
    const int64_t small = std::array{1, 2, 2, 3, 4, 4, 5, 6, 8, 12}[between(0, 9)];
    const char op = "+++--**//%%<>d"[between(0, 13)];
    if (op == '*') return combine(op, left, constant(between(0, 2) == 0 ? -small : small));
    if (op == '/' || op == '%') return combine(op, left, constant(small));
    if (op != 'd') return combine(op, left, tree(static_cast<int>(between(0, depth - 1))));
    // Digits put back together, rightly or nearly so.
    Sample high = combine('/', combine('+', left, constant(between(0, 2) / 2)), constant(small));
    if (between(0, 1) == 0) high = combine('%', high, constant(between(2, 4)));
    return combine('+', combine('*', high, constant(small)), combine('%', left, constant(small)));
  }

  /// What a simplified index comes to at a point.
  int64_t evaluate(const Index& index, int64_t point) const {
    int64_t sum = index.constant();
    for (const Term& term : index.terms()) sum += term.coefficient * evaluate(*term.atom, point);
    return sum;
  }

  std::vector<int64_t> evaluate(const Index& index) const {
    std::vector<int64_t> values;
    for (int64_t point = 0; point < size(); ++point) values.push_back(evaluate(index, point));
    return values;
  }

  /// "i: 2, j: 5, k: 3".
  std::string axes() const {
    std::string text;
    for (const Var& var : vars)
      text += (text.empty() ? "" : ", ") + var.name() + ": " + std::to_string(var.extent());
    return text;
  }

 private:
  static int64_t combine(char op, int64_t a, int64_t b) {
    switch (op) {
      case '+': return a + b;
      case '-': return a - b;
      case '*': return a * b;
      case '/': return floored(a, b);
      case '%': return a - (b * floored(a, b));
      case '<': return std::min(a, b);
      default: return std::max(a, b);
    }
  }

  static Index combine(char op, const Index& a, const Index& b) {
    switch (op) {
      case '+': return a + b;
      case '-': return a - b;
      case '*': return a * b.constant();
      case '/': return floor_div(a, b.constant());
      case '%': return floor_mod(a, b.constant());
      case '<': return min(a, b);
      default: return max(a, b);
    }
  }

  int64_t evaluate(const AtomNode& atom, int64_t point) const {
    if (atom.kind == AtomKind::Var)
      return coordinate(point, std::ranges::find(vars, atom.var) - vars.begin());
    const int64_t left = evaluate(atom.left, point);
    if (atom.kind == AtomKind::Div) return combine('/', left, atom.bound);
    if (atom.kind == AtomKind::Mod) return combine('%', left, atom.bound);
    return combine(atom.kind == AtomKind::Min ? '<' : '>', left, evaluate(atom.right, point));
  }

  std::mt19937_64 random_;
};

}  // namespace plait
