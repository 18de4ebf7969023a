// What rounding does to a product, on the operands that are hardest for it. micro_kernels_test.cpp has the shapes.
#include <tracefold/runtime/kernels/matrix/self_check.h>
#include <tracefold/runtime/kernels/matrix/stand_ins.h>

#include "plain.h"

namespace tracefold::kernels {
namespace {

constexpr int64_t kRows = 7;
constexpr int64_t kDepth = 700;
constexpr int64_t kColumns = 40;

using Elements = std::function<double(int64_t, int64_t)>;

double random_element(int64_t /*row*/, int64_t /*k*/) { return draw(-1, 1); }

std::vector<const MicroKernel*> rounding_kernels() {
  std::vector<const MicroKernel*> kernels = micro_kernels();
  std::erase_if(kernels, [](const MicroKernel* kernel) { return kernel->noise == 0 || rate_here(*kernel) == 0; });
  return kernels;
}

// Both operands take a row or a column, and then the place in the sum.
class RoundedProduct {
 public:
  RoundedProduct(const MicroKernel& kernel, const Elements& x, const Elements& weight) {
    for (int64_t i = 0; i < kRows * kDepth; ++i)
      x_[i / kDepth][i % kDepth] = static_cast<float>(x(i / kDepth, i % kDepth));
    for (int64_t i = 0; i < kColumns * kDepth; ++i)
      weight_[i / kDepth][i % kDepth] = static_cast<float>(weight(i / kDepth, i % kDepth));
    const std::vector<float> panels =
        in_panels<float>(kDepth, kColumns, panel_width(), [&](int64_t k, int64_t j) { return weight_(j, k); });
    const PanelLayout layout{kColumns, kDepth, sizeof(float), panel_width(), lanes()};
    std::vector<std::byte> rounded(StandIn::bytes(kernel, layout));
    const StandIn stand_in =
        StandIn::round(kernel, layout, reinterpret_cast<const std::byte*>(panels.data()), rounded.data());
    is_refused_ = stand_in.is_refused;
    if (is_refused_) return;
    std::vector<float> scratch(stand_in.scratch_floats(kRows));
    RowTable table;
    const RowBlock rows = rows_of(Cells::of(x_.all()), kDepth, {0, kRows}, table);
    stand_in.prepare(rows, 0, scratch.data(), is_unfit_.data());
    stand_in.multiply(rows, {0, kColumns}, {.out = Cells::of(out_.all())}, scratch.data());
  }

  bool is_refused() const { return is_refused_; }
  int64_t unfit_rows() const { return std::ranges::count(is_unfit_, true); }

  // The error's length over the result's, in the worst of the rows that are fit.
  double noise(Range columns = {0, kColumns}) const {
    double worst = 0;
    for (int64_t row = 0; row < kRows && !is_refused_; ++row) {
      double error = 0;
      double signal = 0;
      for (int64_t j = columns.begin; j < columns.end && !is_unfit_.at(row); ++j) {
        const double sum = sum_over(kDepth, [&](int64_t k) { return x_(row, k) * weight_(j, k); });
        error += std::pow(out_(row, j) - sum, 2);
        signal += sum * sum;
      }
      if (std::isnan(error)) return INFINITY;
      if (error != 0) worst = std::max(std::sqrt(error / signal), worst);
    }
    return worst;
  }

 private:
  Floats x_{kRows, kDepth};
  Floats weight_{kColumns, kDepth};
  Floats out_{kRows, kColumns};
  std::array<bool, kRows> is_unfit_{};
  bool is_refused_ = false;
};

// So few results vary by that much.
constexpr double kChance = 1.6;

void expect_rounded(const Elements& x, const Elements& weight) {
  for (const MicroKernel* kernel : rounding_kernels()) {
    const RoundedProduct product(*kernel, x, weight);
    EXPECT_FALSE(product.is_refused()) << kernel->name;
    EXPECT_EQ(product.unfit_rows(), 0) << kernel->name;
    EXPECT_LT(product.noise(), kChance * kernel->noise) << kernel->name;
  }
}

// The plain kernel may have to take over.
void expect_no_harm(const Elements& x, const Elements& weight, Range columns = {0, kColumns}) {
  for (const MicroKernel* kernel : rounding_kernels())
    EXPECT_LT(RoundedProduct(*kernel, x, weight).noise(columns), kChance * kernel->noise) << kernel->name;
}

TEST_P(Kernel, RoundingIsAsNoisyAsItsRowSays) {
  expect_rounded(random_element, random_element);
  for (const MicroKernel* kernel : rounding_kernels())
    EXPECT_GT(RoundedProduct(*kernel, random_element, random_element).noise(), kernel->noise / 2) << kernel->name;
}

TEST_P(Kernel, TheLargestSumsDoNotWrap) {
  const auto alternating = [](int64_t index, int64_t k) { return (index + k) % 2 == 0 ? 0.375 : -0.375; };
  expect_rounded(alternating, alternating);
  // Two equal elements just fit at the full length, and one or two unequal ones do not.
  for (const std::array<double, 2> two :
       {std::array{3.0, 0.0}, {0.0, 3.0}, {-3.0, 0.0}, {3.0, 3.0}, {-3.0, -3.0}, {3.0, 2.99}}) {
    const auto peaks = [&](int64_t /*index*/, int64_t k) { return k % 256 < 2 ? two.at(k % 256) : 0; };
    expect_rounded(peaks, peaks);
  }
}

TEST_P(Kernel, InputsMayHaveVeryDifferentUnits) {
  const auto unit = [](int64_t k) { return std::pow(10, (k % 13) / 2.0); };
  expect_rounded([&](int64_t /*row*/, int64_t k) { return draw(-1, 1) * unit(k); },
                 [&](int64_t /*column*/, int64_t k) { return draw(-1, 1) / unit(k); });
}

TEST_P(Kernel, InputsThatWeighNextToNothingStillCount) {
  for (const double unit : {1e12, 1e20, 1e30}) {
    expect_no_harm(
        [&](int64_t row, int64_t k) { return draw(-1, 1) * (k < 60 ? unit : static_cast<double>(row % 2)); },
        [&](int64_t /*column*/, int64_t k) { return draw(-1, 1) / (k < 60 ? unit : 1); });
    expect_rounded([&](int64_t /*row*/, int64_t k) { return draw(-1, 1) * (k < 60 ? unit : 1); },
                   [&](int64_t /*column*/, int64_t k) { return k < 60 ? 0 : draw(-1, 1); });
  }
}

TEST_P(Kernel, APeakThatAllColumnsSeeIsRounded) {
  expect_rounded([](int64_t /*row*/, int64_t k) { return k == 5 ? 1e6 : draw(-1, 1); },
                 [](int64_t /*column*/, int64_t k) { return k == 5 ? draw(0.3, 1) : draw(-1, 1); });
}

TEST_P(Kernel, APeakDoesNotHarmTheColumnsThatIgnoreIt) {
  for (const int64_t peaks : {1, 100}) {
    expect_no_harm([&](int64_t /*row*/, int64_t k) { return draw(-1, 1) * (k < peaks ? 1e6 : 1); },
                   [&](int64_t column, int64_t k) { return k < peaks && column >= 20 ? 0 : draw(-1, 1); },
                   {20, kColumns});
  }
}

TEST_P(Kernel, RowsOfAnyMagnitudeAreRightOrUnfit) {
  for (int64_t first = -36; first < 32; first += kRows)
    expect_no_harm([&](int64_t row, int64_t /*k*/) { return draw(-1, 1) * std::pow(10, first + row); },
                   random_element);
}

TEST_P(Kernel, AColumnOfAnyMagnitudeIsRightOrRefused) {
  for (const double unit : {1e28, 1e31, 1e33, 1e35, 1e38}) {
    expect_no_harm([](int64_t /*row*/, int64_t /*k*/) { return draw(-1e-3, 1e-3); },
                   [&](int64_t column, int64_t /*k*/) { return draw(-1, 1) * (column < 20 ? unit : 1); });
  }
}

TEST_P(Kernel, BlocksOfZerosAddNothing) {
  for (const int64_t rows : {int64_t{3}, kRows}) {
    for (const Range zeros : {Range{0, 256}, Range{200, 600}, Range{512, kDepth}, Range{0, kDepth}}) {
      expect_rounded(
          [&](int64_t row, int64_t k) { return row < rows && k >= zeros.begin && k < zeros.end ? 0 : draw(-1, 1); },
          random_element);
    }
  }
}

TEST_P(Kernel, WhatIsNotFiniteIsLeftToThePlainKernel) {
  for (const MicroKernel* kernel : rounding_kernels()) {
    for (const double bad : {INFINITY, NAN}) {
      const auto with_it = [&](int64_t index, int64_t k) { return index == 2 && k == 300 ? bad : draw(-1, 1); };
      const RoundedProduct product(*kernel, with_it, random_element);
      EXPECT_EQ(product.unfit_rows(), 1) << kernel->name;
      EXPECT_LT(product.noise(), kChance * kernel->noise) << kernel->name;
      EXPECT_TRUE(RoundedProduct(*kernel, random_element, with_it).is_refused()) << kernel->name;
    }
  }
}

TEST_P(Kernel, TheSelfCheckFindsAWrongSum) {
  static const MicroKernel* right = nullptr;
  for (const MicroKernel* kernel : micro_kernels()) {
    if (kernel->preparation == nullptr || rate_here(*kernel) == 0) continue;
    MicroKernel wrong = *(right = kernel);
    wrong.multiply = [](const Product& product) {
      right->multiply(product);
      product.out.out.floats()[product.left.rows() - 1][product.right.columns - 1] += 2e4F;
    };
    EXPECT_TRUE(agrees_with_plain_loop(*kernel)) << kernel->name;
    EXPECT_FALSE(agrees_with_plain_loop(wrong)) << kernel->name;
  }
}

TEST_P(Kernel, NoStandInIsChosenThatIsTooNoisyOrGainsNothing) {
  const MicroKernel& plain = choose_micro_kernel(Format::F32, {});
  const auto choose = [&](const ProductSizes& sizes, double most_noise) {
    return choose_stand_in(plain, sizes, Cost::of(plain, sizes), most_noise).stand_in;
  };
  EXPECT_EQ(choose({1, 4096, 4096}, 0), nullptr);
  EXPECT_EQ(choose({100, 3, 3}, 1), nullptr);
  // One row waits for memory, so half the bytes are faster, unless the row is padded to a whole tile.
  const auto suits_one_row = [](const MicroKernel* kernel) {
    return kernel->input_bytes == 2 && kernel->row_step == 1;
  };
  if (std::ranges::any_of(rounding_kernels(), suits_one_row)) {
    EXPECT_NE(choose({1, 4096, 4096}, 1), nullptr);
  }
}

TEST_P(Kernel, ShortSumsAreLessNoisyOnlyWhereAScaleIsShared) {
  for (const MicroKernel* kernel : rounding_kernels()) {
    EXPECT_EQ(noise_of(*kernel, 4096), kernel->noise) << kernel->name;
    EXPECT_EQ(noise_of(*kernel, 64), kernel->noise / (kernel->depth_of_scale > 0 ? 2 : 1)) << kernel->name;
  }
}

TEST_P(Kernel, PaddingThatOnlyThePlainKernelSkipsCountsAgainstAStandIn) {
  const MicroKernel& plain = choose_micro_kernel(Format::F32, {});
  const ProductSizes sizes{.rows = 96, .depth = 288, .columns = 256, .padding = 0.99, .taps = 9};
  EXPECT_EQ(choose_stand_in(plain, sizes, {Cost::of(plain, sizes).arithmetic}, 1).stand_in, nullptr);
}

}  // namespace
}  // namespace tracefold::kernels
