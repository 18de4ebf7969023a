#include <tracefold/runtime/kernels/convolution/integer_windows.h>
#include <tracefold/runtime/kernels/convolution/integer_winograd.h>
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

#include "plain.h"

namespace tracefold::kernels {
namespace {

using Bytes = Table<uint8_t>;
using Words = Table<int32_t>;

constexpr int64_t kSide = 9;
constexpr int64_t kPixels = kSide * kSide;
constexpr int64_t kChannels = 83;
constexpr Encoding kGrid{Format::U8, 0x1p-5F, 100};

double on_grid(double x) { return std::clamp(std::nearbyint(x / kGrid.scale) + kGrid.zero_point, 0.0, 255.0); }
double off_grid(double byte) { return (byte - kGrid.zero_point) * kGrid.scale; }
Cells cells_of(Bytes& bytes) { return {bytes[0], bytes.stride(), kGrid}; }

// With the neighbours of a word in its lower bits.
int32_t word_of(int count, const auto& part) {
  uint32_t word = 0;
  const int bits = 32 / count;
  for (int i = 0; i < count; ++i)
    word |= (static_cast<uint32_t>(static_cast<int32_t>(part(i))) & ((1U << bits) - 1)) << (i * bits);
  return static_cast<int32_t>(word);
}

// Gives the sums as they are.
class ExactSums {
 public:
  Output into(Floats& out) const {
    return {
        .offsets = offsets_.data(), .scales = ones_.data(), .bias = zeros_.data(), .out = {out[0], out.stride()}};
  }

 private:
  std::vector<int32_t> offsets_ = std::vector<int32_t>(2 * kChannels);
  std::vector<float> ones_ = std::vector<float>(2 * kChannels, 1);
  std::vector<float> zeros_ = std::vector<float>(2 * kChannels);
};

TEST_P(Kernel, Conversions) {
  Floats x(kSide, kChannels, -5, 6);
  Bytes bytes(kSide, kChannels, 0, 256);
  x[0][0] = 2.5F * kGrid.scale;
  store_cells(x.all(), cells_of(bytes), kSide, kChannels);
  bytes.expect([&](int64_t i, int64_t j) { return on_grid(x(i, j)); }, 0);
  load_cells(cells_of(bytes), x.all(), kSide, kChannels);
  x.expect([&](int64_t i, int64_t j) { return off_grid(bytes(i, j)); }, 0);

  Bytes out(kSide, kChannels, 0, 256);
  const std::array operands{CellOperand{cells_of(bytes)}, CellOperand{{x[0], x.stride()}, true}};
  apply({Formula::Kind::WeightedSum}, operands, cells_of(out), kSide, kChannels);
  out.expect([&](int64_t i, int64_t j) { return on_grid(x(i, j) + x(i, 0)); }, 0);
}

TEST_P(Kernel, ScalesOfRows) {
  Floats x(kSide, kChannels);
  Floats scales(1, kSide);
  Bytes bytes(kSide, kChannels, 0, 256);
  for (int64_t i = 0; i < kSide; ++i) x[i][i] = static_cast<float>(-3 - i);
  quantize_rows(x.all(), bytes.all(), scales[0], kSide, kChannels);
  scales.expect([&](int64_t /*row*/, int64_t i) { return -x(i, i) / 127; }, 1e-7);
  bytes.expect([&](int64_t i, int64_t j) { return 128 + (x(i, j) / scales(0, i)); }, 0.501);
}

TEST_P(Kernel, Requantization) {
  Words sums(kSide, kChannels, -900, 900);
  Words offsets(1, kChannels, -90, 90);
  Floats scales(1, kChannels, 0, 0.004);
  Floats bias(1, kChannels);
  Bytes addend(kSide, kChannels, 0, 256);
  for (const Activation& last : {Activation{.min = 0}, Activation{Activation::Kind::Silu}}) {
    Bytes out(kSide, kChannels, 0, 256);
    requantize(sums.all(), {offsets[0], scales[0], bias[0], nullptr, {}, cells_of(addend), last, cells_of(out)},
               kSide, kChannels);
    out.expect(
        [&](int64_t i, int64_t j) {
          const double x = ((sums(i, j) + offsets(0, j)) * scales(0, j)) + bias(0, j) + off_grid(addend(i, j));
          return std::clamp((activated(last, x) / kGrid.scale) + kGrid.zero_point, 0.0, 255.0);
        },
        0.501);
  }
}

TEST_P(Kernel, ProductOfBytesIntoBytes) {
  constexpr int64_t kRows = 14;
  constexpr int64_t kDepth = 8;
  Bytes x(kRows, kDepth, 0, 256);
  for (int64_t columns = 3; columns < kChannels; columns += 13) {
    Words weight(kDepth, columns, -64, 64);
    Words offsets(1, columns, -900, 900);
    Floats scales(1, columns, 0, 0.0002);
    Floats bias(1, columns);
    Bytes addend(kRows, columns, 0, 256);
    const auto panels = in_panels<int32_t>(kDepth / 4, columns, panel_width(), [&](int64_t k, int64_t j) {
      return word_of(4, [&](int i) { return weight((4 * k) + i, j); });
    });
    for (const bool adds : {false, true}) {
      Bytes out(kRows, columns, 0, 256);
      RowTable table;
      choose_micro_kernel(Format::U8, {Format::I8})
          .multiply({rows_of(cells_of(x), kDepth, {0, kRows}, table),
                     {reinterpret_cast<const std::byte*>(panels.data()), kDepth / 4, columns},
                     {offsets[0],
                      scales[0],
                      bias[0],
                      nullptr,
                      {},
                      adds ? cells_of(addend) : Cells(),
                      {.min = -1},
                      cells_of(out)}});
      out.expect(
          [&](int64_t i, int64_t j) {
            const double sum = offsets(0, j) + sum_over(kDepth, [&](int64_t k) { return x(i, k) * weight(k, j); });
            const double value = (sum * scales(0, j)) + bias(0, j) + (adds ? off_grid(addend(i, j)) : 0);
            return std::min((std::max(value, -1.0) / kGrid.scale) + kGrid.zero_point, 255.0);
          },
          0.501);
    }
  }
}

TEST_P(Kernel, WindowsOverBytes) {
  constexpr int64_t kWide = 45;  // Enough for a table to serve several blocks.
  Bytes x(kWide * kWide, kChannels, 0, 256);
  const ImageOf<uint8_t> in{x[0], kWide, kWide, kChannels, x.stride()};
  const std::vector<uint8_t> padding(kChannels + kByteSlack, 7);
  for (const Sweep& sweep :
       {Sweep{3, 1, 1, 1, 1}, Sweep{3, 2, 1, 1, 1}, Sweep{5, 1, 1, 2, 2}, Sweep{2, 2}, Sweep{7, 2, 2, 3, 3}}) {
    const int64_t side = output_side(sweep, kWide);
    const int64_t taps = sweep.taps * sweep.taps;
    const auto under = [&](int64_t i, int64_t j, int64_t tap, double outside) {
      const int64_t pixel = pixel_under(sweep, kWide, i, tap);
      return pixel < 0 ? outside : x(pixel, j);
    };
    Words weight(taps, kChannels, -127, 127);
    Floats out(side * side, kChannels);
    const int rows_of_word = cpu().sums_exactly ? 4 : 1;
    const auto words = in_panels<int32_t>(
        ceil_div(sweep.taps, rows_of_word) * sweep.taps, kChannels, lanes(), [&](int64_t k, int64_t j) {
          const auto [rows, column] = std::div(k, sweep.taps);
          const auto tap = [&](int i) {
            return weight(((((rows * rows_of_word) + i) * sweep.taps) + column) % taps, j);
          };
          return cpu().sums_exactly ? word_of(4, tap) : static_cast<int32_t>(tap(0));
        });
    depthwise(in, {sweep, sweep}, words.data(), padding.data(), ExactSums().into(out), side, {0, side});
    out.expect(
        [&](int64_t i, int64_t j) {
          return sum_over(taps, [&](int64_t k) { return under(i, j, k, 7) * weight(k, j); });
        },
        0);

    Bytes pooled(side * side, kChannels, 0, 256);
    max_pool(in, {sweep, sweep}, {pooled[0], side, side, kChannels, pooled.stride()}, {0, side});
    pooled.expect(
        [&](int64_t i, int64_t j) {
          double largest = 0;
          for (int64_t tap = 0; tap < taps; ++tap) largest = std::max(largest, under(i, j, tap, 0));
          return largest;
        },
        0);
  }
  Words sums(1, 64);
  column_sums(x.all(), sums[0], kPixels, 64);
  sums.expect([&](int64_t /*row*/, int64_t j) { return sum_over(kPixels, [&](int64_t i) { return x(i, j); }); }, 0);
}

// An image of 14 x 14, with its padding.
void expect_exact_winograd(Bytes& x, Words& weight, int64_t inputs, int64_t columns) {
  constexpr int64_t kTiles = 9;
  const auto panels = in_panels<int32_t>(9 * inputs / 2, columns / 2, panel_width() / 2, [&](int64_t k, int64_t j) {
    return word_of(4, [&](int i) { return weight((k % 9 * inputs) + (k / 9 * 2) + (i % 2), (2 * j) + (i / 2)); });
  });
  std::vector<int32_t> scratch(winograd_scratch_words(kTiles));
  Words pairs(kTiles, kTilePositions * round_up(inputs / 2, lanes()));
  Words sums(kTileSide, kTiles * kTileSide * columns);
  winograd_input({{x[0], 14, 14, inputs, x.stride()}}, {0, kTiles}, pairs.all());
  winograd_sums(pairs.all(), kTiles, inputs, reinterpret_cast<const int8_t*>(panels.data()), columns, sums.all(),
                scratch.data());
  sums.expect(
      [&](int64_t y, int64_t place) {
        const auto [tile, pixel] = std::div(place / columns, kTileSide);
        const int64_t output = (((tile / 3 * kTileSide) + y) * 12) + (tile % 3 * kTileSide) + pixel;
        return sum_over(9 * inputs, [&](int64_t k) {
          return x(pixel_under({3}, 14, output, k / inputs), k % inputs) * weight(k, place % columns);
        });
      },
      0);
}

TEST_P(Kernel, WinogradOnBytes) {
  for (const int64_t inputs : {18, 82}) {
    Bytes x(196, inputs, 0, 256);
    Words weight(9 * inputs, 2 * panel_width(), -127, 127);
    expect_exact_winograd(x, weight, inputs, 2 * panel_width());
  }
}

TEST_P(Kernel, WinogradOnBytesIsExactUpToItsLimit) {
  constexpr int64_t kInputs = kMostWeightSum / 9 / 128;
  static_assert(kInputs % 2 == 0);
  Bytes x(196, kInputs, 255, 255.5);
  for (const double extreme : {127, -128}) {
    Words weight(9 * kInputs, panel_width(), extreme, extreme);
    expect_exact_winograd(x, weight, kInputs, panel_width());
  }
}

}  // namespace
}  // namespace tracefold::kernels
