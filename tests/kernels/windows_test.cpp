#include <tracefold/runtime/kernels/convolution/winograd.h>
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

#include "plain.h"

namespace tracefold::kernels {
namespace {

constexpr int64_t kSide = 11;
constexpr std::array kSweeps{Sweep{3, 1, 1, 1, 1}, Sweep{3, 2, 1, 1, 1}, Sweep{5, 1, 1, 2, 2},
                             Sweep{5, 2, 1, 2, 2}, Sweep{7, 1, 1, 3, 3}, Sweep{2, 2},
                             Sweep{3, 1, 2, 1, 1}, Sweep{7, 2, 1, 3, 3}};

// A convolution of a square image.
struct Layer {
  Sweep sweep;
  int64_t groups;
  int64_t inputs;  // Both are of one group.
  int64_t outputs;

  int64_t side = output_side(sweep, kSide);
  int64_t depth = sweep.taps * sweep.taps * inputs;
  Floats x{kSide * kSide, groups* inputs};
  Floats weight{depth, groups* outputs, -0.2, 0.2};
  Floats bias{1, groups* outputs};
  Floats addend{side * side, groups* outputs};
  Floats out{side * side, groups* outputs};
  Epilogue epilogue{{}, addend.all(), {.min = -1}};
  std::vector<float> zeros = std::vector<float>(round_up(groups * inputs, lanes()));

  // Those of so many groups lie side by side.
  std::vector<float> packed(const Floats& table, int64_t rows, int64_t bundle) const {
    std::vector<float> all;
    for (int64_t group = 0; group < groups; group += bundle) {
      const auto some = in_panels<float>(rows, std::min(bundle, groups - group) * outputs, panel_width(),
                                         [&](int64_t k, int64_t j) { return table(k, (group * outputs) + j); });
      all.insert(all.end(), some.begin(), some.end());
    }
    return all;
  }

  void expect(double tolerance = 1e-5) const {
    out.expect(
        [&](int64_t i, int64_t j) {
          const double sum = sum_over(depth, [&](int64_t k) {
            const int64_t pixel = pixel_under(sweep, kSide, i, k / inputs);
            return pixel < 0 ? 0 : x(pixel, (j / outputs * inputs) + (k % inputs)) * weight(k, j);
          });
          return finished(epilogue, sum + bias(0, j), i, j);
        },
        tolerance);
  }
};

Image image_of(Floats& pixels, int64_t side, int64_t channels) {
  return {pixels[0], side, side, channels, pixels.stride()};
}

TEST_P(Kernel, Depthwise) {
  for (const Sweep& sweep : kSweeps) {
    Layer layer{sweep, 21, 1, 1};
    depthwise(image_of(layer.x, kSide, 21), {sweep, sweep},
              {layer.packed(layer.weight, layer.depth, lanes()).data(), layer.bias[0], layer.zeros.data()},
              layer.epilogue, image_of(layer.out, layer.side, 21), {0, layer.side});
    layer.expect();
  }
}

TEST_P(Kernel, Pools) {
  for (const Sweep& sweep : {kSweeps[1], kSweeps[2], kSweeps[5]}) {
    Layer layer{sweep, 21, 1, 1};
    layer.x[40][3] = NAN;
    for (const Pooling pooling : {Pooling::Max, Pooling::Average, Pooling::AverageWithPadding}) {
      pool(image_of(layer.x, kSide, 21), {sweep, sweep}, pooling, image_of(layer.out, layer.side, 21),
           {0, layer.side});
      layer.out.expect([&](int64_t i, int64_t j) {
        std::vector<double> seen;
        for (int64_t tap = 0; tap < layer.depth; ++tap) {
          if (const int64_t pixel = pixel_under(sweep, kSide, i, tap); pixel >= 0)
            seen.push_back(layer.x(pixel, j));
        }
        const double sum = sum_over(std::ssize(seen), [&](int64_t k) { return seen[k]; });
        if (pooling == Pooling::Max) return std::isnan(sum) ? sum : std::ranges::max(seen);
        return sum / static_cast<double>(pooling == Pooling::Average ? std::ssize(seen) : layer.depth);
      });
    }
  }
}

// A flat tile takes each row of the window as a piece.
std::vector<Piece> pieces_of(const Layer& layer, const Tiling& tiling) {
  std::vector<Piece> pieces(tiling.tile[1] == 1 ? 3 : 1);
  for (int64_t y = 0; y < std::ssize(pieces); ++y) {
    pieces[y].shift = {0, y - 1, -1};
    for (int64_t tap = 0; tap < 9; ++tap) pieces[y].rows.at(tap) = ((3 * y) + tap) * layer.inputs;
  }
  return pieces;
}

TEST_P(Kernel, Winograd) {
  constexpr std::array kTiles{Point{1, 1, 4}, Point{1, 2, 2}, Point{1, 4, 4}};
  for (size_t i = 0; i < 2 * kTiles.size(); ++i) {
    Layer layer{kSweeps.at(i % 2), 1, 19, 21};
    const int64_t stride = layer.sweep.stride;
    const Tiling tiling{kTiles.at(i / 2), {1, layer.side, layer.side}, {1, stride, stride}, {1, 1, 1}};
    const std::vector<Piece> pieces = pieces_of(layer, tiling);
    const int64_t depth = std::ssize(pieces) * layer.inputs;
    const int64_t width = round_up(layer.outputs, lanes());
    Floats inputs(tiling.positions(), (tiling.count() + 1) * round_up(depth, lanes()));
    Floats products(tiling.positions(), tiling.count() * width);
    std::vector<float> weights(tiling.forms() * depth * width);

    winograd_weights(tiling, pieces, layer.packed(layer.weight, layer.depth, 1).data(), layer.depth, layer.inputs,
                     layer.outputs, weights.data());
    std::vector<float> gains(layer.inputs, 1);
    std::array<bool, kSide * kSide> is_uneven{};
    winograd_input({layer.x.all(), {1, kSide, kSide}, layer.inputs}, tiling, pieces, {0, tiling.count()},
                   layer.zeros.data(), inputs.all(), {gains.data(), is_uneven.data()});
    EXPECT_EQ(std::ranges::count(is_uneven, true), 0);
    RowTable table;
    for (int64_t p = 0; p < tiling.positions(); ++p) {
      const Panels form{reinterpret_cast<const std::byte*>(&weights[tiling.form_of(p) * depth * width]), depth,
                        width};
      choose_micro_kernel(Format::F32, {})
          .multiply({rows_of({inputs[p], round_up(depth, lanes())}, depth, {0, tiling.count()}, table),
                     form,
                     {.out = {products[p], width}}});
    }
    winograd_output(products.all(), tiling, {0, tiling.count()}, layer.bias[0], layer.epilogue,
                    {layer.out.all(), tiling.outputs, layer.outputs});
    layer.expect(1e-4);
  }
}

// Of the 3x3 tiles, the middle one alone reads the pixel (5, 5).
TEST_P(Kernel, WinogradFindsTheTilesThatAreUneven) {
  const auto count_uneven = [](float pixel, float gain) {
    Layer layer{kSweeps.front(), 1, 19, 21};
    const Tiling tiling{{1, 4, 4}, {1, kSide, kSide}, {1, 1, 1}, {1, 1, 1}};
    Floats inputs(tiling.positions(), (tiling.count() + 1) * round_up(layer.inputs, lanes()));
    std::vector<float> gains(layer.inputs, 1);
    std::array<bool, 9> is_uneven{};
    layer.x[(5 * kSide) + 5][18] = pixel;
    gains[18] = gain;
    winograd_input({layer.x.all(), {1, kSide, kSide}, layer.inputs}, tiling, pieces_of(layer, tiling),
                   {0, tiling.count()}, layer.zeros.data(), inputs.all(), {gains.data(), is_uneven.data()});
    return std::pair(std::ranges::count(is_uneven, true), is_uneven[4]);
  };
  for (const float pixel : {-9999.0F, 1e20F, INFINITY, NAN}) EXPECT_EQ(count_uneven(pixel, 1), std::pair(1L, true));
  EXPECT_EQ(count_uneven(200, 1).first, 0);
  EXPECT_EQ(count_uneven(-9999, 1e-8F).first, 0);
  EXPECT_EQ(count_uneven(1, 1e8F).first, 0);
}

}  // namespace
}  // namespace tracefold::kernels
