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

  Layout(const at::Tensor& weight, int64_t panel_width)
      : outputs(weight.size(0)),
        inputs(weight.size(1)),
        taps(weight.numel() / outputs / inputs),
        panel(panel_width) {}
  Layout(const at::Tensor& weight, Packing packing)
      : Layout(weight, packing == Packing::Matrix ? kernels::panel_width() : kernels::lanes()) {}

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

at::Tensor placeholder(c10::IntArrayRef sizes) { return at::zeros({}, at::kFloat).expand(sizes); }

// Whether all that reads its elements is a layer that takes it packed, and in one way.
bool is_only_packed(const Value& weight) {
  std::optional<Packing> agreed;
  return std::ranges::all_of(weight.uses(), [&](const Use& use) {
    if (use.reader->op() == Op::Fused) return use.reader->blocks().front()->inputs()[use.slot]->uses().empty();
    const auto packing = use.slot == 1 ? packing_of(*use.reader) : std::nullopt;
    return packing && std::exchange(agreed, packing).value_or(*packing) == packing;
  });
}

at::Tensor dequantized(const std::array<at::Tensor, 3>& parts) {
  const auto& [values, scale, zero_point] = parts;
  return (zero_point.defined() ? values.sub(zero_point) : values).mul(scale);
}

// Nothing unless they are signed bytes without a zero point, whose scale varies at most along the outputs.
std::optional<IntegerWeight> as_integer_weight(const Expr& layer, const std::array<at::Tensor, 3>& parts) {
  const auto& [values, scale, zero_point] = parts;
  const ConvAttrs attrs = layer.op() == Op::Conv ? layer.attrs<ConvAttrs>() : ConvAttrs();
  const int64_t axis = attrs.transposed ? 1 : 0;
  if (values.scalar_type() != at::kChar || zero_point.defined() || values.dim() < 2) return std::nullopt;
  const bool is_by_output = scale.dim() == values.dim() - axis && scale.numel() == scale.size(0);
  if (scale.numel() != 1 && !is_by_output) return std::nullopt;
  return IntegerWeight{values,
                       scale.flatten().expand({values.size(axis)}).repeat({attrs.transposed ? attrs.groups : 1})};
}

// Fused expressions read the constant directly, as they do any other.
void replace_by_constant(Value* value, Value* constant) {
  for (const Use& use : value->uses()) {
    if (use.reader->op() == Op::Fused)
      Graph::replace_uses(use.reader->blocks().front()->inputs()[use.slot], constant);
  }
  Graph::replace_uses(value, constant);
}

}  // namespace

void pack_panels(const at::Tensor& matrix, int64_t panel, float* packed) {
  pack(matrix, Layout(matrix, panel), packed);
}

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

bool is_stored_weight(const Expr& expr) {
  if (expr.op() != Op::Dequantize) return false;
  const Value& values = *expr.operand(0);
  return values.is_constant_tensor() && values.tensor().is_cpu() && is_plain_float(*expr.operand(1)) &&
         (expr.operand(2)->is_none() || is_plain_float(*expr.operand(2))) &&
         proven_equal(values.shape(), expr.result()->shape());
}

void Weights::expand_integers(Graph& graph) {
  std::map<std::tuple<const Value*, Ints, std::vector<float>>, Value*>
      known;  // Layers that share integers share a constant.
  for (Expr* expr : graph.body().exprs()) {
    if (!is_stored_weight(*expr)) continue;
    const auto part = [&](size_t slot) {
      return expr->operand(slot)->is_none() ? at::Tensor() : expr->operand(slot)->tensor().contiguous();
    };
    const std::array parts{part(0), part(1), part(2)};
    const std::span scales(parts[1].const_data_ptr<float>(), parts[1].numel());
    Value* own = nullptr;
    Value*& constant = parts[2].defined()
                           ? own
                           : known[{expr->operand(0), parts[1].sizes().vec(), {scales.begin(), scales.end()}}];
    if (constant == nullptr) constant = graph.constant(placeholder(parts[0].sizes()), expr->operand(0)->name());
    quantized_[constant] = parts;
    replace_by_constant(expr->result(), constant);
    graph.erase(expr);
  }
  for (const auto& [constant, parts] : quantized_) {
    for (const auto [reader, slot] : constant->uses()) {
      const bool is_weight = has_trait(*reader, Trait::Layer) && slot == 1;
      if (const auto weight = is_weight ? as_integer_weight(*reader, parts) : std::nullopt)
        integers_.emplace(reader, *weight);
    }
    if (!is_only_packed(*constant)) graph.swap_tensor(constant, dequantized(parts));
  }
}

Weights::Weights(Graph& graph) {
  expand_integers(graph);
  for (const Expr* expr : graph.exprs()) {
    const auto packing = packing_of(*expr);
    if (!packing || quantized_.contains(expr->operand(1))) continue;
    Value* weight = expr->operand(1);
    float*& packed = packed_[{weight, *packing}];
    if (packed != nullptr) continue;
    const Layout layout(weight->tensor(), *packing);
    packed = slab_.take(layout.floats());
    pack(weight->tensor(), layout, packed);
    if (is_only_packed(*weight)) {
      given_up_[weight] = *packing;
      graph.swap_tensor(weight, placeholder(weight->tensor().sizes()));
    }
  }
}

const float* Weights::packed(const Expr& layer) const {
  const Value& weight = *layer.operand(1);
  const Packing packing = packing_of(layer).value_or(Packing::Matrix);
  if (!quantized_.contains(&weight)) return packed_.at({&weight, packing});
  const Layout layout(weight.tensor(), packing);
  return derived(weight, fmt::format("panels of {}", layout.panel), layout.floats(),
                 [&](float* panels) { pack(original(weight), layout, panels); });
}

const IntegerWeight* Weights::integers(const Expr& layer) const {
  const auto found = integers_.find(&layer);
  return found != integers_.end() ? &found->second : nullptr;
}

at::Tensor Weights::original(const Value& constant) const {
  if (const auto parts = quantized_.find(&constant); parts != quantized_.end()) return dequantized(parts->second);
  const auto found = given_up_.find(&constant);
  if (found == given_up_.end()) return constant.tensor();
  at::Tensor weight = at::empty(constant.tensor().sizes(), at::kFloat);
  unpack(packed_.at(*found), Layout(weight, found->second), weight.mutable_data_ptr<float>());
  return weight;
}

const float* Weights::derived(const Value& weight, const std::string& form, size_t floats,
                              const std::function<void(float*)>& fill) const {
  std::unique_lock finding(mutex_);
  Derived& entry = derived_[{&weight, form}];
  if (entry.floats == nullptr) entry.floats = slab_.take(floats);
  finding.unlock();

  const std::scoped_lock filling(entry.mutex);
  if (!entry.is_filled) fill(entry.floats);
  entry.is_filled = true;
  return entry.floats;
}

size_t Weights::packed_bytes() const {
  const std::scoped_lock lock(mutex_);
  return slab_.taken_bytes();
}

}  // namespace tracefold::runtime
