#include <tracefold/core/ir/graph.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

#include <bit>
#include <ranges>

namespace tracefold {
namespace {

// ATen's own limit on the rank of most tensors.
constexpr int64_t kSymbolsPerValue = 64;
// Those that rewrites make count too.
constexpr size_t kMostValues = 2'000'000;
// Larger sizes count as unknown, so that the shape rules cannot overflow.
constexpr Dim kLargestDim = std::numeric_limits<int32_t>::max();

void collect(const Block& block, Nesting nesting, std::vector<Expr*>& exprs) {
  for (Expr* expr : block.exprs()) {
    if (nesting == Nesting::All || expr->op() != Op::Fused) {
      for (const Block* inner : expr->blocks()) collect(*inner, nesting, exprs);
    }
    exprs.push_back(expr);
  }
}

std::optional<std::pair<c10::TypeKind, int64_t>> scalar_key(const c10::IValue& constant) {
  if (constant.isNone()) return {{c10::TypeKind::NoneType, 0}};
  if (constant.isInt()) return {{c10::TypeKind::IntType, constant.toInt()}};
  if (constant.isBool()) return {{c10::TypeKind::BoolType, constant.toBool()}};
  if (constant.isDouble()) return {{c10::TypeKind::FloatType, std::bit_cast<int64_t>(constant.toDouble())}};
  return std::nullopt;
}

}  // namespace

ExprSpec ExprSpec::like(const Expr& expr, Values operands) {
  ExprSpec spec{expr.op(), std::move(operands), expr.attrs(), {}, expr.origin(), expr.precision()};
  for (const Value* result : expr.results()) spec.result_types.push_back(result->facts().type);
  return spec;
}

Graph::Graph() : body_(&new_block(nullptr)) {}

std::vector<Expr*> Graph::exprs(Nesting nesting) const {
  std::vector<Expr*> exprs;
  exprs.reserve(exprs_.size());
  collect(*body_, nesting, exprs);
  return exprs;
}

Value* Graph::new_value(Block* block, Facts facts) {
  if (values_.size() == kMostValues)
    fail("a graph may have at most {} values; optimize the model in parts", kMostValues);
  Value* value = &values_.emplace_back();
  value->id_ = values_.size() - 1;
  value->block_ = block;
  set_facts(value, std::move(facts));
  return value;
}

Block& Graph::new_block(Expr* owner) {
  Block& block = blocks_.emplace_back();
  block.owner_ = owner;
  block.first_ = block.terminator_ = &exprs_.emplace_back();
  block.terminator_->parent_ = &block;
  return block;
}

Block& Graph::add_block(Expr* owner) { return *owner->blocks_.emplace_back(&new_block(owner)); }

Value* Graph::add_input(Block& block, Facts facts, std::string name) {
  Value* input = block.inputs_.emplace_back(new_value(&block, std::move(facts)));
  input->name_ = std::move(name);
  return input;
}

Value* Graph::constant(const c10::IValue& constant, const std::string& name) {
  Value* fresh = nullptr;
  Value** known = &fresh;
  if (constant.isTensor()) known = &tensors_[constant.unsafeToTensorImpl()];
  if (const auto key = scalar_key(constant)) known = &scalars_[*key];
  if (*known == nullptr) {
    *known = new_value(nullptr, Facts::of(constant));
    (*known)->constant_ = constant;
  }
  if (constant.isTensor() && (*known)->name_.empty()) (*known)->name_ = name;
  return *known;
}

Expr* Graph::insert(Expr* before, ExprSpec spec) {
  Expr* expr = &exprs_.emplace_back();
  expr->op_ = spec.op;
  expr->attrs_ = std::holds_alternative<NoAttrs>(spec.attrs) ? info(spec.op).attrs : spec.attrs;
  if (expr->callee() != nullptr) expr->op_ = expr->callee()->op();
  expr->origin_ = std::move(spec.origin);
  expr->precision_ = spec.precision;
  expr->parent_ = before->parent_;
  expr->next_ = before;
  expr->previous_ = std::exchange(before->previous_, expr);
  (expr->previous_ != nullptr ? expr->previous_->next_ : expr->parent_->first_) = expr;

  for (Value* operand : spec.operands) add_operand(expr, operand);
  for (const c10::TypePtr& type : spec.result_types) {
    expr->results_.emplace_back(new_value(expr->parent_, {.type = type}))->producer_ = expr;
  }
  check_signature(*expr);
  infer_facts(*expr);
  return expr;
}

void Graph::erase(Expr* expr) {
  for (const Value* result : expr->results_) {
    if (!result->uses_.empty()) fail("{} was erased while its result was still read", describe(*expr));
  }
  for (const Block* block : expr->blocks_) {
    for (size_t slot = 0; slot < block->outputs().size(); ++slot) unlink(block->terminator_, slot);
    const std::vector<Expr*> contents = block->exprs();
    for (Expr* inner : contents | std::views::reverse) erase(inner);
  }
  for (size_t slot = 0; slot < expr->operands_.size(); ++slot) unlink(expr, slot);
  (expr->previous_ != nullptr ? expr->previous_->next_ : expr->parent_->first_) = expr->next_;
  expr->next_->previous_ = expr->previous_;
  expr->parent_ = nullptr;
}

void Graph::release_unread_constants() {
  std::erase_if(tensors_, [](const auto& entry) {
    if (!entry.second->uses_.empty()) return false;
    entry.second->constant_ = c10::IValue();
    return true;
  });
}

void Graph::link(Expr* expr, size_t slot) {
  Uses& uses = expr->operands_[slot]->uses_;
  expr->use_indices_[slot] = uses.size();
  uses.push_back({expr, static_cast<uint32_t>(slot)});
}

void Graph::unlink(Expr* expr, size_t slot) {
  Uses& uses = expr->operands_[slot]->uses_;
  const uint32_t index = expr->use_indices_[slot];
  uses[index] = uses.back();
  uses[index].reader->use_indices_[uses[index].slot] = index;
  uses.pop_back();
}

void Graph::add_operand(Expr* expr, Value* operand) {
  expr->operands_.push_back(operand);
  expr->use_indices_.push_back(0);
  link(expr, expr->operands_.size() - 1);
}

void Graph::set_operand(Expr* expr, size_t slot, Value* operand) {
  unlink(expr, slot);
  expr->operands_[slot] = operand;
  link(expr, slot);
}

void Graph::replace_uses(Value* from, Value* to, const Expr* except) {
  for (const Use use : Uses(from->uses_)) {
    if (use.reader != except) set_operand(use.reader, use.slot, to);
  }
}

void Graph::set_pins(Value* value, Pins pins) {
  value->pins_ = pins;
  if (pins.shapeless) set_facts(value, value->facts_);
}

void Graph::set_facts(Value* value, Facts facts) {
  if (value->pins_.shapeless || facts.shape.min_rank() > kSymbolsPerValue) facts = {.type = facts.type};
  Dim symbol = kUnknownDim - (value->id_ * kSymbolsPerValue);
  for (Dim& dim : facts.shape.dims) {
    --symbol;
    if (dim == kUnknownDim || dim > kLargestDim) dim = symbol;
  }
  value->facts_ = std::move(facts);
}

void Graph::swap_tensor(Value* constant, at::Tensor tensor) {
  tensors_.erase(constant->constant_.unsafeToTensorImpl());
  tensors_[tensor.unsafeGetTensorImpl()] = constant;
  constant->constant_ = std::move(tensor);
}

}  // namespace tracefold
