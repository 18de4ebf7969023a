#include <tracefold/runtime/matrix/integers.h>

namespace tracefold::runtime {
namespace {

using kernels::Format;

at::Tensor scales_of(const PackedLayer& layer) {
  const LayerShape& shape = layer.shape();
  const at::Tensor stored = layer.weights().original(*(*layer.weights().dequantized(layer.weight()))[1]).flatten();
  return (shape.is_transposed ? stored.expand({shape.outputs}).repeat({shape.groups})
                              : stored.expand({shape.columns()}))
      .contiguous();
}

LayerShape with_merged_groups(LayerShape shape) {
  int64_t merged = shape.groups_of_vector();
  while (shape.groups % merged != 0) --merged;
  shape.groups /= merged;
  shape.inputs *= merged;
  shape.outputs *= merged;
  return shape;
}

// Puts the weights of each group on the diagonal of a larger one.
at::Tensor on_diagonal(const at::Tensor& integers, const LayerShape& from, const LayerShape& to) {
  const int64_t merged = from.groups / to.groups;
  const at::Tensor wide =
      integers.new_zeros({to.groups, merged, from.outputs, integers.size(1), merged, from.inputs});
  wide.diagonal(0, 1, 4).copy_(integers.unflatten(0, {to.groups, merged, from.outputs}).movedim(1, -1));
  return wide.view({to.columns(), -1, to.inputs});
}

// For each output of [output, segment, weight], by how much its grid must widen so that this many products fit 16
// bits.
at::Tensor coarsening_for(const at::Tensor& segments, int64_t terms) {
  constexpr int64_t kMostSum = 128;
  const at::Tensor eights = padded_to(segments, kernels::round_up(segments.size(2), 8)).unflatten(2, {-1, 2, 2, 2});
  const at::Tensor largest =
      largest_sums(eights.transpose(3, 4).reshape({segments.size(0), -1, terms})).amax(1).to(at::kFloat);
  const int64_t before_rounding = kMostSum - (terms / 2);
  return largest.div(before_rounding).masked_fill(largest.le(kMostSum), 1);
}

// Weights that need no second rounding get none for the sake of speed. The others keep 7 bits on average.
const kernels::MicroKernel& choose_kernel(const at::Tensor& segments, int64_t panel_width) {
  const auto with_terms = [&](int64_t most) -> const kernels::MicroKernel& {
    return kernels::choose_micro_kernel(
        Format::U8, {.format = Format::I8, .most_terms_in_16_bits = most, .panel_width = panel_width});
  };
  const auto mean_coarsening = [&](int64_t terms) {
    return coarsening_for(segments, terms).to(at::kDouble).mean().item<double>();
  };
  const bool may_join =
      with_terms(4).terms_in_16_bits == 4 && mean_coarsening(4) <= (mean_coarsening(2) > 1 ? 2 : 1);
  return with_terms(may_join ? 4 : 2);
}

// Unless the kernel needs other numbers, it reads the stored ones where they lie.
IntegerProduct make_product(const PackedLayer& layer) {
  const Weights& weights = layer.weights();
  const LayerShape shape = with_merged_groups(layer.shape());
  const WeightLayout layout = shape.integer_layout();
  bool is_changed = shape.groups != layer.shape().groups;
  at::Tensor segments = integers_of(layer);
  if (is_changed) segments = on_diagonal(segments, layer.shape(), shape);
  segments = segments.reshape({shape.columns(), -1, layout.segment_length});

  at::Tensor scales = scales_of(layer);
  const kernels::MicroKernel& kernel = choose_kernel(segments, layout.panels.width);
  if (kernel.terms_in_16_bits > 0) {
    const at::Tensor coarsening = coarsening_for(segments, kernel.terms_in_16_bits);
    is_changed = is_changed || coarsening.max().item<float>() > 1;
    segments = segments.div(coarsening.view({-1, 1, 1})).round().to(at::kChar);
    scales = scales.mul(coarsening);
  }
  const PackedWeight weight =
      is_changed ? PackedWeight::of_columns(
                       layout, padded_to(segments, layout.panels.column_bytes() / segments.size(1)), weights.slab())
                 : weights.packed(*weights.dequantized(layer.weight())->front(), layout);
  return {
      shape,
      {weight, scales, segments.sum(2, false, at::kInt).t().contiguous()},
      {kernel,
       {layout.panels, weight.panels.get(), shape.depth(), shape.inputs, shape.groups > 1 ? shape.outputs : 0}}};
}

}  // namespace

Requantizer::Requantizer(const kernels::Encoding& input, std::span<const float> scales,
                         std::span<const int32_t> sums)
    : offsets_(sums.size() + kernels::lanes()), scales_(offsets_.size()) {
  for (size_t i = 0; i < sums.size(); ++i) {
    offsets_[i] = -input.zero_point * sums[i];
    scales_[i] = input.scale * scales[i];
  }
}

kernels::Output Requantizer::operator()(kernels::Output out) const {
  if (!offsets_.empty()) std::tie(out.offsets, out.scales) = std::pair(offsets_.data(), scales_.data());
  return out;
}

at::Tensor integers_of(const PackedLayer& layer) {
  const LayerShape& shape = layer.shape();
  const at::Tensor values = layer.weights().original(*layer.weights().dequantized(layer.weight())->front());
  return in_column_order(values, shape.is_transposed ? shape.groups : 0)
      .reshape({shape.columns(), -1, shape.inputs});
}

at::Tensor largest_sums(const at::Tensor& weights) {
  return weights.clamp_min(0).sum(-1, false, at::kInt).maximum(weights.clamp_max(0).sum(-1, false, at::kInt).neg());
}

PackedIntegers PackedIntegers::of(const PackedLayer& layer, const at::Tensor& integers,
                                  const kernels::PanelLayout& layout, const at::Tensor& columns) {
  return {PackedWeight::of_columns({Format::I8, layout}, columns, layer.weights().slab()), scales_of(layer),
          integers.flatten(1).sum(1, false, at::kInt).unsqueeze(0)};
}

Requantizer PackedIntegers::requantizer(const kernels::Encoding& input,
                                        std::span<const kernels::Segment> segments) const {
  const kernels::Rows<const int32_t> by_segment{sums.const_data_ptr<int32_t>(), sums.size(1)};
  std::vector<int32_t> totals(by_segment.stride);
  if (segments.empty()) totals.assign(by_segment[0], by_segment[1]);
  for (const kernels::Segment& segment : segments) {
    const int32_t* more = by_segment[segment.panel_row / (weight.layout.panels.units / sums.size(0))];
    for (size_t column = 0; column < totals.size(); ++column) totals[column] += more[column];
  }
  return {input, {scales.const_data_ptr<float>(), totals.size()}, totals};
}

const IntegerProduct& IntegerProduct::of(const PackedLayer& layer) {
  const LayerShape& shape = layer.shape();
  const Form form{Form::Kind::IntegerProduct,
                  {shape.groups, shape.is_transposed ? 1 : 0, shape.sweeps[2].dilation}};
  return layer.weights().derived(layer.weight(), form, [&] { return make_product(layer); });
}

}  // namespace tracefold::runtime
