// Which method runs a convolution on floats. It follows from the sizes and layouts alone, so that any number of
// threads gives the same bits.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

enum class ConvolutionMethod : std::uint8_t {
  ChannelsLast,  ///< Direct, Winograd's or depthwise.
  Planar,
  OverlapAdd,
};

/// `x` is a batch. `is_returned` if the caller gets the result, and so with its channels first.
ConvolutionMethod choose_method(const Convolution& convolution, const View& x, bool is_returned);

/// For tests: where this method can run, it is chosen. No module may be running.
void prefer_method(std::optional<ConvolutionMethod> method);

}  // namespace tracefold::runtime
