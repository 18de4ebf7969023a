#include <tracefold/runtime/weights/weights.h>

#include <tracefold/core/support/forks.h>

namespace tracefold::runtime {
namespace {

Identity identity_of(const Value& constant) {
  return constant.is_constant_tensor() ? runtime::identity_of(constant.tensor()) : nullptr;
}

const auto* entry_for(const auto& map, const Value& constant) {
  const auto found = map.find(identity_of(constant));
  return found != map.end() ? &found->second : nullptr;
}

}  // namespace

Weights::Weights(std::span<Graph> graphs, GivenTensors given) : are_adopted_shared_(given.are_packed_shared) {
  std::unordered_map<const std::byte*, std::weak_ptr<const std::byte>> offered;
  for (const PackedPart& part : given.packed) offered[part.weight.panels.get()] = part.weight.panels;
  placeholders_ = pack_weights(graphs, std::move(given), slab_);
  for (const PackedPart& part : std::views::values(placeholders_.parts)) {
    const auto found = offered.extract(part.weight.panels.get());
    if (found && !found.mapped().expired()) adopted_bytes_ += part.weight.layout.panels.bytes();
  }
}

const PackedPart* Weights::part(const Value& constant) const { return entry_for(placeholders_.parts, constant); }

const Values* Weights::dequantized(const Value& constant) const {
  return entry_for(placeholders_.dequantized, constant);
}

const CompressedWeight* Weights::compressed(const Value& constant) const {
  return entry_for(placeholders_.compressed, constant);
}

bool Weights::is_placeholder(const Value& constant) const {
  return part(constant) != nullptr || dequantized(constant) != nullptr || compressed(constant) != nullptr;
}

const PackedWeight& Weights::packed(const Value& constant, const WeightLayout& layout) const {
  if (const PackedPart* known = part(constant); known != nullptr && known->weight.layout == layout)
    return known->weight;
  return derived(constant, {.kind = Form::Kind::Panels, .layout = layout},
                 [&] { return PackedWeight::of(layout, std::array{original(constant)}, slab_); });
}

const void* Weights::find_or_make(const Value& constant, const Form& form,
                                  c10::function_ref<std::shared_ptr<const void>()> make) const {
  Derived& entry = [&]() -> Derived& {
    const ForkSafeLock finding(mutex_);
    return derived_[{identity_of(constant), form}];
  }();
  const ForkSafeLock making(entry.mutex);
  if (entry.object == nullptr) entry.object = make();
  return entry.object.get();
}

}  // namespace tracefold::runtime
