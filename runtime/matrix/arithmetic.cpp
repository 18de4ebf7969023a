#include <tracefold/runtime/matrix/arithmetic.h>

namespace tracefold::runtime {
namespace {

using kernels::PanelLayout;
using kernels::Segment;

constexpr int64_t kMostTapsOfPart = 126;

// A bit for each of the taps.
std::array<int64_t, 2> bits_of(std::span<const Segment> segments, int64_t length) {
  std::array<int64_t, 2> bits{};
  for (const Segment& segment : segments) {
    const auto [word, bit] = std::div(segment.panel_row / length, kMostTapsOfPart / 2);
    bits.at(word) += static_cast<int64_t>(uint64_t{1} << static_cast<uint64_t>(bit));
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

}  // namespace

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

// Each phase of a transposed convolution gets a rounded copy of its own taps. Another layer leaves taps out only
// for tiny images, and would need a copy for each size of those.
MatrixDriver fastest_driver(const PackedLayer& layer, const MatrixDriver& plain, int64_t rows,
                            std::span<const Segment> segments, int64_t length) {
  const MatrixDriver::Weight& weight = plain.weight();
  const LayerShape& shape = layer.shape();
  const bool has_bytes = plain.kernel().input == kernels::Format::U8;
  const int64_t depth = segments.empty() ? weight.depth : std::ssize(segments) * length;
  const bool is_part = depth < weight.depth;
  const bool can_part = !has_bytes && shape.is_transposed && kernels::volume_of(shape.taps()) <= kMostTapsOfPart;
  const double noise = most_noise(layer.expr().precision());
  const bool has_own_layout = plain.kernel().is_for_small_groups || plain.kernel().is_for_few_columns;
  if ((!has_bytes && noise == 0) || has_own_layout || (is_part && !can_part)) return plain;

  // A row that is rounded must be so in any batch. Sums of bytes are exact in every kernel.
  constexpr int64_t kUsualRows = 96;
  const kernels::ProductSizes sizes{has_bytes ? rows : kUsualRows, depth, weight.layout.bundle};
  const kernels::MicroKernel* kernel =
      choose_stand_in(plain.kernel(), sizes, kernels::Cost::of(plain.kernel(), sizes), noise).stand_in;
  if (kernel == nullptr) return plain;
  if (has_bytes) return {plain.kernel(), weight, {kernel, weight.layout, weight.panels}};

  const auto [low, high] = is_part ? bits_of(segments, length) : std::array<int64_t, 2>();
  const Form form{Form::Kind::RoundedWeights, {shape.groups, shape.is_transposed ? 1 : 0, low, high}, {}, kernel};
  Slab& slab = layer.weights().slab();
  const RoundedWeight& rounded = layer.weights().derived(layer.weight(), form, [&] {
    return is_part ? round_part(*kernel, weight, segments, length, slab)
                   : RoundedWeight::of(*kernel, weight.layout, layer.panels(), slab);
  });
  return {plain.kernel(), weight, rounded.stand_in};
}

}  // namespace tracefold::runtime
