#include <tracefold/runtime/convolution/choice.h>

#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/convolution/overlap_add.h>
#include <tracefold/runtime/convolution/planar.h>

namespace tracefold::runtime {

// The usual methods are better tuned and split further, so another must be far faster.
ConvolutionMethod choose_method(const Convolution& convolution, const View& x, bool is_returned) {
  constexpr double kCyclesToTranspose = 0.7;  // For each element.
  constexpr double kLeastGain = 1.5;
  const LayerShape& shape = convolution.shape();
  const bool is_planar = !x.has_channels_last();
  const auto to_transpose = [](int64_t channels, int64_t pixels) {
    return channels > 1 ? kCyclesToTranspose * static_cast<double>(channels * pixels) : 0;
  };
  const double of_input = to_transpose(x.sizes[1], x.numel() / x.sizes[1]);
  const double of_result = to_transpose(shape.columns(), convolution.images * kernels::volume_of(convolution.out));
  const double around_pixels = (is_planar ? of_input : 0) + (is_returned ? of_result : 0);

  std::pair best{(Direct::estimate_cycles(convolution) + around_pixels) / kLeastGain,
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

}  // namespace tracefold::runtime
