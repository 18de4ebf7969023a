#include <tracefold/runtime/convolution/joined_taps.h>

#include <tracefold/runtime/kernels/fast_paths.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::Sweep;
using kernels::volume_of;

// Several panels must share the copy, and it must not be mostly padding, which single taps would skip. Overlapping
// windows repeat their inputs, so it must also stay in proportion to what the layer reads and writes.
bool is_worth_gathering(const Convolution& convolution) {
  constexpr double kMostGrowth = 4;
  const auto& [layer, images, in, out] = convolution;
  const LayerShape& shape = layer.shape();
  const Sweep& sweep = shape.sweeps[2];
  const double copied_line = (real(out[2]) * real(sweep.taps)) + real(sweep.pad_begin + sweep.pad_end);
  return shape.outputs > kernels::panel_width() && sweep.reach() <= 2 * in[2] &&
         real(in[0] * in[1] * shape.inputs) * copied_line <=
             kMostGrowth * real((volume_of(in) * shape.inputs) + (volume_of(out) * shape.outputs));
}

View with_padded_lines(Binder& binder, const View& x, const LayerShape& shape) {
  const Sweep& sweep = shape.sweeps[2];
  if (shape.groups == 1 && sweep.pad_begin + sweep.pad_end == 0)
    return as_dense(binder, x, channels_last(x.rank()));
  Dims sizes = x.sizes;
  std::tie(sizes[0], sizes[1]) = std::pair(shape.groups * x.sizes[0], shape.inputs);
  sizes.back() += sweep.pad_begin + sweep.pad_end;
  View padded = binder.allocate_like(x, sizes, channels_last(x.rank()));
  Dims axes = row_major(x.rank() + 1);
  std::swap(axes[0], axes[1]);
  Dims start(x.rank() + 1, 0);
  start.back() = sweep.pad_begin;
  add_padded_copy(binder, x.unflattened(1, shape.inputs).permuted(axes), start, 0,
                  padded.unflattened(0, x.sizes[0]));
  return padded;
}

// Each line then holds the taps of its first result, those of its second, and so on.
View with_gathered_taps(Binder& binder, const View& padded, const Sweep& sweep, int64_t width_of_result) {
  const int64_t axis = padded.rank() - 1;
  Dims sizes = padded.sizes;
  sizes[axis] = width_of_result * sweep.taps;
  View gathered = binder.allocate_like(padded, sizes, channels_last(padded.rank()));
  View windows = padded.with_axis(axis, width_of_result);
  windows.sizes.back() = sweep.taps;
  windows.strides[axis] = sweep.stride * padded.strides[axis];
  windows.strides.back() *= sweep.dilation;
  add_copy(binder, windows, gathered.unflattened(axis, sweep.taps));
  return gathered;
}

}  // namespace

int64_t joined_taps(const Convolution& convolution) {
  const LayerShape& shape = convolution.shape();
  const bool is_gathered = shape.has_short_taps(kernels::Format::F32) && is_worth_gathering(convolution);
  return is_gathered ? shape.sweeps[2].taps : shape.joined_taps(kernels::Format::F32);
}

View join_taps(Binder& binder, const View& x, int64_t width_of_result, LayerShape& shape) {
  note_taken(kernels::FastPath::JoinsTaps);
  const View padded = with_padded_lines(binder, x, shape);
  const Sweep sweep = shape.sweeps[2];
  const bool is_dilated = sweep.dilation > 1;
  shape.inputs *= sweep.taps;
  shape.sweeps[2] = {.stride = is_dilated ? sweep.taps : sweep.stride};
  return is_dilated ? with_gathered_taps(binder, padded, sweep, width_of_result) : padded;
}

}  // namespace tracefold::runtime
