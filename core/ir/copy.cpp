#include <tracefold/core/ir/copy.h>

#include <tracefold/core/ops/op_info.h>

#include <algorithm>

namespace tracefold {
namespace {

// Symbols belong to the values of one graph.
Facts without_symbols(Facts facts) {
  for (Dim& dim : facts.shape.dims) dim = std::max(dim, kUnknownDim);
  return facts;
}

}  // namespace

Value* Copier::operator[](const Value* original) {
  if (original->is_constant() && !copies_.contains(original)) {
    map(original, target_->constant(original->constant(), original->name()));
  }
  return copies_.at(original);
}

Expr* Copier::copy(const Expr& original, Expr* before) {
  Values operands;
  for (const Value* operand : original.operands()) operands.push_back((*this)[operand]);
  Expr* expr = target_->insert(before, ExprSpec::like(original, std::move(operands)));
  for (const Block* block : original.blocks()) copy(*block, target_->add_block(expr));
  if (!original.blocks().empty()) infer_facts(*expr);
  for (size_t i = 0; i < original.results().size(); ++i) {
    Graph::set_pins(expr->results()[i], original.results()[i]->pins());
    map(original.results()[i], expr->results()[i]);
  }
  return expr;
}

void Copier::copy(const Block& original, Block& target) {
  for (const Value* input : original.inputs()) {
    map(input, target_->add_input(target, without_symbols(input->facts()), input->name()));
    Graph::set_pins(target.inputs().back(), input->pins());
  }
  for (const Expr* expr : original.exprs()) copy(*expr, target.terminator());
  for (const Value* output : original.outputs()) Graph::add_operand(target.terminator(), (*this)[output]);
}

void Copier::copy_contents(const Expr& fused, Expr* before) {
  const Block& block = *fused.blocks().front();
  for (size_t i = 0; i < block.inputs().size(); ++i) map(block.inputs()[i], (*this)[fused.operand(i)]);
  for (const Expr* expr : block.exprs()) copy(*expr, before);
  map(fused.result(), (*this)[block.outputs().front()]);
}

Graph clone(const Graph& graph) {
  Graph copy;
  Copier copier(copy);
  copier.copy(graph.body(), copy.body());
  for (const auto& [input, shape] : graph.example_shapes()) copy.example_shapes()[copier[input]] = shape;
  return copy;
}

Extract extract(std::span<Expr* const> exprs, const Values& outputs) {
  Extract extract;
  Block& body = extract.graph.body();
  Copier copier(extract.graph);
  for (const Expr* expr : exprs) {
    for (Value* operand : expr->operands()) {
      if (copier.knows(operand)) continue;
      copier.map(operand, extract.graph.add_input(body, without_symbols(operand->facts())));
      extract.inputs.push_back(operand);
    }
    copier.copy(*expr, body.terminator());
  }
  for (const Value* output : outputs) Graph::add_operand(body.terminator(), copier[output]);
  return extract;
}

void unfuse(Graph& graph, Expr* fused) {
  Copier copier(graph);
  for (Value* operand : fused->operands()) copier.map(operand, operand);
  copier.copy_contents(*fused, fused);
  if (fused->result()->pins().any()) Graph::set_pins(copier[fused->result()], fused->result()->pins());
  Graph::replace_uses(fused->result(), copier[fused->result()]);
  graph.erase(fused);
}

}  // namespace tracefold
