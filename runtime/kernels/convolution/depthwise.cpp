// Depthwise convolution, channels last.
//
// A block is 7 neighbouring output pixels of one vector of channels: with a row of up to 7 taps, that fills 16
// registers. Each input pixel of a row is loaded once, and feeds every output that it reaches. Pixels are found
// through a table of pointers that serves all channels, in which padding points to zeros, so borders need no code.
// Away from the borders, one table serves a whole row.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/convolution/depthwise.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int kPixels = 7;

// Where one block reads and writes.
struct Block {
  const float* const* inputs;  // [row of taps][column]
  int64_t shift;               // To add to each.
  int64_t rows;
  int64_t taps_across;
  const float* taps;  // Those of the first row that lies in the image.
  int64_t taps_stride;
  const float* bias;
  int64_t channels;
  Rows<const float> addend;
  Rows<float> out;
  int64_t pixels;
};

// With `kTaps` of zero the window is any other, and the table has an entry for each tap of each output pixel.
template <int kTaps, int kStride>
constexpr int64_t table_columns(int64_t taps) {
  return kTaps > 0 ? ((kPixels - 1) * kStride) + kTaps : taps * kPixels;
}

// The input pixel of a column of the table, for the block that starts at output `x`.
template <int kTaps>
int64_t source_of(const Sweep& sweep, int64_t x, int64_t column) {
  return kTaps > 0 ? sweep.first(x) + column
                   : sweep.first(x + (column % kPixels)) + (column / kPixels * sweep.dilation);
}

template <int kTaps, int kStride>
HWY_NOINLINE void convolve_block(const Block block, const QuickEpilogue& epilogue) {
  const float* taps_of_vector = block.taps;
  for_vectors(block.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
    Vec sums[kPixels];
    TRACEFOLD_UNROLL for (Vec& sum : sums) sum = load(block.bias + channel);
    const float* const* inputs = block.inputs;
    const int64_t place = block.shift + channel;
    const float* taps = std::exchange(taps_of_vector, taps_of_vector + block.taps_stride);
    if constexpr (kTaps > 0) {
      constexpr int kColumns = table_columns<kTaps, kStride>(kTaps);
      for (int64_t row = 0; row < block.rows; ++row, inputs += kColumns, taps += kTaps * kLanes) {
        Vec weights[kTaps];
        TRACEFOLD_UNROLL for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load(taps + (tap * kLanes));
        TRACEFOLD_UNROLL for (int column = 0; column < kColumns; ++column) {
          const Vec x = in_register(access.get(inputs[column] + place));
          TRACEFOLD_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
            const int tap = column - (pixel * kStride);
            if (tap >= 0 && tap < kTaps) accumulate(sums[pixel], x, weights[tap]);
          }
        }
      }
    } else {
      for (int64_t tap = 0; tap < block.rows * block.taps_across; ++tap, inputs += kPixels, taps += kLanes) {
        TRACEFOLD_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) sums[pixel] =
            hn::MulAdd(access.get(inputs[pixel] + place), load(taps), sums[pixel]);
      }
    }
    const QuickActivation activation = epilogue.activation();
    TRACEFOLD_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      if (pixel >= block.pixels) break;
      if (block.addend.data != nullptr)
        sums[pixel] = hn::Add(sums[pixel], access.get(block.addend[pixel] + channel));
      access.put(activation(sums[pixel]), block.out[pixel] + channel);
    }
  });
}

template <int kTaps, int kStride>
void convolve(const Image& in, const Window& window, const DepthwiseWeights& weights, const Epilogue& epilogue,
              const Image& out, Range rows) {
  const QuickEpilogue quick(epilogue);
  const int64_t columns = table_columns<kTaps, kStride>(window.x.taps);
  const float* table[kMostWindowTaps * kPixels];
  Rows<float> in_rows[kMostWindowTaps];
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const Range taps = window.y.taps_inside(y, in.height);
    for (int64_t i = 0; i < taps.size(); ++i)
      in_rows[i] = in.row(window.y.first(y) + ((taps.begin + i) * window.y.dilation));
    const Rows<float> out_row = out.row(y);
    int64_t shift = 0;
    for (int64_t x = 0; x < out.width; x += kPixels) {
      const bool moves_table = window.x.stays_inside({x - kPixels, x + kPixels}, in.width);
      shift = moves_table ? shift + (kPixels * window.x.stride * in.pixel_stride) : 0;
      for (int64_t column = 0; column < columns && !moves_table; ++column) {
        const int64_t source = source_of<kTaps>(window.x, x, column);
        const bool is_inside = source >= 0 && source < in.width;
        for (int64_t i = 0; i < taps.size(); ++i)
          table[(i * columns) + column] = is_inside ? in_rows[i][source] : weights.zeros;
      }
      const int64_t pixels = std::min<int64_t>(kPixels, out.width - x);
      const int64_t place = (y * out.width) + x;
      convolve_block<kTaps, kStride>(
          {table, shift, taps.size(), window.x.taps, weights.taps + (taps.begin * window.x.taps * kLanes),
           window.y.taps * window.x.taps * kLanes, weights.bias, out.channels, quick.addend().from(place),
           out_row.from(x), pixels},
          quick);
      quick.finish_stored(out_row.from(x), place, pixels, out.channels);
    }
  }
}

void depthwise_for(const Image& in, const Window& window, const DepthwiseWeights& weights, const Epilogue& epilogue,
                   const Image& out, Range rows) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return window.x.taps == taps && window.x.stride == stride && window.x.dilation == 1;
  };
  auto* variant = convolve<0, 0>;
  if (is(3, 1)) variant = convolve<3, 1>;
  if (is(3, 2)) variant = convolve<3, 2>;
  if (is(5, 1)) variant = convolve<5, 1>;
  if (is(5, 2)) variant = convolve<5, 2>;
  if (is(7, 1)) variant = convolve<7, 1>;
  if (is(7, 2)) variant = convolve<7, 2>;
  variant(in, window, weights, epilogue, out, rows);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(depthwise_for);

void depthwise(const Image& in, const Window& window, const DepthwiseWeights& weights, const Epilogue& epilogue,
               const Image& out, Range rows) {
  HWY_DYNAMIC_DISPATCH(depthwise_for)(in, window, weights, epilogue, out, rows);
}

}  // namespace tracefold::kernels
#endif
