#include <tracefold/runtime/weights.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/kernels/kernels.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace tracefold::runtime {
namespace {

using kernels::round_up;

bool is_plain_float(const Value& value) {
  return value.is_constant_tensor() && value.facts().dtype == at::kFloat && value.tensor().is_cpu() &&
         value.tensor().layout() == at::kStrided && value.tensor().numel() > 0;
}

// Both packings are panels of output channels; they differ in the panels' width.
struct Layout {
  int64_t outputs;
  int64_t inputs;
  int64_t taps;
  int64_t panel;

  Layout(const at::Tensor& weight, Packing packing)
      : outputs(weight.size(0)),
        inputs(weight.size(1)),
        taps(weight.numel() / outputs / inputs),
        panel(packing == Packing::Matrix ? kernels::panel_width() : kernels::lanes()) {}

  int64_t depth() const { return inputs * taps; }
  int64_t floats() const { return round_up(outputs, kernels::lanes()) * depth(); }
  int64_t columns(int64_t first) const { return std::min(panel, outputs - first); }
  int64_t width(int64_t first) const { return round_up(columns(first), kernels::lanes()); }
};

void pack(const at::Tensor& weight, const Layout& layout, float* packed) {
  const at::Tensor source = weight.contiguous();
  std::vector<float> by_input(layout.taps > 1 ? layout.depth() * layout.panel : 0);
  for (int64_t first = 0; first < layout.outputs; first += layout.panel) {
    const int64_t width = layout.width(first);
    float* panel = packed + (first * layout.depth());
    kernels::copy({source.const_data_ptr<float>() + (first * layout.depth()), 1}, layout.depth(),
                  {layout.taps > 1 ? by_input.data() : panel, width}, layout.depth(), layout.columns(first));
    for (int64_t tap = 0; layout.taps > 1 && tap < layout.taps; ++tap) {
      kernels::copy({by_input.data() + (tap * width), layout.taps * width}, 1,
                    {panel + (tap * layout.inputs * width), width}, layout.inputs, layout.columns(first));
    }
  }
}

void unpack(const float* packed, const Layout& layout, float* weight) {
  for (int64_t output = 0; output < layout.outputs; ++output) {
    const int64_t first = output / layout.panel * layout.panel;
    const int64_t width = layout.width(first);
    kernels::copy({packed + (first * layout.depth()) + output - first, width}, layout.inputs * width,
                  {weight + (output * layout.depth()), layout.taps}, layout.inputs, layout.taps);
  }
}

}  // namespace

std::optional<Packing> packing_of(const Expr& layer) {
  if (!has_trait(layer, Trait::Layer) || !is_plain_float(*layer.operand(1))) return std::nullopt;
  const at::Tensor& weight = layer.operand(1)->tensor();
  const Value& bias = *layer.operand(2);
  if (weight.dim() < 2 ||
      !(bias.is_none() || (is_plain_float(bias) && bias.tensor().sizes() == weight.sizes().slice(0, 1))))
    return std::nullopt;
  if (layer.op() == Op::Linear) return weight.dim() == 2 ? std::optional(Packing::Matrix) : std::nullopt;
  const auto& attrs = layer.attrs<ConvAttrs>();
  if (attrs.transposed || attrs.stride.size() > 2 || weight.dim() != std::ssize(attrs.stride) + 2)
    return std::nullopt;
  if (attrs.groups == 1) return Packing::Matrix;
  const bool is_depthwise = attrs.groups == weight.size(0) && weight.size(1) == 1 &&
                            weight.numel() <= attrs.groups * kernels::kMostWindowTaps;
  return is_depthwise ? std::optional(Packing::Depthwise) : std::nullopt;
}

Weights::Weights(Graph& graph) {
  for (const Expr* expr : graph.exprs()) {
    const auto packing = packing_of(*expr);
    if (!packing) continue;
    Value* weight = expr->operand(1);
    float*& packed = packed_[{weight, *packing}];
    if (packed != nullptr) continue;
    const Layout layout(weight->tensor(), *packing);
    packed = slab_.take(layout.floats());
    pack(weight->tensor(), layout, packed);
    if (std::ranges::all_of(weight->uses(),
                            [&](const Use& use) { return use.slot == 1 && packing_of(*use.reader) == packing; })) {
      given_up_[weight] = *packing;
      graph.swap_tensor(weight, at::zeros({}, at::kFloat).expand(weight->tensor().sizes()));
    }
  }
}

const float* Weights::packed(const Expr& layer) const {
  return packed_.at({layer.operand(1), packing_of(layer).value_or(Packing::Matrix)});
}

at::Tensor Weights::original(const Value& constant) const {
  const auto found = given_up_.find(&constant);
  if (found == given_up_.end()) return constant.tensor();
  at::Tensor weight = at::empty(constant.tensor().sizes(), at::kFloat);
  unpack(packed_.at(*found), Layout(weight, found->second), weight.mutable_data_ptr<float>());
  return weight;
}

const float* Weights::derived(const Value& weight, const std::string& form, size_t floats,
                              const std::function<void(float*)>& fill) const {
  const std::scoped_lock lock(mutex_);
  const float*& known = derived_[{&weight, form}];
  if (known == nullptr) {
    float* fresh = slab_.take(floats);
    fill(fresh);
    known = fresh;
  }
  return known;
}

}  // namespace tracefold::runtime
