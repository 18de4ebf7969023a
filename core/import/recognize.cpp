#include <tracefold/core/import/recognize.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/spellings.h>
#include <tracefold/core/import/transformers.h>
#include <tracefold/core/ops/op_info.h>

#include <algorithm>

namespace tracefold {
namespace {

void replace(Graph& graph, Expr& expr, const Values& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    Graph::set_pins(results[i], expr.results()[i]->pins());
    Graph::replace_uses(expr.results()[i], results[i]);
  }
  graph.erase(&expr);
  for (const Value* operand : expr.operands()) {
    // Such as the list of a concat, or the comparison of a threshold.
    Expr* part = operand->producer();
    const bool was_absorbed = part != nullptr && (part->op() == Op::List || calls_aten(*part, "gt"));
    if (was_absorbed && part->parent() != nullptr && operand->uses().empty()) graph.erase(part);
  }
}

void fold_list(Graph& graph, Expr& list) {
  const auto only_reads = [](const Use& use) {
    const Callee* callee = use.reader->callee();
    return callee != nullptr && callee->schema() != nullptr && callee->name().starts_with("aten::") &&
           callee->schema()->arguments()[use.slot].alias_info() == nullptr;
  };
  if (!std::ranges::all_of(list.operands(), &Value::is_immediate) ||
      !std::ranges::all_of(list.result()->uses(), only_reads)) {
    return;
  }
  const c10::TypePtr element = list.result()->facts().type->containedType(0);
  if (element->kind() != c10::TypeKind::IntType && element->kind() != c10::TypeKind::FloatType) return;
  const c10::impl::GenericList numbers(element);
  for (const Value* number : list.operands()) numbers.push_back(number->constant());
  Graph::replace_uses(list.result(), graph.constant(numbers));
  graph.erase(&list);
}

// ATen returns the pieces as a list; the core op has a result for each.
void recognize_split(Graph& graph, Expr& unpack) {
  Expr* split = unpack.operand(0)->produced_by(Op::Opaque);
  if (split == nullptr || !split->callee()->is_aten("chunk split split_with_sizes") ||
      !split->operand(0)->facts().is_tensor() || split->result()->uses().size() != 1) {
    return;
  }
  Call call(graph, *split);
  SplitAttrs attrs{.axis = call.integer(2)};
  if (call[1]->is_immediate()) {
    (split->callee()->is_aten("chunk") ? attrs.chunks : attrs.size) = call.integer(1);
    call.require(call.integer(1) > 0);
  } else {
    attrs.sizes = call.integers(1);
  }
  if (const Expr* made =
          call.make(Op::Split, {call[0]}, attrs, {unpack.results().size(), c10::TensorType::get()})) {
    replace(graph, unpack, made->results());
    graph.erase(split);
  }
}

// The pieces of an unbind are selects. Unless their number is proven, a split before them checks it.
void recognize_unbind(Graph& graph, Expr& unpack) {
  Expr* unbind = unpack.operand(0)->producer();
  if (unbind->result()->uses().size() != 1 || unpack.results().empty()) return;
  Call call(graph, *unbind);
  const int64_t axis = call.integer(1);
  const size_t count = unpack.results().size();
  const bool is_proven = std::cmp_equal(call[0]->shape().at(axis), count);
  const Expr* split = is_proven ? nullptr
                                : call.make(Op::Split, {call[0]}, SplitAttrs{axis, Ints(count, 1)},
                                            {count, c10::TensorType::get()});
  Values pieces;
  for (size_t i = 0; i < count; ++i) {
    pieces.push_back(split != nullptr ? call.make(Op::Select, {split->results()[i]}, SelectAttrs{axis, 0})
                                      : call.make(Op::Select, {call[0]}, SelectAttrs{axis, std::ssize(pieces)}));
    if (pieces.back() == nullptr) return;
  }
  replace(graph, unpack, pieces);
  graph.erase(unbind);
}

}  // namespace

void recognize(Graph& graph, Expr& expr) {
  infer_facts(expr);
  if (expr.op() == Op::List) return fold_list(graph, expr);
  if (expr.op() == Op::Unpack) {
    const Expr* source = expr.operand(0)->produced_by(Op::Opaque);
    return source != nullptr && source->callee()->is_aten("unbind") ? recognize_unbind(graph, expr)
                                                                    : recognize_split(graph, expr);
  }
  if (expr.callee() == nullptr || unnest_encoder(graph, expr)) return;

  Call call(graph, expr);
  const std::string name = expr.callee()->qualified_name();
  if (name == "aten::size.int") {
    const AxisAttrs attrs{call.integer(1)};
    if (const Expr* size = call.make(Op::Size, {call[0]}, attrs, {c10::IntType::get()}))
      replace(graph, expr, size->results());
  } else if (const Spelling* spelling = find_spelling(name)) {
    if (Value* result = (*spelling)(call)) replace(graph, expr, {result});
  }
}

}  // namespace tracefold
