#include <tracefold/core/analysis/reach.h>

#include <tracefold/core/analysis/aliases.h>

namespace tracefold {
namespace {

const Expr* source_of(const Value& value) {
  return value.producer() != nullptr ? value.producer() : value.block()->owner();
}

Values feeders(const Value& value, const Expr& source) {
  if (source.op() == Op::Fused) {
    const Block& block = *source.blocks().front();
    if (value.producer() != nullptr) return block.outputs();
    return {source.operand(std::ranges::find(block.inputs(), &value) - block.inputs().begin())};
  }
  Values values = source.operands();
  for (const Block* block : source.blocks()) values.append(block->outputs());
  return values;
}

}  // namespace

std::vector<const Expr*> trace_back(const Graph& graph, const std::function<Values(const Expr&)>& watched_by,
                                    const std::function<bool(const Expr&)>& stops_at) {
  std::vector<const Expr*> watchers(graph.value_count());
  Values pending;
  const auto mark = [&](const Values& values, const Expr* watcher) {
    for (Value* value : values) {
      if (value->is_constant() || watchers[value->id()] != nullptr) continue;
      watchers[value->id()] = watcher;
      pending.push_back(value);
    }
  };
  Values stored;  // What writes put into memory; any written value may hold it.
  for (const Expr* expr : graph.exprs()) {
    mark(watched_by(*expr), expr);
    if (!written_operands(*expr).empty()) stored.append(expr->operands());
  }
  mark(watched_by(*graph.body().terminator()), graph.body().terminator());
  while (!pending.empty()) {
    const Value* value = pending.pop_back_val();
    const Expr* source = source_of(*value);
    if (source != nullptr && source->op() != Op::Size && !stops_at(*source))
      mark(feeders(*value, *source), watchers[value->id()]);
    if (value->pins().written) mark(std::exchange(stored, {}), watchers[value->id()]);
  }
  return watchers;
}

}  // namespace tracefold
