// The transforms of Winograd's convolution, with the points 0, 1, -1 and, for F(4, 3), 2 and -2 (Lavin and Gray,
// 2016).
//
// Channels are last, so a vector holds one position of a tile for several channels, and no lanes are shuffled. Each
// transform is a pass down the columns and a pass along the rows. Between the input and output transforms lies one
// matrix product for each position, which the caller makes.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/winograd.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

template <size_t kCount>
using Vecs = std::array<Vec, kCount>;

template <int kSize>
HWY_INLINE Vecs<kSize + 2> transform_taps(const Vecs<3>& g) {
  const Vec ends = hn::Add(g[0], g[2]);
  if constexpr (kSize == 2) {
    return {g[0], hn::Mul(hn::Add(ends, g[1]), splat(0.5F)), hn::Mul(hn::Sub(ends, g[1]), splat(0.5F)), g[2]};
  } else {
    const Vec even = hn::MulAdd(g[2], splat(4), g[0]);
    return {hn::Mul(g[0], splat(0.25F)),
            hn::Mul(hn::Add(ends, g[1]), splat(-1.0F / 6)),
            hn::Mul(hn::Sub(ends, g[1]), splat(-1.0F / 6)),
            hn::Mul(hn::MulAdd(g[1], splat(2), even), splat(1.0F / 24)),
            hn::Mul(hn::NegMulAdd(g[1], splat(2), even), splat(1.0F / 24)),
            g[2]};
  }
}

template <int kSize>
HWY_INLINE Vecs<kSize + 2> transform_pixels(const Vecs<kSize + 2>& d) {
  if constexpr (kSize == 2) {
    return {hn::Sub(d[0], d[2]), hn::Add(d[1], d[2]), hn::Sub(d[2], d[1]), hn::Sub(d[1], d[3])};
  } else {
    const Vec four = splat(4);
    const Vec even_at_one = hn::NegMulAdd(four, d[2], d[4]);
    const Vec odd_at_one = hn::NegMulAdd(four, d[1], d[3]);
    const Vec even_at_two = hn::Sub(d[4], d[2]);
    const Vec odd_at_two = hn::Sub(d[3], d[1]);
    return {hn::MulAdd(four, hn::Sub(d[0], d[2]), even_at_two),
            hn::Add(even_at_one, odd_at_one),
            hn::Sub(even_at_one, odd_at_one),
            hn::MulAdd(splat(2), odd_at_two, even_at_two),
            hn::NegMulAdd(splat(2), odd_at_two, even_at_two),
            hn::NegMulAdd(four, odd_at_two, hn::Sub(d[5], d[3]))};
  }
}

template <int kSize>
HWY_INLINE Vecs<kSize> transform_products(const Vecs<kSize + 2>& m) {
  const Vec even_at_one = hn::Add(m[1], m[2]);
  const Vec odd_at_one = hn::Sub(m[1], m[2]);
  if constexpr (kSize == 2) {
    return {hn::Add(m[0], even_at_one), hn::Sub(odd_at_one, m[3])};
  } else {
    const Vec even_at_two = hn::Add(m[3], m[4]);
    const Vec odd_at_two = hn::Sub(m[3], m[4]);
    return {hn::Add(hn::Add(m[0], even_at_one), even_at_two), hn::MulAdd(splat(2), odd_at_two, odd_at_one),
            hn::MulAdd(splat(4), even_at_two, even_at_one),
            hn::Add(hn::MulAdd(splat(8), odd_at_two, odd_at_one), m[5])};
  }
}

// Applies a transform from kIn to kOut vectors along both axes of a square. `get` and `put` take a row and a
// column.
template <size_t kIn, size_t kOut>
HWY_INLINE void transform_square(const auto& transform, const auto& get, const auto& put) {
  std::array<Vecs<kIn>, kOut> half;
  TRACEFOLD_UNROLL for (size_t column = 0; column < kIn; ++column) {
    Vecs<kIn> line;
    TRACEFOLD_UNROLL for (size_t row = 0; row < kIn; ++row) line[row] = get(row, column);
    const Vecs<kOut> result = transform(line);
    TRACEFOLD_UNROLL for (size_t row = 0; row < kOut; ++row) half[row][column] = result[row];
  }
  TRACEFOLD_UNROLL for (size_t row = 0; row < kOut; ++row) {
    const Vecs<kOut> result = transform(half[row]);
    TRACEFOLD_UNROLL for (size_t column = 0; column < kOut; ++column) put(row, column, result[column]);
  }
}

template <int kSize>
void weights_of_size(const float* panels, int64_t inputs, int64_t outputs, float* transformed) {
  constexpr int64_t kSide = kSize + 2;
  const int64_t padded = round_up(outputs, kLanes);
  for (int64_t column = 0; column < padded; column += kPanelWidth) {
    const int64_t block = column / kWinogradColumns * kWinogradColumns;
    const int64_t panel_size = inputs * std::min(kPanelWidth, padded - column);
    const Rows<const float> taps{panels + (column * 9 * inputs), panel_size};
    const Rows<float> positions{transformed + (((block * kSide * kSide) + column - block) * inputs),
                                inputs * std::min(kWinogradColumns, padded - block)};
    for (int64_t i = 0; i < panel_size; i += kLanes) {
      transform_square<3, kSide>([](const Vecs<3>& line) TRACEFOLD_INLINE { return transform_taps<kSize>(line); },
                                 [&](int64_t y, int64_t x) TRACEFOLD_INLINE { return load(taps[(y * 3) + x] + i); },
                                 [&](int64_t y, int64_t x, Vec value)
                                     TRACEFOLD_INLINE { store(value, positions[(y * kSide) + x] + i); });
    }
  }
}

// The image and the first output pixel of a tile.
struct Corner {
  int64_t image;
  int64_t y;
  int64_t x;

  Corner(const Tiling& tiling, int64_t tile)
      : image(tile / tiling.across / tiling.down),
        y(tile / tiling.across % tiling.down * tiling.size),
        x(tile % tiling.across * tiling.size) {}
};

template <int kSize>
void input_of_size(const Image& in, const Window& window, const Tiling& tiling, Range tiles, const float* zeros,
                   const Rows<float> out) {
  constexpr int64_t kSide = kSize + 2;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const Corner corner(tiling, tile);
    const float* pixels[kSide][kSide];
    for (int64_t row = 0; row < kSide; ++row) {
      for (int64_t column = 0; column < kSide; ++column) {
        const int64_t y = corner.y - window.y.pad_begin + row;
        const int64_t x = corner.x - window.x.pad_begin + column;
        const bool is_inside = y >= 0 && y < in.height && x >= 0 && x < in.width;
        pixels[row][column] =
            is_inside ? in.data + (((((corner.image * in.height) + y) * in.width) + x) * in.pixel_stride) : zeros;
      }
    }
    float* first = out.data + ((tile - tiles.begin) * round_up(in.channels, kLanes));
    for_vectors(in.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
      float* to = first + channel;
      transform_square<kSide, kSide>(
          [](const Vecs<kSide>& line) TRACEFOLD_INLINE { return transform_pixels<kSize>(line); },
          [&](int64_t y, int64_t x) TRACEFOLD_INLINE { return access.get(pixels[y][x] + channel); },
          [&](int64_t /*y*/, int64_t /*x*/, Vec value)
              TRACEFOLD_INLINE { store(value, std::exchange(to, to + out.stride)); });
    });
  }
}

template <int kSize>
bool output_of_size(const Rows<const float> products, const Tiling& tiling, Range tiles, const float* bias,
                    const Epilogue& epilogue, const Image& out) {
  constexpr int64_t kSide = kSize + 2;
  const QuickEpilogue quick(epilogue);
  const Rows<float> pixels{out.data, out.pixel_stride};
  const Rows<const float> addend = quick.addend();
  const int64_t width = out.width;
  Vec poison = splat(0);
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const Corner corner(tiling, tile);
    const int64_t rows = std::min<int64_t>(kSize, out.height - corner.y);
    const int64_t columns = std::min<int64_t>(kSize, width - corner.x);
    const int64_t first = (((corner.image * out.height) + corner.y) * width) + corner.x;
    const Rows<const float> of_tile = products.from(0, (tile - tiles.begin) * kWinogradColumns);
    for_vectors(out.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
      const Bounds bounds = quick.bounds();
      Vec total = splat(0);
      transform_square<kSide, kSize>(
          [](const Vecs<kSide>& line) TRACEFOLD_INLINE { return transform_products<kSize>(line); },
          [&](int64_t y, int64_t x) TRACEFOLD_INLINE { return access.get(of_tile[(y * kSide) + x] + channel); },
          [&](int64_t y, int64_t x, Vec value) TRACEFOLD_INLINE {
            if (y >= rows || x >= columns) return;
            const int64_t pixel = first + (y * width) + x;
            total = hn::Add(total, value);
            value = hn::Add(value, load(bias + channel));
            if (addend.data != nullptr) value = hn::Add(value, access.get(addend[pixel] + channel));
            access.put(bounds(value), pixels[pixel] + channel);
          });
      poison = hn::MulAdd(total, splat(0), poison);
    });
    for (int64_t y = 0; y < rows; ++y)
      quick.finish_stored(pixels.from(first + (y * width)), first + (y * width), columns, out.channels);
  }
  return hn::AllFalse(Tag(), hn::IsNaN(poison));
}

void weights_for(int64_t tile_size, const float* panels, int64_t inputs, int64_t outputs, float* transformed) {
  (tile_size == 2 ? weights_of_size<2> : weights_of_size<4>)(panels, inputs, outputs, transformed);
}

void input_for(const Image& in, const Window& window, const Tiling& tiling, Range tiles, const float* zeros,
               Rows<float> out) {
  (tiling.size == 2 ? input_of_size<2> : input_of_size<4>)(in, window, tiling, tiles, zeros, out);
}

bool output_for(Rows<const float> products, const Tiling& tiling, Range tiles, const float* bias,
                const Epilogue& epilogue, const Image& out) {
  return (tiling.size == 2 ? output_of_size<2> : output_of_size<4>)(products, tiling, tiles, bias, epilogue, out);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(weights_for);
HWY_EXPORT(input_for);
HWY_EXPORT(output_for);

void winograd_weights(int64_t tile_size, const float* panels, int64_t inputs, int64_t outputs, float* transformed) {
  HWY_DYNAMIC_DISPATCH(weights_for)(tile_size, panels, inputs, outputs, transformed);
}

void winograd_input(const Image& in, const Window& window, const Tiling& tiling, Range tiles, const float* zeros,
                    Rows<float> out) {
  HWY_DYNAMIC_DISPATCH(input_for)(in, window, tiling, tiles, zeros, out);
}

bool winograd_output(Rows<const float> products, const Tiling& tiling, Range tiles, const float* bias,
                     const Epilogue& epilogue, const Image& out) {
  return HWY_DYNAMIC_DISPATCH(output_for)(products, tiling, tiles, bias, epilogue, out);
}

}  // namespace tracefold::kernels
#endif
