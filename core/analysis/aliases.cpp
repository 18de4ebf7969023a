#include <tracefold/core/analysis/aliases.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>

#include <algorithm>
#include <numeric>

namespace tracefold {
namespace {

// A list or a view is made just before its reader; looking further would make the analysis quadratic.
constexpr int kLookAhead = 32;

bool is_mutable(const c10::Type& type) {
  switch (type.kind()) {
    case c10::TypeKind::IntType:
    case c10::TypeKind::FloatType:
    case c10::TypeKind::ComplexType:
    case c10::TypeKind::NumberType:
    case c10::TypeKind::BoolType:
    case c10::TypeKind::StringType:
    case c10::TypeKind::NoneType:
    case c10::TypeKind::DeviceObjType:
      return false;
    case c10::TypeKind::OptionalType:
    case c10::TypeKind::TupleType:
      return std::ranges::any_of(type.containedTypes(),
                                 [](const c10::TypePtr& inner) { return is_mutable(*inner); });
    default:
      return true;
  }
}

bool is_only_returned(const Expr& expr) {
  return is_container(expr) && std::ranges::all_of(expr.result()->uses(), [](const Use& use) {
           const Expr& reader = *use.reader;
           return reader.op() == Op::Return ? reader.parent()->owner() == nullptr : is_only_returned(reader);
         });
}

bool callee_may_alias(const Expr& expr, size_t slot) {
  if (has_trait(expr, Trait::View)) return slot == 0;
  const auto holds_memory = [](const Value* result) { return is_mutable(*result); };
  return expr.callee()->may_alias(slot) && (has_effect(expr) || std::ranges::any_of(expr.results(), holds_memory));
}

void collect_returned(Expr& reader, std::vector<Use>& uses) {
  for (uint32_t slot = 0; slot < reader.operands().size(); ++slot) {
    Expr* producer = reader.operand(slot)->producer();
    if (producer != nullptr && is_only_returned(*producer)) {
      collect_returned(*producer, uses);
    } else if (is_mutable(*reader.operand(slot))) {
      uses.push_back({&reader, slot});
    }
  }
}

}  // namespace

bool is_mutable(const Value& value) {
  return is_mutable(*value.facts().type) &&
         !(value.is_constant() && (value.constant().isIntList() || value.constant().isDoubleList()));
}

bool is_transient_list(const Expr& expr) {
  if (expr.op() != Op::List) return false;
  size_t unseen = expr.result()->uses().size();
  const Expr* next = expr.next();
  for (int steps = 0; unseen > 0; ++steps, next = next->next()) {
    if (steps == kLookAhead || next->op() == Op::Return) return false;
    for (size_t slot = 0; slot < next->operands().size(); ++slot) {
      if (next->operand(slot) != expr.result()) continue;
      if (next->callee() == nullptr || next->callee()->writes(slot) || callee_may_alias(*next, slot)) return false;
      --unseen;
    }
    if (unseen > 0 && has_effect(*next)) return false;
  }
  return true;
}

bool is_read_at_once(const Expr& expr) {
  if (expr.results().size() != 1 || expr.result()->uses().size() != 1) return false;
  const Expr& reader = *expr.result()->uses().front().reader;
  const Expr* next = expr.next();
  for (int steps = 0; next != &reader; ++steps, next = next->next()) {
    if (steps == kLookAhead || has_effect(*next)) return false;
  }
  return reader.results().size() == 1 && reader.result()->facts().is_tensor() && is_fresh(reader);
}

Values aliased_operands(const Expr& expr) {
  const bool holds_all = (is_container(expr) && !is_transient_list(expr) && !is_only_returned(expr)) ||
                         expr.op() == Op::Unpack || expr.op() == Op::Attribute || expr.op() == Op::SetAttribute ||
                         expr.op() == Op::Loop;
  Values aliased;
  for (size_t slot = 0; slot < expr.operands().size(); ++slot) {
    if (!is_mutable(*expr.operand(slot))) continue;
    if (holds_all ||
        (expr.callee() != nullptr ? callee_may_alias(expr, slot) : slot == 0 && has_trait(expr, Trait::View))) {
      aliased.push_back(expr.operand(slot));
    }
  }
  return aliased;
}

Values written_operands(const Expr& expr) {
  Values written;
  for (size_t slot = 0; slot < expr.operands().size(); ++slot) {
    const bool writes = expr.op() == Op::SetAttribute || (expr.callee() != nullptr && expr.callee()->writes(slot));
    if (writes && is_mutable(*expr.operand(slot))) written.push_back(expr.operand(slot));
  }
  if (updates_statistics(expr)) written.insert(written.end(), {expr.operand(3), expr.operand(4)});
  return written;
}

size_t count_readers(const Value& value) {
  return std::ranges::count_if(value.uses(), [](const Use& use) { return use.reader->op() != Op::Size; });
}

bool is_fresh(const Expr& expr) {
  if (expr.op() == Op::If || expr.op() == Op::Loop || expr.op() == Op::Attribute) return false;
  return !has_effect(expr) && aliased_operands(expr).empty();
}

std::vector<Use> returned_uses(const Graph& graph) {
  std::vector<Use> uses;
  collect_returned(*graph.body().terminator(), uses);
  return uses;
}

AliasClasses::AliasClasses(const Graph& graph) : leaders_(graph.value_count()), members_(graph.value_count()) {
  std::iota(leaders_.begin(), leaders_.end(), 0);
  Values all = graph.inputs();
  for (const Expr* expr : graph.exprs(Nesting::ControlFlow)) {
    Values sharing = aliased_operands(*expr);
    if (!sharing.empty() && expr->op() != Op::Loop && !has_property(*expr, Property::ReturnsNew)) {
      sharing.insert(sharing.end(), expr->results().begin(), expr->results().end());
      unite(sharing);
    }
    if (expr->op() != Op::Fused) unite_across_blocks(*expr);
    all.insert(all.end(), expr->operands().begin(), expr->operands().end());
    all.insert(all.end(), expr->results().begin(), expr->results().end());
    for (const Block* block : expr->blocks()) {
      all.insert(all.end(), block->inputs().begin(), block->inputs().end());
      all.insert(all.end(), block->outputs().begin(), block->outputs().end());
    }
  }
  all.insert(all.end(), graph.outputs().begin(), graph.outputs().end());
  std::vector<bool> seen(graph.value_count());
  for (Value* value : all) {
    if (seen[value->id()]) continue;
    seen[value->id()] = true;
    leaders_[value->id()] = find(value->id());
    members_[leaders_[value->id()]].push_back(value);
  }
}

uint32_t AliasClasses::find(uint32_t id) {
  while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
  return id;
}

void AliasClasses::unite(const Values& values) {
  const Value* first = nullptr;
  for (const Value* value : values) {
    if (!is_mutable(*value)) continue;
    if (first == nullptr) first = value;
    leaders_[find(value->id())] = find(first->id());
  }
}

void AliasClasses::unite_across_blocks(const Expr& expr) {
  for (size_t i = 0; i < expr.results().size(); ++i) {
    for (const Block* block : expr.blocks()) {
      if (expr.op() == Op::Loop) {
        unite({expr.results()[i], expr.operand(i + 2), block->inputs()[i + 1], block->outputs()[i + 1]});
      } else {
        unite({expr.results()[i], block->outputs()[i]});
      }
    }
  }
}

bool copies_by_layout(const Expr& expr) {
  return expr.op() == Op::Reshape || expr.op() == Op::Flatten || expr.op() == Op::Contiguous ||
         has_property(expr, Property::CopiesByLayout);
}

}  // namespace tracefold
