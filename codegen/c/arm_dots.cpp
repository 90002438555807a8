// A run of vector statements `sum += a[lane] * b[lane]` as one straight line of loads and
// multiplies. Each buffer is read through a pointer that every load steps to the next address.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>

#include "arm.h"

namespace plait::codegen::c {
namespace {

// Only these can hold one of MVE's sums. Left to choose among them, clang keeps moving the sums.
constexpr std::array kEvenRegisters{"r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr"};

// A vector in memory.
struct Operand {
  Buffer buffer;
  Index offset;
  // On the DSP, whether its registers will pair lanes 0 with 1 and 2 with 3, or 0 with 2 and 1
  // with 3.
  bool pairs_neighbours = false;
  bool operator==(const Operand&) const = default;
};

struct Dot {
  Stmt store;
  std::array<Operand, 2> operands;
  bool is_wide = false;  // On MVE, whether it multiplies halfwords.
};

std::optional<Operand> match_operand(const Expr& factor, const Var& lane, DotUnit unit) {
  const Expr halfwords = widened_load(factor, DType::Int16);
  const Expr load = halfwords ? halfwords : widened_load(factor, DType::Int8);
  if (!load) return std::nullopt;
  const Index in_order = load->indices[0] - lane;
  if (!in_order.is_checked() && !in_order.depends_on(lane))
    return Operand{load->buffer, in_order, halfwords && unit == DotUnit::Dsp};
  const Index swapped = load->indices[0] - (floor_mod(lane, 2) * 2 + floor_div(lane, 2));
  if (halfwords || unit == DotUnit::Mve || swapped.is_checked() || swapped.depends_on(lane))
    return std::nullopt;
  return Operand{load->buffer, swapped, true};
}

bool is_register(const Stmt& store) {
  return store->kind == StmtKind::Store && store->buffer->space == Space::Local &&
         store->index.is_constant();
}

std::optional<Dot> match_dot(const Stmt& vector, DotUnit unit) {
  if (vector->loop != LoopKind::Vector) return {};
  const Stmt& store = vector->body();
  if (!is_register(store) || store->combine != Op::Add || !is_apply(store->value, Op::Mul))
    return {};
  const auto left = match_operand(store->value->operands[0], vector->var, unit);
  const auto right = match_operand(store->value->operands[1], vector->var, unit);
  if (!left || !right || left->pairs_neighbours != right->pairs_neighbours) return {};
  const bool has_halfwords =
      left->buffer->dtype == DType::Int16 || right->buffer->dtype == DType::Int16;
  const int64_t vector_lanes = has_halfwords ? 8 : 16;
  if (vector->var.extent() != (unit == DotUnit::Dsp ? 4 : vector_lanes)) return {};
  return Dot{store, {*left, *right}, has_halfwords && unit == DotUnit::Mve};
}

bool clears(const Stmt& stmt) {
  return is_register(stmt) && !stmt->combine && stmt->value == literal(DType::Int32, 0);
}

bool is_same_register(const Stmt& a, const Stmt& b) {
  return a->buffer == b->buffer && a->index == b->index;
}

int64_t bytes_between(const Operand& from, const Operand& to) {
  return (to.offset - from.offset).constant() * byte_size(from.buffer->dtype);
}

class DotWriter {
 public:
  DotWriter(Frame& frame, const std::vector<Dot>& dots, std::vector<Stmt> cleared)
      : frame_(frame),
        is_dsp_(frame.library.unit() == DotUnit::Dsp),
        dots_(dots),
        cleared_(std::move(cleared)) {}

  void write(Lines& lines) {
    for (position_ = 0; position_ < dots_.size(); ++position_) {
      const int left = fetch(0);
      multiply(left, fetch(1));
    }
    Lines body;
    for (size_t i = 0; i < pointers_.size(); ++i) {
      const Operand& first = pointers_[i].first;
      body.add(fmt::format("const char *p{} = (const char *)&{};", i,
                           element(first.buffer, first.offset)));
    }
    body.list(is_dsp_ ? "int32_t " : "int8x16_t ", {registers_.begin(), registers_.end()}, ";");
    for (size_t i = 0; i < sums_.size(); ++i) {
      body.add(fmt::format("register int32_t s{} __asm__(\"{}\"){};", i, kEvenRegisters.at(i),
                           sums_[i].is_new ? "" : " = " + sums_[i].element));
    }
    body.add("FENCE;");
    for (const Instruction& instruction : instructions_) print(instruction, body);
    body.add("FENCE;");
    for (size_t i = 0; i < sums_.size(); ++i) {
      body.add(fmt::format("{} = s{};", sums_[i].element, i));
    }
    lines.add("{");
    lines.indent(body);
    lines.add("}");
  }

 private:
  struct Instruction {
    std::string text;  // For a load, all but its pointer and step.
    size_t pointer = 0;
    int64_t reach = 0;  // The longest step that it can take; 0 if it is no load.
    int64_t step = 0;
  };
  struct Pointer {
    Operand first, current;
    size_t last_load;
  };

  struct Sum {
    std::string element;
    bool is_new;
  };

  static void print(const Instruction& instruction, Lines& lines) {
    const auto& [text, pointer, reach, step] = instruction;
    if (reach == 0) return lines.add(text);
    const bool fits = std::abs(step) <= reach && (reach < kDoubleReach || step % 4 == 0);
    lines.add(fmt::format("{}, p{}, {});", text, pointer, fits ? step : 0));
    if (!fits) lines.add(fmt::format("p{} += {};", pointer, step));
  }

  std::string element(const Buffer& buffer, const Index& offset) {
    return ExpressionWriter::lone_element(frame_, buffer, offset).text;
  }

  // Takes the nearest pointer. MVE's steps are short, but it has registers for a second one.
  void load(std::string text, const Operand& operand, int64_t reach) {
    std::vector<size_t> candidates;
    for (size_t i = 0; i < pointers_.size(); ++i) {
      const Operand& current = pointers_[i].current;
      if (current.buffer == operand.buffer && (operand.offset - current.offset).is_constant())
        candidates.push_back(i);
    }
    const auto distance = [&](size_t i) {
      return std::abs(bytes_between(pointers_[i].current, operand));
    };
    size_t chosen =
        candidates.empty() ? pointers_.size() : std::ranges::min(candidates, {}, distance);
    if (!is_dsp_ && candidates.size() == 1 && distance(chosen) > reach) chosen = pointers_.size();
    if (chosen == pointers_.size()) {
      pointers_.push_back({operand, operand, instructions_.size()});
    } else {
      Pointer& pointer = pointers_[chosen];
      instructions_[pointer.last_load].step = bytes_between(pointer.current, operand);
      pointer = {pointer.first, operand, instructions_.size()};
    }
    instructions_.push_back({std::move(text), chosen, reach});
  }

  std::string name(size_t side, int slot) {
    return *registers_.insert(fmt::format("{}{}", "ab"[side], slot)).first;
  }

  bool allows_double_load(const Operand& operand) const {
    const auto is_whole = [&](int64_t elements) {
      return elements * byte_size(operand.buffer->dtype) % 4 == 0;
    };
    return frame_.facts.word_aligned.contains(operand.buffer) &&
           is_whole(operand.offset.constant()) &&
           std::ranges::all_of(operand.offset.terms(), is_whole, &Term::coefficient);
  }

  // A slot is two registers. One more may get the next operand's bytes.
  void fetch_halves(size_t side, int slot, const Operand& operand) {
    const std::string low = name(side, 2 * slot);
    const std::string high = name(side, (2 * slot) + 1);
    if (operand.buffer->dtype == DType::Int16) {
      if (allows_double_load(operand))
        return load(fmt::format("LOAD_TWO({}, {}", low, high), operand, kDoubleReach);
      load("LOAD(" + low, operand, kWordReach);
      return load("LOAD(" + high, {operand.buffer, operand.offset + 2}, kWordReach);
    }
    const Operand next{operand.buffer, operand.offset + 4, operand.pairs_neighbours};
    std::string bytes = high;
    if (std::exchange(is_ahead_[side], false)) {
      bytes = name(side, 2 * kSlots);
    } else if (position_ + 1 < dots_.size() && dots_[position_ + 1].operands[side] == next &&
               std::ranges::count(held_[side], next, &Held::first) == 0 &&
               allows_double_load(operand)) {
      load(fmt::format("LOAD_TWO({}, {}", high, name(side, 2 * kSlots)), operand, kDoubleReach);
      is_ahead_[side] = true;
    } else {
      load("LOAD(" + high, operand, kWordReach);
    }
    instructions_.push_back(
        {fmt::format("EVEN_BYTES({}, {}); ODD_BYTES({}, {});", low, bytes, high, bytes)});
  }

  // The slot that holds one operand of the current product.
  int fetch(size_t side) {
    const Operand& operand = dots_[position_].operands[side];
    auto& held = held_[side];
    const auto found = std::ranges::find(held, operand, &Held::first);
    if (found != held.end()) return found->second;
    int slot = static_cast<int>(held.size());
    if (held.size() == kSlots) {
      slot = held.front().second;
      held.pop_front();
    }
    held.emplace_back(operand, slot);
    if (is_dsp_) {
      fetch_halves(side, slot, operand);
    } else {
      const bool widens = dots_[position_].is_wide && operand.buffer->dtype == DType::Int8;
      load((widens ? "LOAD_WIDENED(" : "LOAD(") + name(side, slot), operand, kVectorReach);
    }
    return slot;
  }

  void multiply(int left, int right) {
    const Stmt& store = dots_[position_].store;
    const bool is_first = std::erase_if(cleared_, [&](const Stmt& zero) {
                            return is_same_register(zero, store);
                          }) > 0;
    std::string sum = element(store->buffer, store->index);
    if (!is_dsp_) {
      const size_t slot = std::ranges::find(sums_, sum, &Sum::element) - sums_.begin();
      if (slot == sums_.size()) sums_.push_back({sum, is_first});
      sum = fmt::format("s{}", slot);
    }
    const int width = is_dsp_ ? 2 : 1;
    std::string text = fmt::format("{}{}({}, {}, {});", dots_[position_].is_wide ? "WIDE_" : "",
                                   is_first ? "DOT_FIRST" : "DOT", sum, name(0, width * left),
                                   name(1, width * right));
    if (is_dsp_) text += fmt::format(" DOT({}, a{}, b{});", sum, (2 * left) + 1, (2 * right) + 1);
    instructions_.push_back({std::move(text)});
  }

  // The post-increments that LDR, LDRD and VLDRB can encode.
  static constexpr int64_t kWordReach = 255, kDoubleReach = 1020, kVectorReach = 127;
  static constexpr int kSlots = 2;  // For each side.
  using Held = std::pair<Operand, int>;

  Frame& frame_;
  bool is_dsp_;
  const std::vector<Dot>& dots_;
  std::vector<Stmt> cleared_;  // The sums that are still zero.
  size_t position_ = 0;
  std::array<std::deque<Held>, 2> held_;  // For each side, oldest first.
  std::array<bool, 2> is_ahead_{};
  std::set<std::string> registers_;
  std::vector<Pointer> pointers_;
  std::vector<Sum> sums_;  // Those in kEvenRegisters.
  std::vector<Instruction> instructions_;
};

}  // namespace

size_t write_dot_products(Frame& frame, std::span<const Stmt> stmts, Lines& lines) {
  const DotUnit unit = frame.library.unit();
  if (!sums_neighbours(unit)) return 0;
  const std::vector<Stmt> cleared(stmts.begin(), std::ranges::find_if_not(stmts, clears));
  std::vector<Dot> dots;
  std::set<std::pair<Buffer, int64_t>> sums;
  for (const Stmt& stmt : stmts.subspan(cleared.size())) {
    const std::optional<Dot> dot = match_dot(stmt, unit);
    if (dot) sums.emplace(dot->store->buffer, dot->store->index.constant());
    if (!dot || sums.size() > kEvenRegisters.size() ||
        (!dots.empty() && dot->is_wide != dots[0].is_wide))
      break;
    dots.push_back(*dot);
  }
  const auto is_summed = [&](const Stmt& zero) {
    return std::ranges::any_of(dots,
                               [&](const Dot& dot) { return is_same_register(zero, dot.store); });
  };
  if (dots.empty() || !std::ranges::all_of(cleared, is_summed)) return 0;
  DotWriter(frame, dots, cleared).write(lines);
  return cleared.size() + dots.size();
}

}  // namespace plait::codegen::c
