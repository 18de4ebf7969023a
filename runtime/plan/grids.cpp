#include <tracefold/runtime/plan/grids.h>

namespace tracefold::runtime {

kernels::Grid grid_of(const QuantizeAttrs& attrs) {
  if (attrs.is_dynamic()) return {};
  return {static_cast<float>(attrs.scale), static_cast<int32_t>(attrs.zero_point), static_cast<int32_t>(attrs.max)};
}

kernels::Grid grid_wanted_for(const Value& value) {
  const Expr* reader = nullptr;
  for (const Use& use : value.uses()) {
    if (use.reader->op() != Op::Size && std::exchange(reader, use.reader) != nullptr) return {};
  }
  if (reader == nullptr) return {};
  if (reader->op() == Op::Return && reader->parent()->owner() != nullptr)
    return grid_wanted_for(*reader->parent()->owner()->result());
  return reader->op() == Op::Quantize ? grid_of(reader->attrs<QuantizeAttrs>()) : kernels::Grid();
}

}  // namespace tracefold::runtime
