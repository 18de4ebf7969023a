#include <tracefold/runtime/matrix/arithmetic.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/kernels/matrix/sparse_gemm.h>

namespace tracefold::runtime {
namespace {

using kernels::PanelLayout;
using kernels::Segment;

constexpr int64_t kMostTapsOfPart = 126;

// A bit for each tap of the layer. A segment has several if they are joined, which can depend on the image.
std::array<int64_t, 2> bits_of(const TapsInUse& taps, int64_t inputs) {
  std::array<int64_t, 2> bits{};
  for (const Segment& segment : taps.segments) {
    for (int64_t row = segment.panel_row; row < segment.panel_row + taps.length; row += inputs) {
      const auto [word, bit] = std::div(row / inputs, kMostTapsOfPart / 2);
      bits.at(word) += static_cast<int64_t>(uint64_t{1} << static_cast<uint64_t>(bit));
    }
  }
  return bits;
}

// The rows of the panels that the segments meet, as a weight of their own.
RoundedWeight round_part(const kernels::MicroKernel& kernel, const MatrixDriver::Weight& weight,
                         std::span<const Segment> segments, int64_t length, Slab& slab) {
  PanelLayout layout = weight.layout;
  layout.units = std::ssize(segments) * length;
  std::vector<float> part;
  part.reserve(layout.bytes() / sizeof(float));
  for (int64_t column = 0; column < layout.columns; column = layout.panel_of(column).end) {
    const kernels::Rows<const std::byte> panel = units_of(weight.layout, weight.panels, column);
    for (const Segment& segment : segments)
      part.insert(part.end(), reinterpret_cast<const float*>(panel[segment.panel_row]),
                  reinterpret_cast<const float*>(panel[segment.panel_row + length]));
  }
  return RoundedWeight::of(kernel, layout, part.data(), slab);
}

// Each phase of a transposed convolution gets a rounded copy of its own taps. Another layer leaves taps out only
// for images smaller than its window, and needs a copy for each set of taps, of which only a short window has few.
bool may_round_part(const LayerShape& shape) {
  return shape.is_transposed ? kernels::volume_of(shape.taps()) <= kMostTapsOfPart
                             : std::ranges::max(shape.taps()) <= 3;
}

const kernels::MicroKernel* stand_in_for_floats(const PackedLayer& layer, const kernels::ProductSizes& sizes,
                                                double noise) {
  const kernels::Cost dense = kernels::Cost::of(plain_float_kernel(), sizes);
  const kernels::Cost sparse{dense.arithmetic * share_of_plain_steps(layer, sizes.rows), dense.memory};
  const auto [stand_in, cycles] = choose_stand_in(plain_float_kernel(), sizes, dense, noise);
  return cycles < sparse.cycles() ? stand_in : nullptr;
}

// Sums of bytes are exact in every kernel, and each reads the weight as it is packed.
MatrixDriver fastest_for_bytes(const MatrixDriver& plain, int64_t rows, int64_t depth) {
  const MatrixDriver::Weight& weight = plain.weight();
  const kernels::ProductSizes sizes{rows, depth, weight.layout.bundle};
  const kernels::MicroKernel* kernel =
      choose_stand_in(plain.kernel(), sizes, kernels::Cost::of(plain.kernel(), sizes), 0).stand_in;
  return kernel != nullptr ? MatrixDriver(plain.kernel(), weight, {kernel, weight.layout, weight.panels}) : plain;
}

}  // namespace

double share_of_plain_steps(const PackedLayer& layer, int64_t rows) {
  const LayerShape& shape = layer.shape();
  if (shape.groups > 1 || !layer.driver().kernel().needs_finite_weights) return 1;
  const Expr* relu = layer.expr().operand(0)->producer();
  if (relu == nullptr || relu->op() != Op::Clamp || relu->attrs<ClampAttrs>().min != 0) return 1;
  const Expr* before = relu->operand(0)->producer();
  if (before == nullptr || !has_trait(*before, Trait::Layer)) return 1;
  return std::min(kernels::relative_time_of_sparse(0.5, rows, shape.inputs, shape.outputs), 1.0);
}

double most_noise(Precision precision) {
  if (!is_reduced(precision)) return 0;
  return precision == Precision::Tf32 ? 3e-4 : 3e-3;
}

RoundedWeight RoundedWeight::of(const kernels::MicroKernel& kernel, const PanelLayout& layout, const float* panels,
                                Slab& slab) {
  const std::shared_ptr<std::byte> memory = slab.take(kernels::StandIn::bytes(kernel, layout));
  return {kernels::StandIn::round(kernel, layout, reinterpret_cast<const std::byte*>(panels), memory.get()),
          memory};
}

MatrixDriver fastest_driver(const PackedLayer& layer, const MatrixDriver& plain, int64_t rows,
                            const TapsInUse& taps) {
  const MatrixDriver::Weight& weight = plain.weight();
  const LayerShape& shape = layer.shape();
  const int64_t depth = taps.segments.empty() ? weight.depth : std::ssize(taps.segments) * taps.length;
  const bool is_part = depth < weight.depth;
  if (plain.kernel().is_for_small_groups || plain.kernel().is_for_few_columns) return plain;
  if (plain.kernel().input == kernels::Format::U8) return is_part ? plain : fastest_for_bytes(plain, rows, depth);

  const double noise = most_noise(layer.expr().precision());
  if (noise == 0 || plain.kernel().weight != kernels::Format::F32 || (is_part && !may_round_part(shape)))
    return plain;
  constexpr int64_t kUsualRows = 96;  // A row that is rounded must be so in any batch.
  const kernels::MicroKernel* kernel = stand_in_for_floats(
      layer,
      {kUsualRows, depth, weight.layout.bundle, taps.padding, std::max<int64_t>(std::ssize(taps.segments), 1)},
      noise);
  if (kernel == nullptr) return plain;

  const auto [low, high] = is_part ? bits_of(taps, shape.inputs) : std::array<int64_t, 2>();
  const Form form{Form::Kind::RoundedWeights, {shape.groups, shape.is_transposed ? 1 : 0, low, high}, {}, kernel};
  Slab& slab = layer.weights().slab();
  const RoundedWeight& rounded = layer.weights().derived(layer.weight(), form, [&] {
    return is_part ? round_part(*kernel, weight, taps.segments, taps.length, slab)
                   : RoundedWeight::of(*kernel, weight.layout, layer.panels(), slab);
  });
  return {plain.kernel(), weight, rounded.stand_in};
}

}  // namespace tracefold::runtime
