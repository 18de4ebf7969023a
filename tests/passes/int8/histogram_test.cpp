#include <tracefold/passes/int8/histogram.h>

#include <gtest/gtest.h>

namespace tracefold {
namespace {

// A million numbers spread evenly from -1 to 3, in batches that widen, and then one at 5.
Histogram even_with_an_outlier() {
  Histogram histogram;
  std::vector<float> batch;
  for (int i = 0; i < 1'000'000; ++i) {
    batch.push_back(static_cast<float>(i % 4 == 0 ? -1 : 3) * static_cast<float>(i) / 1e6F);
    if (batch.size() == 1000) histogram.add(std::exchange(batch, {}));
  }
  histogram.add(std::array{5.0F});
  return histogram;
}

TEST(Histogram, MinMaxKeepsAnOutlier) { EXPECT_EQ(even_with_an_outlier().min_max().max, 5); }

TEST(Histogram, APercentileCutsBothEnds) {
  const ValueRange range = even_with_an_outlier().percentile(90);
  EXPECT_NEAR(range.min, -0.6, 0.01);
  EXPECT_NEAR(range.max, 2.6, 0.01);
}

TEST(Histogram, LeastSquaresGivesUpOnlyTheOutlier) {
  const ValueRange range = even_with_an_outlier().least_squares();
  EXPECT_NEAR(range.min, -1, 0.05);
  EXPECT_NEAR(range.max, 3, 0.1);
}

TEST(Histogram, ARangeIncludesZero) {
  Histogram histogram;
  EXPECT_EQ(histogram.least_squares(), ValueRange());
  histogram.add(std::array{2.0F, 3.0F});
  EXPECT_EQ(histogram.percentile(99).min, 0);
}

}  // namespace
}  // namespace tracefold
