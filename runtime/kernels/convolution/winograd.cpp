// The transforms of Winograd's convolution, over tiles of an image.
//
// Channels are last, so a vector holds one position of a tile for several channels, and no lanes are shuffled. Each
// transform is a pass down the columns and a pass along the rows. Between the input and output transforms lies one
// matrix product for each position, which the caller makes.
#include <tracefold/runtime/kernels/convolution/winograd.h>

#include <tracefold/runtime/kernels/targets.h>

#include <numeric>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/convolution/winograd.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/convolution/winograd_methods-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

// Applies a transform from kIn to kOut vectors along the rows of a square and, unless it `kIsFlat` and has only one
// row, down its columns. `get` and `put` take a row and a column.
template <bool kIsFlat, size_t kIn, size_t kOut>
HWY_INLINE void transform_square(const auto& transform, const auto& get, const auto& put) {
  std::array<Vecs<kIn>, kIsFlat ? 1 : kOut> half{};
  TRACEFOLD_UNROLL for (size_t column = 0; column < kIn; ++column) {
    if constexpr (kIsFlat) {
      half[0][column] = get(0, column);
    } else {
      Vecs<kIn> line{};
      TRACEFOLD_UNROLL for (size_t row = 0; row < kIn; ++row) line[row] = get(row, column);
      const Vecs<kOut> result = transform(line);
      TRACEFOLD_UNROLL for (size_t row = 0; row < kOut; ++row) half[row][column] = result[row];
    }
  }
  TRACEFOLD_UNROLL for (size_t row = 0; row < half.size(); ++row) {
    const Vecs<kOut> result = transform(half[row]);
    TRACEFOLD_UNROLL for (size_t column = 0; column < kOut; ++column) put(row, column, result[column]);
  }
}

// Goes through the tiles without dividing.
class Cursor {
 public:
  Cursor(const Tiling& tiling, int64_t tile) : tiling_(&tiling) {
    std::tie(image_, corner_) = tiling.corner_of(tile);
    for (size_t axis = 0; axis < corner_.size(); ++axis) phases_[axis] = corner_[axis] % tiling.gaps[axis];
  }

  int64_t image() const { return image_; }
  // The tile's first result.
  const Point& corner() const { return corner_; }
  // The first input pixel of one of its pieces.
  HWY_INLINE Point first_input(const Piece& piece) const {
    const auto along = [&](size_t axis) { return (corner_[axis] * tiling_->strides[axis]) + piece.shift[axis]; };
    return {along(0), along(1), along(2)};
  }

  void advance() {
    for (size_t axis = corner_.size(); axis-- > 0;) {
      ++corner_[axis];
      if (++phases_[axis] == tiling_->gaps[axis])
        corner_[axis] += (tiling_->gaps[axis] * tiling_->tile[axis]) - std::exchange(phases_[axis], 0);
      if (corner_[axis] < tiling_->outputs[axis]) return;
      corner_[axis] = phases_[axis] = 0;
    }
    ++image_;
  }

 private:
  const Tiling* tiling_;
  int64_t image_ = 0;
  Point corner_{};
  Point phases_{};
};

// The input pixels of a tile: a table, and an offset to add. Away from the borders, one table serves all tiles.
template <int64_t kHeight, int64_t kWidth>
class Pixels {
 public:
  Pixels(const Volumes& in, const Point& gaps, const float* zeros) : in_(&in), gaps_(gaps), zeros_(zeros) {}

  // Takes a row, a column and a channel.
  HWY_INLINE auto fixed() const {
    return [table = table_, offset = offset_](int64_t y, int64_t x, int64_t channel)
               TRACEFOLD_INLINE { return (*table)[y][x] + (offset + channel); };
  }

  HWY_INLINE void move_to(int64_t image, const Point& first) {
    const auto covers = [&](size_t axis, int64_t count) {
      return first[axis] >= 0 && first[axis] + ((count - 1) * gaps_[axis]) < in_->sizes[axis];
    };
    const bool is_inside = covers(0, 1) && covers(1, kHeight) && covers(2, kWidth);
    table_ = is_inside ? &inside_ : &border_;
    if (!is_inside || inside_[0][0] == nullptr) fill(image, first);
    offset_ = is_inside ? in_->pixels[in_->pixel_at(image, first)] - inside_[0][0] : 0;
  }

 private:
  using Table = std::array<std::array<const float*, kWidth>, kHeight>;

  void fill(int64_t image, const Point& first) {
    for (int64_t row = 0; row < kHeight; ++row) {
      const int64_t y = first[1] + (row * gaps_[1]);
      const bool has_line = in_->spans(0, first[0]) && in_->spans(1, y);
      const int64_t line = in_->pixel_at(image, {first[0], y, 0});
      TRACEFOLD_UNROLL for (int64_t column = 0; column < kWidth; ++column) {
        const int64_t x = first[2] + (column * gaps_[2]);
        (*table_)[row][column] = has_line && in_->spans(2, x) ? in_->pixels[line + x] : zeros_;
      }
    }
  }

  const Volumes* in_;
  Point gaps_;
  const float* zeros_;
  Table inside_{};
  Table border_{};
  Table* table_ = nullptr;
  int64_t offset_ = 0;
};

template <int kSize, int kStride, bool kIsFlat>
struct Transforms {
  using Line = Method<kSize, kStride>;
  static constexpr int64_t kForms = kSize + 2;
  static constexpr int64_t kPitch = int64_t{kSize} * kStride;  // From one tile's pixels to the next's.
  static constexpr int64_t kSide = kPitch - kStride + 3;
  static constexpr int64_t kHeight = kIsFlat ? 1 : kSide;
  static constexpr int64_t kTapsDown = kIsFlat ? 1 : 3;
  // Along an axis, the window of each result holds one of these two pixels.
  static constexpr std::array<int64_t, 2> kMiddles{2, kSide - 3};
  static constexpr size_t kMiddleCount = kIsFlat ? 2 : 4;

  static void weights(std::span<const Piece> pieces, const float* panels, int64_t panel_rows, int64_t inputs,
                      int64_t outputs, float* transformed) {
    const int64_t padded = round_up(outputs, kLanes);
    const int64_t depth = std::ssize(pieces) * inputs;
    for (int64_t column = 0; column < padded; column += kPanelWidth) {
      const int64_t block = column / kWinogradColumns * kWinogradColumns;
      const Rows<const float> panel{panels + (column * panel_rows), std::min(kPanelWidth, padded - column)};
      Rows<float> forms{transformed + (((block * (kIsFlat ? 1 : kForms) * kForms) + column - block) * depth),
                        depth * std::min(kWinogradColumns, padded - block)};
      for (const Piece& piece : pieces) {
        for (int64_t i = 0; i < inputs * panel.stride; i += kLanes, forms.data += kLanes) {
          transform_square<kIsFlat, 3, kForms>(
              [](const Vecs<3>& line) TRACEFOLD_INLINE { return Line::taps(line); },
              [&](int64_t y, int64_t x) TRACEFOLD_INLINE {
                const int64_t row = piece.rows[(y * 3) + x];
                return row != Piece::kNoRow ? load(panel[row] + i) : splat(0);
              },
              [&](int64_t y, int64_t x, Vec value) TRACEFOLD_INLINE { store(value, forms[(y * kForms) + x]); });
        }
      }
    }
  }

  // The sum of squares in the window of the tile's result for which it is least.
  HWY_NOINLINE static float least_window(const Volumes& in, const Tiling& tiling, std::span<const Piece> pieces,
                                         const Cursor& cursor, Pixels<kHeight, kSide>& pixels, const float* gains) {
    const int64_t rows = tiling.results_from(cursor.corner(), 1);
    const int64_t columns = tiling.results_from(cursor.corner(), 2);
    std::array<float, size_t{kSize} * kSize> windows{};
    for (const Piece& piece : pieces) {
      pixels.move_to(cursor.image(), cursor.first_input(piece));
      const auto pixel = pixels.fixed();
      std::array<std::array<float, kSide>, kHeight> squares{};
      for (int64_t y = 0; y < ((rows - 1) * kStride) + kTapsDown; ++y) {
        for (int64_t x = 0; x < ((columns - 1) * kStride) + 3; ++x) {
          squares[y][x] = sum_of(in.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
            const Vec value = access.get(pixel(y, x, channel));
            return hn::Mul(hn::Mul(value, value), access.get(gains + channel));
          });
        }
      }
      for (int64_t tap = 0; tap < kTapsDown * 3; ++tap) {
        for (int64_t y = 0; y < rows && piece.has_tap(tap / 3, tap % 3); ++y) {
          for (int64_t x = 0; x < columns; ++x)
            windows[(y * columns) + x] += squares[(y * kStride) + (tap / 3)][(x * kStride) + (tap % 3)];
        }
      }
    }
    return *std::min_element(windows.begin(), windows.begin() + (rows * columns));
  }

  // The middle pixels bound the windows from below, which settles the evenness of nearly all tiles.
  static void input(const Volumes& in, const Tiling& tiling, std::span<const Piece> pieces, Range tiles,
                    const float* zeros, const Rows<float> out, const Evenness evenness) {
    const int64_t tile_floats = round_up(std::ssize(pieces) * in.channels, kLanes);
    const int64_t ahead = kPitch * tiling.gaps[2] * in.pixels.stride;
    Pixels<kHeight, kSide> pixels(in, tiling.gaps, zeros);
    Cursor cursor(tiling, tiles.begin);
    for (int64_t tile = 0; tile < tiles.size(); ++tile, cursor.advance()) {
      float* first = out.data + (tile * tile_floats);
      Vec all = splat(0);
      Vecs<kMiddleCount> middles{};
      for (const Piece& piece : pieces) {
        pixels.move_to(cursor.image(), cursor.first_input(piece));
        const auto pixel = pixels.fixed();
        const bool has_all_taps = piece.has_tap(kTapsDown - 1, 2);
        for_vectors(in.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
          float* to = first + channel;
          Vecs<2> squares{};
          transform_square<kIsFlat, kSide, kSide>(
              [](const Vecs<kSide>& line) TRACEFOLD_INLINE { return Line::pixels(line); },
              [&](int64_t y, int64_t x) TRACEFOLD_INLINE {
                if (x + kPitch >= kSide) __builtin_prefetch(pixel(y, x, channel) + ahead);
                const Vec value = access.get(pixel(y, x, channel));
                accumulate(squares[(y + x) % 2], value, value);
                return value;
              },
              [&](int64_t /*y*/, int64_t /*x*/, Vec value)
                  TRACEFOLD_INLINE { store(value, std::exchange(to, to + out.stride)); });
          const Vec gain = access.get(evenness.gains + channel);
          all = hn::MulAdd(hn::Add(squares[0], squares[1]), gain, all);
          if (!has_all_taps) return;
          TRACEFOLD_UNROLL for (size_t i = 0; i < kMiddleCount; ++i) {
            const Vec value = access.get(pixel(kIsFlat ? 0 : kMiddles[i / 2], kMiddles[i % 2], channel));
            middles[i] = hn::MulAdd(hn::Mul(value, value), gain, middles[i]);
          }
        });
        first += in.channels;
      }
      const float total = hn::ReduceSum(Tag(), all);
      // All four middles of the smallest tile lie in each of its windows.
      constexpr bool kAreShared = kSide == 4;
      float least = kAreShared ? 0 : total;
      TRACEFOLD_UNROLL for (const Vec middle : middles) least =
          kAreShared ? least + hn::ReduceSum(Tag(), middle) : std::min(least, hn::ReduceSum(Tag(), middle));
      const auto is_even = [&](float window) {
        return std::isfinite(total) && total <= evenness.widest_range * evenness.widest_range * window;
      };
      evenness.is_uneven[tile] =
          !is_even(least) && !is_even(least_window(in, tiling, pieces, cursor, pixels, evenness.gains));
    }
  }

  static void output(const Rows<const float> products, const Tiling& tiling, Range tiles, const float* bias,
                     const Epilogue& epilogue, const Volumes& out) {
    const QuickEpilogue quick(epilogue);
    const Rows<float> pixels = out.pixels;
    const Rows<const float> addend = quick.addend();
    const int64_t down = tiling.gaps[1] * out.sizes[2];
    const int64_t across = tiling.gaps[2];
    Cursor cursor(tiling, tiles.begin);
    for (int64_t tile = 0; tile < tiles.size(); ++tile, cursor.advance()) {
      const int64_t rows = tiling.results_from(cursor.corner(), 1);
      const int64_t columns = tiling.results_from(cursor.corner(), 2);
      const int64_t first = out.pixel_at(cursor.image(), cursor.corner());
      const Rows<const float> of_tile = products.from(0, tile * round_up(out.channels, kLanes));
      for_vectors(out.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
        const QuickActivation activation = quick.activation();
        transform_square<kIsFlat, kSide, kSize>(
            [](const Vecs<kSide>& line) TRACEFOLD_INLINE { return Line::results(line); },
            [&](int64_t y, int64_t x) TRACEFOLD_INLINE { return access.get(of_tile[(y * kSide) + x] + channel); },
            [&](int64_t y, int64_t x, Vec value) TRACEFOLD_INLINE {
              if (y >= rows || x >= columns) return;
              const int64_t pixel = first + (y * down) + (x * across);
              __builtin_prefetch(pixels[pixel + (kSize * across)] + channel, 1);
              value = hn::Add(value, load(bias + channel));
              if (addend.data != nullptr) value = hn::Add(value, access.get(addend[pixel] + channel));
              access.put(activation(value), pixels[pixel] + channel);
            });
      });
      for (int64_t y = 0; y < rows; ++y)
        quick.finish_stored(pixels.from(first + (y * down)), first + (y * down), columns, out.channels, across);
    }
  }
};

template <int kStride = 1>
HWY_INLINE auto with_transforms(const Tiling& tiling, const auto& body) {
  if constexpr (kStride == 1) {
    if (tiling.strides[2] == 2) return with_transforms<2>(tiling, body);
  }
  if (tiling.tile[1] == 1) return body(Transforms<4, kStride, true>());
  return tiling.tile[1] == 2 ? body(Transforms<2, kStride, false>()) : body(Transforms<4, kStride, false>());
}

void weights_for(const Tiling& tiling, std::span<const Piece> pieces, const float* panels, int64_t panel_rows,
                 int64_t inputs, int64_t outputs, float* transformed) {
  with_transforms(tiling, [&](auto some) TRACEFOLD_INLINE {
    decltype(some)::weights(pieces, panels, panel_rows, inputs, outputs, transformed);
  });
}

void input_for(const Volumes& in, const Tiling& tiling, std::span<const Piece> pieces, Range tiles,
               const float* zeros, Rows<float> out, const Evenness& evenness) {
  with_transforms(tiling, [&](auto some) TRACEFOLD_INLINE {
    decltype(some)::input(in, tiling, pieces, tiles, zeros, out, evenness);
  });
}

void output_for(Rows<const float> products, const Tiling& tiling, Range tiles, const float* bias,
                const Epilogue& epilogue, const Volumes& out) {
  with_transforms(tiling, [&](auto some) TRACEFOLD_INLINE {
    decltype(some)::output(products, tiling, tiles, bias, epilogue, out);
  });
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(weights_for);
HWY_EXPORT(input_for);
HWY_EXPORT(output_for);

void winograd_weights(const Tiling& tiling, std::span<const Piece> pieces, const float* panels, int64_t panel_rows,
                      int64_t inputs, int64_t outputs, float* transformed) {
  HWY_DYNAMIC_DISPATCH(weights_for)(tiling, pieces, panels, panel_rows, inputs, outputs, transformed);
}

// Gains that are all tiny are scaled up, lest they vanish. Huge ones stay, so that what may overflow is uneven.
void winograd_gains(const float* panels, int64_t panel_rows, int64_t inputs, int64_t outputs, float* gains) {
  const int64_t padded = round_up(outputs, lanes());
  std::vector<double> sums(inputs);
  for (int64_t column = 0; column < padded; column += panel_width()) {
    const Rows<const float> panel{panels + (column * panel_rows), std::min(panel_width(), padded - column)};
    for (int64_t row = 0; row < panel_rows; ++row)
      sums[row % inputs] += std::transform_reduce(panel[row], panel[row + 1], 0.0, std::plus(),
                                                  [](double weight) { return weight * weight; });
  }
  const double divisor = std::clamp(std::ranges::max(sums), std::numeric_limits<double>::min(), 1.0);
  std::ranges::transform(sums, gains, [&](double sum) { return static_cast<float>(sum / divisor); });
}

void winograd_input(const Volumes& in, const Tiling& tiling, std::span<const Piece> pieces, Range tiles,
                    const float* zeros, Rows<float> out, const Evenness& evenness) {
  HWY_DYNAMIC_DISPATCH(input_for)(in, tiling, pieces, tiles, zeros, out, evenness);
}

void winograd_output(Rows<const float> products, const Tiling& tiling, Range tiles, const float* bias,
                     const Epilogue& epilogue, const Volumes& out) {
  HWY_DYNAMIC_DISPATCH(output_for)(products, tiling, tiles, bias, epilogue, out);
}

}  // namespace tracefold::kernels
#endif
