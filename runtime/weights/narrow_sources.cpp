#include <tracefold/runtime/weights/narrow_sources.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/runtime/weights/narrow_weight.h>

namespace tracefold::runtime {
namespace {

// Bytes that meet bytes have kernels of their own.
bool has_narrow_kernel(const Expr& source, const Use& use) {
  const Expr& reader = *use.reader;
  if (reader.parent()->owner() != nullptr || reader.results().empty() || reader.result()->pins().layout)
    return false;
  if (reader.op() != Op::Linear)
    return use.slot == 0 && reader.callee() != nullptr && reader.callee()->is_aten("embedding");
  const Value& bias = *reader.operand(2);
  return use.slot == 1 &&
         (bias.is_none() || (bias.shape().rank() == 1 && bias.shape().at(0) == source.result()->shape().at(0))) &&
         (source.op() == Op::Decompress || reader.operand(0)->produced_by(Op::Quantize) == nullptr);
}

// The stored tensors, and the number of columns.
using Key = std::pair<std::array<const void*, 3>, int64_t>;

Key key_of(const Expr& source) {
  Key key{{}, source.result()->shape().at(1)};
  std::ranges::transform(source.operands(), key.first.begin(), [](const Value* part) {
    return part->is_constant_tensor() ? part->constant().unsafeToTensorImpl() : nullptr;
  });
  return key;
}

}  // namespace

std::vector<NarrowSources> find_narrow_sources(std::span<Graph> graphs) {
  std::vector<NarrowSources> all;
  std::map<Key, size_t> places;
  for (Graph& graph : graphs) {
    for (Expr* expr : graph.body().exprs()) {
      if (!NarrowWeight::can_hold(*expr) || expr->result()->pins().any()) continue;
      const Uses& uses = expr->result()->uses();
      if (!std::ranges::all_of(uses, [&](const Use& use) { return has_narrow_kernel(*expr, use); })) continue;
      const auto [place, is_new] = places.try_emplace(key_of(*expr), all.size());
      NarrowSources& sources = is_new ? all.emplace_back() : all[place->second];
      sources.exprs.emplace_back(&graph, expr);
      if (std::ranges::any_of(uses, [](const Use& use) { return use.reader->op() == Op::Linear; }))
        sources.is_multiplied = true;
    }
  }
  return all;
}

}  // namespace tracefold::runtime
