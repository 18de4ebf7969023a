#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

int64_t count_inside(int64_t first, int64_t stride, int64_t count, int64_t size) {
  const auto before = [&](int64_t place) {
    return std::min(count, kernels::ceil_div(std::max<int64_t>(place - first, 0), stride));
  };
  return before(size) - before(0);
}

double Convolution::products_inside() const {
  const LayerShape& shape = layer.shape();
  double count = real(images * shape.inputs * shape.columns());
  for (size_t axis = 0; axis < in.size(); ++axis) {
    const kernels::Sweep& sweep = shape.sweeps.at(axis);
    int64_t pairs = 0;
    for (int64_t tap = 0; tap < sweep.taps; ++tap) {
      pairs += count_inside(sweep.first(0) + (tap * sweep.dilation), sweep.stride,
                            (shape.is_transposed ? in : out).at(axis), (shape.is_transposed ? out : in).at(axis));
    }
    count *= real(pairs);
  }
  return count;
}

}  // namespace tracefold::runtime
