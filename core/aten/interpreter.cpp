#include <tracefold/core/aten/interpreter.h>

#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

#include <ATen/core/Dict.h>
#include <ATen/core/List.h>
#include <c10/util/ScopeExit.h>

#include <array>
#include <ranges>

namespace tracefold {
namespace {

const Expr*& running_call() {
  thread_local const Expr* call = nullptr;
  return call;
}

}  // namespace

class Interpreter::Frame {
 public:
  Frame(const Interpreter& interpreter, const Observer& observer, State& state)
      : observer_(&observer),
        state_(&state),
        last_reads_(&interpreter.last_reads_),
        values_(interpreter.graph_.value_count()) {}

  Stack run(const Block& block, Stack inputs) {
    store(block.inputs(), std::move(inputs));
    for (const Expr* expr : block.exprs()) {
      store(expr->results(), execute(*expr, load(expr->operands())));
      if (const auto done = last_reads_->find(expr); done != last_reads_->end()) {
        for (const Value* value : done->second) values_[value->id()] = c10::IValue();
      }
    }
    return load(block.outputs());
  }

 private:
  Stack load(const Values& values) const {
    Stack stack;
    for (const Value* value : values)
      stack.push_back(value->is_constant() ? value->constant() : values_[value->id()]);
    return stack;
  }

  void store(const Values& values, Stack stack) {
    if (stack.size() != values.size()) fail("expected {} values, but got {}", values.size(), stack.size());
    for (size_t i = 0; i < values.size(); ++i) values_[values[i]->id()] = std::move(stack[i]);
  }

  Stack execute(const Expr& expr, Stack stack) {
    switch (expr.callee() != nullptr ? Op::Opaque : expr.op()) {
      case Op::Opaque: {
        const auto outer =
            c10::make_scope_exit([before = std::exchange(running_call(), &expr)] { running_call() = before; });
        expr.callee()->call(stack);
        if (*observer_) (*observer_)(expr, stack);
        return stack;
      }
      case Op::Size:
        return {stack[0].toTensor().size(expr.attrs<AxisAttrs>().axis)};
      case Op::Attribute:
        return {state_->try_emplace(expr.attrs<AttributeAttrs>().path, stack[0]).first->second};
      case Op::SetAttribute:
        (*state_)[expr.attrs<AttributeAttrs>().path] = stack[0];
        return {};
      case Op::If:
        return run(*expr.blocks()[stack[0].toBool() ? 0 : 1], {});
      case Op::Loop:
        return loop(*expr.blocks().front(), std::move(stack));
      case Op::Tuple:
        return {c10::ivalue::Tuple::create(std::move(stack))};
      case Op::List: {
        const c10::impl::GenericList list(expr.result()->facts().type->containedType(0));
        for (c10::IValue& element : stack) list.push_back(std::move(element));
        return {list};
      }
      case Op::Dict: {
        const c10::TypePtr& type = expr.result()->facts().type;
        const c10::impl::GenericDict dict(type->containedType(0), type->containedType(1));
        for (size_t i = 0; i + 1 < stack.size(); i += 2) dict.insert_or_assign(stack[i], stack[i + 1]);
        return {dict};
      }
      case Op::Unpack:
        return stack[0].isTuple() ? stack[0].toTupleRef().elements().vec() : stack[0].toListRef().vec();
      default:
        fail("{} has no spelling in ATen", op_name(expr));
    }
  }

  // The stack holds the trip count, then what the body returns: the condition and the carried values.
  Stack loop(const Block& body, Stack stack) {
    const int64_t trips = stack.front().toInt();
    stack.erase(stack.begin());
    for (int64_t index = 0; index < trips && stack.front().toBool(); ++index) {
      stack.front() = index;
      stack = run(body, std::move(stack));
    }
    stack.erase(stack.begin());
    return stack;
  }

  const Observer* observer_;
  State* state_;
  const std::unordered_map<const Expr*, Values>* last_reads_;
  Stack values_;
};

Interpreter::Interpreter(const Graph& graph) : graph_(clone(graph)) {
  spell_out(graph_);
  std::vector<bool> read_later(graph_.value_count());
  const std::vector<Expr*> exprs = graph_.exprs();
  for (const Expr* expr : exprs | std::views::reverse) {
    for (Value* operand : expr->operands()) {
      if (operand->is_constant() || read_later[operand->id()]) continue;
      read_later[operand->id()] = true;
      const bool stays_local = std::ranges::all_of(operand->uses(), [&](const Use& use) {
        return use.reader->parent() == operand->block() && use.reader->op() != Op::Return;
      });
      if (stays_local) last_reads_[expr].push_back(operand);
    }
  }
}

Stack Interpreter::run(Stack inputs, const Observer& observer, State* state) const {
  State fresh;
  return Frame(*this, observer, state != nullptr ? *state : fresh).run(graph_.body(), std::move(inputs));
}

const Expr* Interpreter::running() { return running_call(); }

Stack evaluate(Expr& expr, Stack inputs) {
  return Interpreter(extract(std::array{&expr}, expr.results()).graph).run(std::move(inputs));
}

}  // namespace tracefold
