#include <tracefold/runtime/plan/value_table.h>

#include <tracefold/core/analysis/aliases.h>

namespace tracefold::runtime {
namespace {

kernels::Encoding encoding_wanted_for(const Value& value) {
  if (count_readers(value) != 1 || value.pins().any()) return {};
  const auto* use =
      std::ranges::find(value.uses(), Op::Quantize, [](const Use& some) { return some.reader->op(); });
  return use != value.uses().end() ? encoding_of(use->reader->attrs<QuantizeAttrs>()) : kernels::Encoding();
}

// The first of a concat's operands, or the value whose channels were split into the first few. And their count.
std::pair<const Value*, size_t> first_whole(std::span<Value* const> operands) {
  const Expr* split = operands.front()->produced_by(Op::Split);
  const bool is_rejoined = split != nullptr && split->attrs<SplitAttrs>().axis == 1 &&
                           std::ranges::mismatch(split->results(), operands).in1 == split->results().end();
  if (is_rejoined) return {split->operand(0), split->results().size()};
  return {operands.front(), 1};
}

}  // namespace

bool is_operand_list(const Expr& expr) {
  return expr.op() == Op::List &&
         std::ranges::all_of(expr.result()->uses(), [](const Use& use) { return use.reader->callee() != nullptr; });
}

Values inputs_of(const Expr& expr) {
  Values inputs;
  const auto add = [&](Value* value) {
    if (!value->is_constant() && std::ranges::count(inputs, value) == 0) inputs.push_back(value);
  };
  for (Value* operand : expr.operands()) {
    const bool is_list = operand->producer() != nullptr && is_operand_list(*operand->producer());
    std::ranges::for_each(is_list ? operand->producer()->operands() : Values{operand}, add);
  }
  return inputs;
}

kernels::Encoding encoding_of(const QuantizeAttrs& attrs) {
  if (attrs.is_dynamic()) return {};
  return {kernels::Format::U8, static_cast<float>(attrs.scale), static_cast<int32_t>(attrs.zero_point),
          static_cast<int32_t>(attrs.max)};
}

ValueTable::ValueTable(const Graph& graph, std::span<const Group> groups) : entries_(graph.value_count()) {
  for (const Value* output : graph.outputs()) {
    entries_[output->id()].is_output = entries_[output->id()].is_returned = true;
    const Expr* own = output->produced_by(Op::Own);
    if (own != nullptr && own->operand(0)->uses().size() == 1) entries_[own->operand(0)->id()].is_returned = true;
  }
  for (const Expr* expr : graph.body().exprs()) {
    for (const Value* result : expr->results()) entries_[result->id()].encoding = encoding_wanted_for(*result);
  }
  add_constants(graph);
  assign_slots(graph, groups);
  find_homes(graph);
}

void ValueTable::add_constants(const Graph& graph) {
  std::vector<Expr*> exprs = graph.body().exprs();
  exprs.push_back(graph.body().terminator());
  std::unordered_set<const Value*> seen;
  for (const Expr* expr : exprs) {
    for (const Value* operand : expr->operands()) {
      if (!operand->is_constant() || !seen.insert(operand).second) continue;
      entries_[operand->id()].slot = constants_.size();
      constants_.push_back(bind_constant(operand->constant()));
    }
  }
}

// One step may take a whole group, so a slot is free again only after the group of its value's last reader.
void ValueTable::assign_slots(const Graph& graph, std::span<const Group> groups) {
  std::vector<bool> is_read_later(graph.value_count());
  for (const Group& group : groups | std::views::reverse) {
    for (const Expr* part : group.parts | std::views::reverse) {
      Values touched = inputs_of(*part);
      touched.append(part->results());
      Values& dying = dying_.emplace_back();
      for (Value* value : touched) {
        if (!is_read_later[value->id()] && !entries_[value->id()].is_output) dying.push_back(value);
        is_read_later[value->id()] = true;
      }
    }
  }
  std::ranges::reverse(dying_);

  c10::SmallVector<uint32_t> free;
  const auto assign = [&](const Value* value) {
    entries_[value->id()].slot = free.empty() ? slot_count_++ : free.pop_back_val();
  };
  std::ranges::for_each(graph.inputs(), assign);
  size_t next = 0;
  for (const Group& group : groups) {
    for (const Expr* part : group.parts) std::ranges::for_each(part->results(), assign);
    for (const Values& dying :
         std::span(dying_).subspan(std::exchange(next, next + group.parts.size()), group.parts.size())) {
      for (const Value* value : dying) free.push_back(entries_[value->id()].slot);
    }
  }
}

// A step may also write the result of the quantize that alone reads its own.
void ValueTable::place(const Value& value, const Value* home, int64_t first_channel) {
  Entry& entry = entries_[value.id()];
  if (entry.home != nullptr || value.is_constant()) return;
  entry.home = home;
  entry.first_channel = first_channel;
  const Expr* quantize = value.produced_by(Op::Quantize);
  if (quantize != nullptr && (*this)[*quantize->operand(0)].encoding.has_bytes() &&
      quantize->operand(0)->produced_by(Op::MaxPool) == nullptr)
    place(*quantize->operand(0), home, first_channel);
}

// The last concat chooses first. In a dense block it holds the operands of all earlier ones, which become views of
// it.
void ValueTable::find_homes(const Graph& graph) {
  const std::vector<Expr*> exprs = graph.body().exprs();
  for (const Expr* concat : exprs | std::views::reverse) {
    if (concat->op() != Op::Concat) continue;
    const Shape& shape = concat->result()->shape();
    if (shape.min_rank() < 3 || shape.index_of(concat->attrs<AxisAttrs>().axis) != 1 || shape.open ||
        !is_number(shape.at(1)))
      continue;
    place(*concat->result(), concat->result(), 0);
    Entry next = (*this)[*concat->result()];
    for (std::span<Value* const> rest = concat->operands(); !rest.empty();) {
      const auto [value, count] = first_whole(rest);
      place(*value, next.home, next.first_channel);
      for (const Value* operand : rest.first(count)) next.first_channel += operand->shape().at(1);
      rest = rest.subspan(count);
    }
  }
}

}  // namespace tracefold::runtime
