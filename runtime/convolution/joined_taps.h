// A tap with only a few inputs takes longer to find than to multiply. So the direct method reads each line of a
// window as one long tap.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// How many taps of floats are read as one. Those of a dilated layer count only where they are worth gathering.
int64_t joined_taps(const Convolution& convolution);

/// Adds the steps that put each line of a window of `x`, a batch, in one piece. Each group of each image becomes an
/// image. `shape` becomes that of the layer with one tap in a line.
View join_taps(Binder& binder, const View& x, int64_t width_of_result, LayerShape& shape);

}  // namespace tracefold::runtime
