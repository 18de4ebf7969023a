#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

int64_t count_inside(int64_t first, int64_t stride, int64_t count, int64_t size) {
  const auto before = [&](int64_t place) {
    return std::min(count, kernels::ceil_div(std::max<int64_t>(place - first, 0), stride));
  };
  return before(size) - before(0);
}

int64_t Convolution::pairs_inside(size_t axis) const {
  const kernels::Sweep& sweep = shape().sweeps.at(axis);
  const auto [windows, places] = shape().is_transposed ? std::pair(in, out) : std::pair(out, in);
  int64_t pairs = 0;
  for (int64_t tap = 0; tap < sweep.taps; ++tap)
    pairs += count_inside(sweep.first(0) + (tap * sweep.dilation), sweep.stride, windows.at(axis), places.at(axis));
  return pairs;
}

double Convolution::products_inside() const {
  return real(images * shape().inputs * shape().columns()) * real(pairs_inside(0)) * real(pairs_inside(1)) *
         real(pairs_inside(2));
}

double Convolution::share_inside(size_t axis) const {
  return real(pairs_inside(axis)) /
         real(shape().sweeps.at(axis).taps * (shape().is_transposed ? in : out).at(axis));
}

}  // namespace tracefold::runtime
