#include <tracefold/runtime/convolution/dense_layer.h>

namespace tracefold::runtime {
namespace {

// Whether ATen accepts them.
bool are_valid(const ConvAttrs& attrs) {
  for (size_t i = 0; i < attrs.stride.size(); ++i) {
    if (std::min(attrs.stride[i], attrs.dilation[i]) < 1 ||
        std::min({attrs.pad_begin[i], attrs.pad_end[i], attrs.output_padding[i]}) < 0 ||
        (attrs.transposed && attrs.output_padding[i] >= std::max(attrs.stride[i], attrs.dilation[i])))
      return false;
  }
  return attrs.groups > 0 && !attrs.stride.empty() && attrs.stride.size() <= 3;
}

}  // namespace

bool is_well_formed(const Expr& conv) {
  const auto& attrs = conv.attrs<ConvAttrs>();
  const Value& weight = *conv.operand(1);
  return are_valid(attrs) && is_plain_float(weight) && weight.tensor().dim() == std::ssize(attrs.stride) + 2 &&
         weight.tensor().size(0) % attrs.groups == 0;
}

at::Tensor by_group(const at::Tensor& weight, const ConvAttrs& attrs) {
  const at::Tensor grouped = weight.contiguous().unflatten(0, {attrs.groups, -1});
  return attrs.transposed ? grouped.transpose(1, 2) : grouped;
}

std::optional<Dims> result_sizes(const Expr& conv, const Dims& input) {
  const auto& attrs = conv.attrs<ConvAttrs>();
  const c10::IntArrayRef weight = conv.operand(1)->tensor().sizes();
  if (input.size() != weight.size() || input[1] != (attrs.transposed ? weight[0] : weight[1] * attrs.groups))
    return std::nullopt;
  Dims sizes{input[0], attrs.transposed ? weight[1] * attrs.groups : weight[0]};
  for (size_t i = 0; i < attrs.stride.size(); ++i) {
    const int64_t lost = (attrs.dilation[i] * (weight[i + 2] - 1)) - attrs.pad_begin[i] - attrs.pad_end[i];
    const int64_t size = input[i + 2];
    if (attrs.transposed) {
      sizes.push_back(((size - 1) * attrs.stride[i]) + lost + attrs.output_padding[i] + 1);
    } else {
      sizes.push_back(size > lost ? ((size - lost - 1) / attrs.stride[i]) + 1 : 0);
    }
  }
  return std::ranges::min(sizes) > 0 ? std::optional(sizes) : std::nullopt;
}

std::optional<DenseLayer> DenseLayer::of(const Expr& conv, const Weights& weights) {
  if (!is_well_formed(conv)) return std::nullopt;
  const DenseLayer layer(conv, weights);
  const Value& bias = *conv.operand(2);
  const bool takes_bias =
      bias.is_none() ||
      (is_plain_float(bias) && bias.tensor().sizes().equals({layer.outputs() * layer.attrs().groups}));
  return takes_bias ? std::optional(layer) : std::nullopt;
}

DenseLayer::DenseLayer(const Expr& conv, const Weights& weights)
    : expr_(&conv),
      weights_(&weights),
      inputs_(conv.operand(1)->tensor().size(1)),
      outputs_(conv.operand(1)->tensor().size(0) / attrs().groups) {
  if (attrs().transposed) std::swap(inputs_, outputs_);
  const size_t rank = attrs().stride.size();
  for (size_t i = 0; i < rank; ++i) {
    sweeps_.at(sweeps_.size() - rank + i) = {conv.operand(1)->tensor().sizes()[i + 2], attrs().stride[i],
                                             attrs().dilation[i], attrs().pad_begin[i], attrs().pad_end[i]};
  }
}

int64_t DenseLayer::groups_of_bundle() const {
  return std::clamp<int64_t>(kernels::lanes() / std::max(inputs_, outputs_), 1, attrs().groups);
}

bool DenseLayer::has_narrow_groups() const {
  return groups_of_bundle() > 1 || (attrs().groups > 1 && inputs_ == kernels::lanes() && outputs_ == inputs_);
}

const float* DenseLayer::panels() const {
  if (packing_of(*expr_) == Packing::Matrix) return weights_->packed(*expr_);
  const Value& weight = *expr_->operand(1);
  const int64_t groups = attrs().groups;
  const int64_t floats = kernels::round_up(columns_of_bundle(), kernels::lanes()) * panel_rows();
  const std::string form =
      fmt::format("{} groups of {} outputs{}", groups, outputs_, attrs().transposed ? ", transposed" : "");
  return weights_->derived<float>(
      weight, form, kernels::ceil_div(groups, groups_of_bundle()) * floats, [&](float* packed) {
        for (const at::Tensor& bundle : by_group(weights_->original(weight), attrs()).split(groups_of_bundle()))
          pack(bundle.flatten(0, 1), Packing::Matrix, std::exchange(packed, packed + floats));
      });
}

const float* DenseLayer::bias() const {
  const Value& vector = *expr_->operand(2);
  const int64_t bundles = kernels::ceil_div(attrs().groups, groups_of_bundle());
  const int64_t padded = kernels::round_up(columns_of_bundle(), kernels::lanes());
  const std::string form = fmt::format("{} bundles of {}", bundles, columns_of_bundle());
  return weights_->derived<float>(vector, form, bundles * padded, [&](float* floats) {
    if (vector.is_none()) return;
    for (const at::Tensor& bundle : vector.tensor().contiguous().split(columns_of_bundle()))
      std::copy_n(bundle.const_data_ptr<float>(), bundle.numel(), std::exchange(floats, floats + padded));
  });
}

}  // namespace tracefold::runtime
