#include "functions.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "arm.h"
#include "expressions.h"
#include "halves.h"
#include "plait/ir/rewrite.h"
#include "rvv.h"
#include "units.h"

namespace plait::codegen::c {
namespace {

void for_each_index(const Stmt& body, const std::function<void(const Index&)>& visitor) {
  const ExprVisitor on_node = [&](const Expr& node) {
    for (const Index& index : node->indices) visitor(index);
  };
  const auto on_index = [&](const Index& index) {
    visitor(index);
    if (index.is_checked()) visit(index, on_node);
  };
  visit(body, [&](const Stmt& stmt) {
    for (const Index* own : {&stmt->begin, &stmt->end, &stmt->index}) on_index(*own);
    std::ranges::for_each(stmt->conditions, on_index);
    if (stmt->value) visit(stmt->value, on_node);
    for (const InvokeArgument& argument : stmt->arguments) visit(argument.value, on_node);
  });
}

// Bounds every partial sum of the index's terms, and the constant that it is compared with.
double reach(const Index& index) {
  const auto size = [](int64_t value) { return std::abs(static_cast<double>(value)); };
  double total = size(index.constant()) + 1;
  for (const auto& [coefficient, atom] : index.terms()) {
    total += size(coefficient) * std::max({size(atom->range.min), size(atom->range.max), 1.0});
  }
  return total;
}

DType narrowest_index_type(const Stmt& body) {
  double largest = 0;
  for_each_index(body, [&](const Index& index) {
    largest = std::max(largest, reach(index));
    for_each_atom(index, [&](const AtomNode& atom) {
      largest =
          std::max({largest, reach(atom.left), reach(atom.right), static_cast<double>(atom.bound)});
    });
  });
  return largest <= std::numeric_limits<int32_t>::max() ? DType::Int32 : DType::Int64;
}

VarSet vars_in(const Stmt& body) {
  VarSet vars;
  for_each_index(body, [&](const Index& index) {
    insert_all(vars, index.vars());
    insert_all(vars, index.sizes());
  });
  return vars;
}

}  // namespace

class FunctionWriter {
 public:
  FunctionWriter(Functions& functions, const Definition& definition, DType index_type)
      : functions_(functions),
        definition_(definition),
        written_(written_by(definition.body)),
        frame_{functions.library_, definition.facts, index_type,
               [this](const Var& var) { return use(vars_.at(var)); },
               [this](const Buffer& buffer) { return pointer_to(buffer); }} {}

  Function write_kernel() {
    std::vector<std::string> parameters;
    for (const Buffer& buffer : definition_.buffers) {
      buffers_[buffer] = add_parameter(definition_.facts.roles.at(buffer));
      parameters.push_back(fmt::format("{}{} *{}{}", written_.contains(buffer) ? "" : "const ",
                                       frame_.library.element_type(buffer->dtype),
                                       definition_.overlapping.contains(buffer) ? "" : "restrict ",
                                       buffers_[buffer]));
    }
    for (const Var& var : definition_.vars) {
      vars_[var] = add_parameter(var.name());
      parameters.push_back(fmt::format("{} {}", type_name(frame_.index_type), vars_[var]));
    }
    if (parameters.empty()) parameters.emplace_back("void");
    const Lines body = write_body();
    Lines lines;
    lines.list(fmt::format("KERNEL {} {}(", frame_.can_fail ? "int" : "void", definition_.name),
               parameters, ") {");
    lines.indent(body);
    if (frame_.can_fail) lines.add("  return failed;");
    lines.add("}");
    functions_.add_text(lines);
    return {definition_.name, frame_.can_fail};
  }

  void write_step(const Functions::Finder& find) {
    find_ = &find;
    for (const Var& var : definition_.vars) vars_[var] = add_parameter(var.name());
    const bool has_waves = definition_.vars.size() > 3;
    if (!has_waves) unused_.insert("memory");
    const Lines body = write_body();
    Lines lines;
    lines.add(step_head(definition_.name));
    lines.add("  const struct memory *memory = (const struct memory *)closure;");
    if (has_waves)
      lines.add(
          fmt::format("  const int64_t {} = memory->wave;", vars_.at(definition_.vars.back())));
    lines.indent(body);
    lines.add(frame_.can_fail ? "  return failed;" : "  return 0;");
    lines.add("}");
    functions_.add_text(lines);
  }

 private:
  std::string add_parameter(std::string_view hint) {
    return *unused_.insert(frame_.variables.parameter(hint)).first;
  }

  std::string use(const std::string& name) {
    unused_.erase(name);
    return name;
  }

  Code pointer_to(const Buffer& buffer) {
    if (const auto found = buffers_.find(buffer); found != buffers_.end()) {
      return {use(found->second)};
    }
    if (buffer->space != Space::Constant) use("memory");
    return (*find_)(buffer, written_.contains(buffer));
  }

  Lines write_body() {
    const Lines statements = write(definition_.body);
    Lines body = frame_.variables.declarations();
    if (frame_.can_fail) body.add("int failed = 0;");
    for (const std::string& name : unused_) body.add(fmt::format("(void){};", name));
    body.append(statements);
    return body;
  }

  Lines write(const Stmt& stmt) {
    Lines lines;
    // A step reloads a pointer after every store. So each of its loops that has few buffers becomes
    // a function, where they are parameters.
    const bool is_nest = stmt->kind == StmtKind::For || stmt->kind == StmtKind::Allocate;
    if (find_ != nullptr && is_nest && write_as_part(stmt, lines)) return lines;
    switch (stmt->kind) {
      case StmtKind::Block: write_block(stmt->children, lines); break;
      case StmtKind::For:
        if (const Stmt apart = with_conversions_apart(stmt)) return write(apart);
        if (!write_conversion(frame_, stmt, lines) && !write_for_microcontroller(stmt, lines))
          write_for(*stmt, lines);
        break;
      case StmtKind::Let: write_let(*stmt, lines); break;
      case StmtKind::Guard: {
        const std::string test = ExpressionWriter(frame_, *stmt, lines).test(stmt->conditions);
        lines.nest(fmt::format("if ({})", test), write(stmt->body()));
        break;
      }
      case StmtKind::Allocate: write_allocate(*stmt, lines); break;
      case StmtKind::Store: write_store(*stmt, lines); break;
      case StmtKind::Prefetch: break;
      case StmtKind::Invoke: write_invoke(*stmt, lines); break;
    }
    return lines;
  }

  void write_block(std::span<const Stmt> stmts, Lines& lines) {
    while (!stmts.empty()) {
      const size_t taken = write_dot_products(frame_, stmts, lines);
      if (taken == 0) lines.append(write(stmts.front()));
      stmts = stmts.subspan(std::max<size_t>(taken, 1));
    }
  }

  bool write_for_microcontroller(const Stmt& vector, Lines& lines) {
    if (vector->loop != LoopKind::Vector) return false;
    if (write_unit_vector(frame_, vector, lines)) return true;
    if (!unrolls_lanes(frame_.library.machine(), *vector)) return false;
    for (int64_t lane = 0; lane < vector->var.extent(); ++lane) {
      lines.append(write(substitute(vector->body(), {{vector->var, lane}})));
    }
    return true;
  }

  bool write_as_part(const Stmt& stmt, Lines& lines) {
    const auto is_local = [](const auto& entry) { return entry.first->space == Space::Local; };
    if (std::ranges::any_of(buffers_, is_local)) return false;
    Definition part{
        .overlapping = definition_.overlapping, .body = stmt, .facts = definition_.facts};
    BufferSet seen;
    visit_accesses(stmt, [&](const Address& address, bool) {
      if (address.buffer->space != Space::Local && seen.insert(address.buffer).second) {
        part.buffers.push_back(address.buffer);
      }
    });
    if (part.buffers.size() > kMaxBufferParameters) return false;

    std::vector<std::string> arguments;
    for (const Buffer& buffer : part.buffers) arguments.push_back(pointer_to(buffer).text);
    for (const Var& var : vars_in(stmt)) {
      if (!vars_.contains(var)) continue;
      part.vars.push_back(var);
      arguments.push_back(use(vars_.at(var)));
    }
    part.name = fmt::format("{}_part{}", definition_.name, ++parts_);
    const bool can_fail = functions_.add(part).can_fail;
    frame_.can_fail |= can_fail;
    lines.list(fmt::format("{}{}(", can_fail ? "failed |= " : "", part.name), arguments, ");");
    return true;
  }

  std::string bind(const Var& var, std::string_view hint) {
    return vars_[var] = frame_.variables.acquire(hint, frame_.index_type);
  }

  void unbind(const Var& var) {
    frame_.variables.release(vars_.at(var));
    vars_.erase(var);
  }

  void write_for(const StmtNode& loop, Lines& lines) {
    const std::string name =
        bind(loop.var, loop.loop == LoopKind::Vector ? "lane" : loop.var.name());
    // The body reuses the temporaries, so a bound that needs any is kept in a variable of its own.
    const Var limit = loop.end.is_affine() ? Var() : Var("end", 0);
    std::string begin, end;
    if (limit) end = bind(limit, name + "_end");
    {
      ExpressionWriter expressions(frame_, loop, lines);
      begin = expressions.index(loop.begin).text;
      const std::string bound = expressions.index(loop.end).text;
      if (limit) lines.add(fmt::format("{} = {};", end, bound));
      if (!limit) end = bound;
    }
    if (loop.loop == LoopKind::Unrolled) lines.add("UNROLL");
    const bool is_serial = loop.loop != LoopKind::Unrolled && loop.loop != LoopKind::Vector;
    if (is_serial && frame_.library.unit() == DotUnit::Mve) lines.add("SCALAR");
    lines.nest(fmt::format("for ({0} = {1}; {0} < {2}; ++{0})", name, begin, end),
               write(loop.body()));
    if (limit) unbind(limit);
    unbind(loop.var);
  }

  void write_let(const StmtNode& let, Lines& lines) {
    const bool is_used = contains(vars_in(let.body()), let.var);
    if (!is_used && !let.index.is_checked()) return lines.append(write(let.body()));
    const std::string name = bind(let.var, let.var.name());
    const Code value = ExpressionWriter(frame_, let, lines).index(let.index);
    lines.add(fmt::format("{} = {};", name, value.text));
    if (!is_used) lines.add(fmt::format("(void){};", name));
    // A dot unit's tile takes every register, so each layer of a chain does best on its own.
    if (frame_.library.unit() == DotUnit::None || !write_as_part(let.body(), lines))
      lines.append(write(let.body()));
    unbind(let.var);
  }

  void write_allocate(const StmtNode& allocation, Lines& lines) {
    const Buffer& local = allocation.buffer;
    const std::string name =
        frame_.variables.acquire(local->name, local->dtype, std::max<int64_t>(local->size, 1));
    const Lines vectors = frame_.library.unit() == DotUnit::Rvv
                              ? declare_rvv_variables(frame_, allocation, name)
                              : Lines();
    bool is_loaded = false;
    visit_accesses(allocation.body(), [&](const Address& address, bool is_store) {
      is_loaded |= address.buffer == local && !is_store;
    });
    if (!is_loaded || !vectors.empty()) lines.add(fmt::format("(void){};", name));
    buffers_[local] = name;
    if (vectors.empty()) {
      lines.append(write(allocation.body()));
    } else {
      lines.add("{");
      lines.indent(vectors);
      lines.indent(write(allocation.body()));
      lines.add("}");
      std::erase_if(frame_.vectors, [&](const auto& entry) { return entry.first.first == local; });
    }
    buffers_.erase(local);
    frame_.variables.release(name);
  }

  void write_store(const StmtNode& store, Lines& lines) {
    ExpressionWriter expressions(frame_, store, lines);
    const DType type = store.buffer->dtype;
    const Code target = expressions.element(store.buffer, store.index);
    const Code old = ExpressionWriter::loaded(type, target);
    const bool is_float_sum = store.combine == Op::Add && is_float(type);
    const char* assignment = "=";
    Code value;
    if (is_float_sum && is_apply(store.value, Op::Mul)) {
      const Code left = expressions.value(store.value->operands[0]);
      const Code right = expressions.value(store.value->operands[1]);
      value = frame_.library.multiply_add(type, left, right, old);
    } else {
      value = expressions.value(store.value);
      if (is_float_sum) {
        assignment = "+=";
      } else if (store.combine) {
        value = frame_.library.apply(*store.combine, type, old, value);
      }
    }
    lines.add(fmt::format("{} {} {};", target.text, assignment, value.text));
  }

  void write_invoke(const StmtNode& call, Lines& lines) {
    std::vector<std::string> arguments;
    ExpressionWriter expressions(frame_, call, lines);
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Expr& value = call.arguments[i].value;
      arguments.push_back(call.function->parameters[i].passing == Passing::Value
                              ? expressions.value(value).text
                              : '&' + expressions.element(value->buffer, value->indices[0]).text);
    }
    frame_.can_fail = true;
    lines.list(fmt::format("if ({}(", call.function->name), arguments, ")) return 1;");
  }

  Functions& functions_;
  const Definition& definition_;
  const BufferSet written_;
  const Functions::Finder* find_ = nullptr;  // Set in a step.
  Frame frame_;
  std::map<Var, std::string> vars_;                  // Those in scope.
  std::unordered_map<Buffer, std::string> buffers_;  // Likewise, if they have a name.
  std::set<std::string> unused_;
  int parts_ = 0;
};

BufferSet written_by(const Stmt& body) {
  BufferSet written;
  visit(body, [&](const Stmt& stmt) {
    if (stmt->kind == StmtKind::Store) written.insert(stmt->buffer);
    for (size_t i = 0; i < stmt->arguments.size(); ++i) {
      if (stmt->function->parameters[i].passing != Passing::Writes) continue;
      written.insert(stmt->arguments[i].value->buffer);
    }
  });
  return written;
}

Function Functions::add(const Definition& definition) {
  return FunctionWriter(*this, definition, narrowest_index_type(definition.body)).write_kernel();
}

void Functions::add_step(const Definition& definition, const Finder& find) {
  FunctionWriter(*this, definition, DType::Int64).write_step(find);
}

std::string step_head(std::string_view name) {
  return fmt::format("KERNEL int {}(void *closure, int64_t begin, int64_t end, int64_t worker) {{",
                     name);
}

}  // namespace plait::codegen::c
