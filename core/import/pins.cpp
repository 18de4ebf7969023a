#include <tracefold/core/import/pins.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <unordered_set>

namespace tracefold {
namespace {

void pin(Value* value, bool Pins::* which) {
  if (value->is_constant()) return;
  Pins pins = value->pins();
  pins.*which = true;
  Graph::set_pins(value, pins);
}

// Rewrites and the runtime change strides, and `view` fails on some.
void allow_copy(Expr* expr) {
  if (expr->op() == Op::Reshape) return Graph::set_attrs(expr, ReshapeAttrs{});
  const std::string name = expr->callee() != nullptr ? expr->callee()->qualified_name() : "";
  if (name == "aten::view") Graph::set_attrs(expr, OpaqueAttrs{Callee::get("aten::reshape")});
  if (name == "aten::view_as") Graph::set_attrs(expr, OpaqueAttrs{Callee::get("aten::reshape_as")});
}

bool is_external(const Value* value) {
  return value->is_constant() || (value->producer() == nullptr && value->block()->owner() == nullptr);
}

bool is_state(const Value* value) {
  const Expr* read = value->produced_by(Op::Attribute);
  return read != nullptr && read->attrs<AttributeAttrs>().is_state;
}

// One value of each class whose memory changes.
Values written_values(const Graph& graph) {
  Values written;
  for (const Expr* expr : graph.exprs()) {
    std::ranges::copy(written_operands(*expr), std::back_inserter(written));
    if (expr->op() == Op::Attribute && is_state(expr->result()) && is_mutable(*expr->result()))
      written.push_back(expr->result());
  }
  return written;
}

Value* insert_owner(Graph& graph, Value* value) {
  return graph.insert(value->producer()->next(), {.op = Op::Own, .operands = {value}})->result();
}

const void* memory_of(const Value& constant) {
  return constant.is_constant_tensor() && constant.tensor().has_storage()
             ? constant.tensor().storage().unsafeGetStorageImpl()
             : nullptr;
}

// Pins each class once, through any of its members.
class ClassPinner {
 public:
  explicit ClassPinner(const AliasClasses& classes) : classes_(&classes) {}

  void operator()(const Value* member, bool Pins::* which) {
    if (member->pins().*which) return;
    for (Value* value : classes_->members(*member)) pin(value, which);
  }

 private:
  const AliasClasses* classes_;
};

}  // namespace

ChangingMemory::ChangingMemory(std::span<Graph* const> methods) {
  for (const Graph* graph : methods) {
    const AliasClasses classes(*graph);
    Values exposed = written_values(*graph);
    for (const auto [reader, slot] : returned_uses(*graph)) exposed.push_back(reader->operand(slot));
    std::unordered_set<uint32_t> seen;
    for (const Value* value : exposed) {
      if (!seen.insert(classes.class_of(*value)).second) continue;
      for (const Value* member : classes.members(*value)) storages_.insert(memory_of(*member));
    }
  }
  storages_.erase(nullptr);
}

bool ChangingMemory::holds(const Value& constant) const { return storages_.contains(memory_of(constant)); }

void pin_shapeless(Graph& graph) {
  Values reshaped;
  for (const Expr* expr : graph.exprs()) {
    if (expr->callee() != nullptr && expr->callee()->reshapes_in_place()) {
      std::ranges::copy(written_operands(*expr), std::back_inserter(reshaped));
    }
  }
  if (reshaped.empty()) return;
  const AliasClasses classes(graph);
  ClassPinner pin_class(classes);
  for (const Value* value : reshaped) pin_class(value, &Pins::shapeless);
}

void find_state(std::span<Graph* const> methods) {
  const ChangingMemory changing(methods);

  std::map<const void*, std::string> literals;
  for (Graph* graph : methods) {
    std::vector<Expr*> exprs = graph->exprs();
    exprs.push_back(graph->body().terminator());
    for (Expr* expr : exprs) {
      for (size_t slot = 0; slot < expr->operands().size(); ++slot) {
        Value* operand = expr->operand(slot);
        if (!changing.holds(*operand)) continue;
        if (expr->op() == Op::Attribute) {
          Graph::set_attrs(expr, AttributeAttrs{expr->attrs<AttributeAttrs>().path, true});
        } else {
          const bool is_named =
              !operand->name().empty() && std::ranges::count(std::views::values(literals), operand->name()) == 0;
          const std::string name = is_named ? operand->name() : fmt::format("literal.{}", literals.size());
          const AttributeAttrs attrs{
              literals.try_emplace(operand->tensor().unsafeGetTensorImpl(), name).first->second, true};
          Graph::set_operand(expr, slot, graph->insert(expr, {Op::Attribute, {operand}, attrs})->result());
        }
      }
    }
  }
}

void pin_written_and_shared(const Graph& graph) {
  const AliasClasses classes(graph);
  ClassPinner pin_class(classes);
  for (const Value* value : written_values(graph)) pin_class(value, &Pins::written);
  // The caller may pass one tensor twice.
  if (std::ranges::any_of(graph.inputs(), [](const Value* input) { return input->pins().written; })) {
    for (const Value* input : graph.inputs()) {
      if (is_mutable(*input)) pin_class(input, &Pins::written);
    }
  }
  std::map<uint32_t, const Value*> returned;
  for (const auto [reader, slot] : returned_uses(graph)) {
    const Value* output = reader->operand(slot);
    const bool is_second = returned.try_emplace(classes.class_of(*output), output).first->second != output;
    if (is_second || !output->facts().is_tensor() || std::ranges::any_of(classes.members(*output), is_external)) {
      pin_class(output, &Pins::aliased);
    }
  }
}

void insert_owners(Graph& graph) {
  for (Expr* expr : graph.exprs()) {
    if (copies_by_layout(*expr) && !(expr->result()->pins().layout && expr->result()->pins().written))
      allow_copy(expr);
    for (Value* result : expr->results()) {
      const Pins pins = result->pins();
      if (!pins.any() || pins.layout || pins.shapeless || !result->facts().is_tensor() || !is_fresh(*expr))
        continue;
      Value* owner = insert_owner(graph, result);
      Graph::replace_uses(result, owner, owner->producer());
      Graph::set_pins(owner, pins);
      Graph::set_pins(result, {});
    }
  }
  std::map<const Value*, Value*> owners;
  for (const auto [reader, slot] : returned_uses(graph)) {
    Value* output = reader->operand(slot);
    if (output->pins().any() || output->producer() == nullptr || output->produced_by(Op::Own) != nullptr) continue;
    Value*& owner = owners[output];
    if (owner == nullptr) owner = insert_owner(graph, output);
    Graph::set_operand(reader, slot, owner);
  }
}

void release_owners(Graph& graph) {
  const AliasClasses classes(graph);
  const auto is_taken = [](const Value* value) {
    return is_external(value) || value->pins().any() || value->produced_by(Op::Own) != nullptr;
  };
  std::set<uint32_t> claimed;
  for (Expr* expr : graph.exprs(Nesting::ControlFlow)) {
    if (expr->op() != Op::Own) continue;
    Value* operand = expr->operand(0);
    if (operand->produced_by(Op::Own) != nullptr || std::ranges::any_of(classes.members(*operand), is_taken))
      continue;
    const Pins pins = expr->result()->pins();
    if (pins.any() && (classes.members(*operand).size() > 1 || count_readers(*operand) > 1 ||
                       operand->block() != expr->parent())) {
      continue;
    }
    if (!claimed.insert(classes.class_of(*operand)).second) continue;
    Graph::set_pins(operand, pins);
    Graph::replace_uses(expr->result(), operand);
    graph.erase(expr);
  }
}

}  // namespace tracefold
