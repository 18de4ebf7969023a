#include <tracefold/runtime/weights/layer_shape.h>

#include <tracefold/core/ops/op_info.h>

namespace tracefold::runtime {
namespace {

using kernels::Format;

// Whether ATen accepts them. It has no transposed convolution with uneven padding.
bool are_valid(const ConvAttrs& attrs) {
  for (size_t i = 0; i < attrs.stride.size(); ++i) {
    if (std::min(attrs.stride[i], attrs.dilation[i]) < 1 ||
        std::min({attrs.pad_begin[i], attrs.pad_end[i], attrs.output_padding[i]}) < 0 ||
        (attrs.transposed && attrs.output_padding[i] >= std::max(attrs.stride[i], attrs.dilation[i])))
      return false;
  }
  return attrs.groups > 0 && (!attrs.transposed || attrs.pad_begin == attrs.pad_end) && !attrs.stride.empty() &&
         attrs.stride.size() <= 3;
}

}  // namespace

bool is_plain_float(const Value& value) {
  return value.is_constant_tensor() && value.facts().dtype == at::kFloat && value.tensor().is_cpu() &&
         value.tensor().layout() == at::kStrided && value.tensor().numel() > 0;
}

std::optional<LayerShape> LayerShape::of(const Expr& layer) {
  if (!has_weight(layer) || !is_plain_float(*layer.operand(1))) return std::nullopt;
  if (layer.result()->pins().layout) return std::nullopt;  // Only ATen knows the strides that it must give.
  const c10::IntArrayRef sizes = layer.operand(1)->tensor().sizes();
  const ConvAttrs* attrs = layer.op() == Op::Conv ? &layer.attrs<ConvAttrs>() : nullptr;
  const size_t rank = attrs != nullptr ? attrs->stride.size() : 0;
  if (sizes.size() != rank + 2 || (attrs != nullptr && (!are_valid(*attrs) || sizes[0] % attrs->groups != 0)))
    return std::nullopt;

  LayerShape shape{sizes[1], sizes[0]};
  if (attrs != nullptr) {
    shape = {sizes[1], sizes[0] / attrs->groups, attrs->groups, attrs->transposed, std::ssize(attrs->stride)};
    if (attrs->transposed) std::swap(shape.inputs, shape.outputs);
    for (size_t i = 0; i < rank; ++i) {
      // The dilation of one tap means nothing, except that it allows more padding of the output.
      const int64_t dilation = sizes[i + 2] == 1 && attrs->output_padding[i] == 0 ? 1 : attrs->dilation[i];
      shape.sweeps.at(shape.sweeps.size() - rank + i) = {sizes[i + 2], attrs->stride[i], dilation,
                                                         attrs->pad_begin[i], attrs->pad_end[i]};
    }
  }
  if (layer.op() == Op::GroupedLinear) return shape;
  const Value& bias = *layer.operand(2);
  const bool takes_bias =
      bias.is_none() || (is_plain_float(bias) && bias.tensor().sizes().equals({shape.columns()}));
  return takes_bias ? std::optional(shape) : std::nullopt;
}

bool LayerShape::is_depthwise() const {
  return groups > 1 && inputs == 1 && outputs == 1 && !is_transposed && spatial_rank <= 2 &&
         depth() <= kernels::kMostWindowTaps;
}

int64_t LayerShape::groups_of_vector() const {
  return std::clamp<int64_t>(kernels::lanes() / std::max(inputs, outputs), 1, groups);
}

bool LayerShape::has_small_groups() const {
  return groups_of_vector() > 1 || (groups > 1 && inputs == kernels::lanes() && outputs == inputs);
}

bool LayerShape::has_short_taps(Format input) const {
  constexpr int64_t kFewBytes = 48;
  constexpr int64_t kFewInputsOfGroup = 4;  // Groups must first be sorted apart, which takes a copy.
  if (is_transposed) return false;
  return groups == 1 ? inputs * kernels::Encoding{input}.element_bytes() <= kFewBytes
                     : input == Format::F32 && inputs <= kFewInputsOfGroup && !has_small_groups();
}

int64_t LayerShape::joined_taps(Format input) const {
  return has_short_taps(input) && sweeps[2].dilation == 1 ? sweeps[2].taps : 1;
}

// The depthwise kernels read the very layout of small groups.
WeightLayout LayerShape::float_layout() const {
  const kernels::MicroKernel& kernel = kernels::choose_micro_kernel(
      Format::F32, {.has_small_groups = has_small_groups(),
                    .panel_width = is_pointwise() ? kernels::panel_width_for(inputs, outputs) : 0});
  WeightLayout layout = WeightLayout::of(kernel, columns(), depth() * int64_t{sizeof(float)});
  layout.panels.bundle = groups_of_vector() * outputs;
  layout.transposed_groups = is_transposed ? groups : 0;
  return layout;
}

WeightLayout LayerShape::integer_layout() const {
  const kernels::MicroKernel& kernel = kernels::choose_micro_kernel(Format::U8, {Format::I8});
  const int64_t length = joined_taps(Format::U8) * inputs;
  WeightLayout layout =
      WeightLayout::of(kernel, columns(), depth() / length * kernels::round_up(length, kernel.unit_bytes));
  layout.panels.bundle = outputs;
  layout.segment_length = length;
  layout.transposed_groups = is_transposed ? groups : 0;
  return layout;
}

}  // namespace tracefold::runtime
