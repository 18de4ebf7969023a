#include <tracefold/runtime/weights/packing.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/kernels/kernels.h>

#include <ATen/ops/empty.h>

namespace tracefold::runtime {
namespace {

using kernels::round_up;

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

void pack_as(const at::Tensor& weight, const Layout& layout, float* packed) {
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

}  // namespace

bool is_plain_float(const Value& value) {
  return value.is_constant_tensor() && value.facts().dtype == at::kFloat && value.tensor().is_cpu() &&
         value.tensor().layout() == at::kStrided && value.tensor().numel() > 0;
}

std::optional<Packing> packing_of(const Expr& layer) {
  if (!has_trait(layer, Trait::Layer) || !is_plain_float(*layer.operand(1))) return std::nullopt;
  if (layer.result()->pins().layout) return std::nullopt;  // Only ATen knows the strides that it must give.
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

size_t packed_floats(const at::Tensor& weight, Packing packing) { return Layout(weight, packing).floats(); }

void pack(const at::Tensor& weight, Packing packing, float* packed) {
  pack_as(weight, Layout(weight, packing), packed);
}

at::Tensor unpack(const float* packed, Packing packing, c10::IntArrayRef sizes) {
  at::Tensor weight = at::empty(sizes, at::kFloat);
  const Layout layout(weight, packing);
  for (int64_t first = 0; first < layout.outputs; first += layout.panel) {
    const int64_t width = layout.width(first);
    const float* panel = packed + (first * layout.depth());
    float* rows = weight.mutable_data_ptr<float>() + (first * layout.depth());
    if (layout.taps == 1)
      kernels::copy({panel, 1}, width, {rows, layout.inputs}, layout.columns(first), layout.inputs);
    for (int64_t output = 0; layout.taps > 1 && output < layout.columns(first); ++output) {
      kernels::copy({panel + output, width}, layout.inputs * width, {rows + (output * layout.depth()), layout.taps},
                    layout.inputs, layout.taps);
    }
  }
  return weight;
}

// The copy kernel only moves its elements, so any word can pass for a float.
void pack_words(const at::Tensor& matrix, int64_t panel, int32_t* packed) {
  const at::Tensor words = matrix.contiguous().view(at::kFloat);
  pack_as(words, Layout(words, panel), reinterpret_cast<float*>(packed));
}

}  // namespace tracefold::runtime
