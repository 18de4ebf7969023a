#include <tracefold/runtime/convolution/choice.h>

#include <tracefold/runtime/convolution/joined_taps.h>
#include <tracefold/runtime/convolution/overlap_add.h>
#include <tracefold/runtime/convolution/planar.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::volume_of;

std::optional<ConvolutionMethod>& preferred() {
  static std::optional<ConvolutionMethod> method;
  return method;
}

bool can_run(ConvolutionMethod method, const Convolution& convolution) {
  if (method == ConvolutionMethod::Planar) return estimate_planar_cycles(convolution) < kInfinity;
  return method == ConvolutionMethod::ChannelsLast || convolution.shape().is_transposed;
}

// For a layer with few channels, in cycles of two vector multiply-adds.
double estimate_direct_cycles(const Convolution& convolution) {
  constexpr double kCyclesOfResult = 8;
  constexpr double kCyclesToScatter = 12;  // A result of a phase.
  constexpr double kCyclesToGather = 4;    // A tap of a dilated layer.
  constexpr double kCyclesToFindTap = 3;   // For each panel, whether it meets the input or not.
  const LayerShape& shape = convolution.shape();
  const auto& sweeps = shape.sweeps;
  const double results = real(convolution.images * volume_of(convolution.out));
  const int64_t phases = shape.is_transposed ? sweeps[0].stride * sweeps[1].stride * sweeps[2].stride : 1;
  const double taps = results * real(volume_of(shape.taps())) / real(phases);
  const double taps_inside = convolution.products_inside() / real(shape.inputs * shape.columns());
  const double computed = std::min(taps, taps_inside * convolution.excess_of_tiles());
  // A tile of one vector has too few sums to be faster than one of two.
  const int64_t vectors = std::max<int64_t>(ceil_div(shape.outputs, kernels::lanes()), 2);
  // Small groups share what is found.
  const int64_t bundles = ceil_div(shape.groups, shape.groups_of_vector());
  const int64_t joined = joined_taps(convolution);
  const double to_find = kCyclesToFindTap * real(ceil_div(shape.outputs, kernels::panel_width())) /
                         real(shape.has_small_groups() ? bundles : joined);
  const int64_t gathered = joined > 1 && sweeps[2].dilation > 1 ? joined * convolution.out[2] : 0;  // Of a line.
  const double to_gather =
      kCyclesToGather * real(convolution.images * convolution.in[0] * convolution.in[1]) * real(gathered);
  const double of_bundle =
      shape.is_depthwise() ? taps : (computed * real(shape.inputs * vectors) / 2) + (taps * to_find) + to_gather;
  return real(bundles) * (of_bundle + ((kCyclesOfResult + (phases > 1 ? kCyclesToScatter : 0)) * results));
}

}  // namespace

// The usual methods split further, so another must be clearly faster. They may also beat their estimate, by
// multiplying in 16 bits or by Winograd's method.
ConvolutionMethod choose_method(const Convolution& convolution, const View& x, bool is_returned) {
  constexpr double kCyclesToTranspose = 0.9;  // For each element.
  constexpr int64_t kFewInputs = 8;
  constexpr double kLeastCyclesSaved = 2e4;
  if (const auto method = preferred(); method && can_run(*method, convolution)) return *method;
  const LayerShape& shape = convolution.shape();
  const bool is_planar = !x.has_channels_last();
  const auto to_transpose = [](int64_t channels, int64_t pixels) {
    return channels > 1 ? kCyclesToTranspose * real(channels * pixels) : 0;
  };
  const double of_input = to_transpose(x.sizes[1], x.numel() / x.sizes[1]);
  const double of_result = to_transpose(shape.columns(), convolution.images * volume_of(convolution.out));
  const double around_pixels = (is_planar ? of_input : 0) + (is_returned ? of_result : 0);

  const bool may_beat_estimate = is_reduced(convolution.layer.expr().precision()) ||
                                 (shape.inputs > kFewInputs && volume_of(shape.taps()) > 1);
  const double least_gain = may_beat_estimate ? 1.5 : 1.15;
  std::pair best{(estimate_direct_cycles(convolution) / least_gain) + around_pixels - kLeastCyclesSaved,
                 ConvolutionMethod::ChannelsLast};
  const int64_t channels = shape.is_depthwise() ? shape.groups : std::min(shape.inputs, shape.outputs);
  if (channels < kernels::lanes() || (is_planar && is_returned)) {
    const double around_planes = (is_planar ? 0 : of_input) + (is_returned ? 0 : of_result);
    best = std::min(best, {estimate_planar_cycles(convolution) + around_planes, ConvolutionMethod::Planar});
  }
  // It transposes while the data is in cache.
  if (shape.is_transposed)
    best = std::min(
        best, {estimate_overlap_add_cycles(convolution) + (around_pixels / 2), ConvolutionMethod::OverlapAdd});
  return best.second;
}

void prefer_method(std::optional<ConvolutionMethod> method) { preferred() = method; }

}  // namespace tracefold::runtime
