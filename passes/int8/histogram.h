#pragma once

#include <tracefold/core/pass/ranges.h>

#include <cstdint>
#include <span>
#include <vector>

namespace tracefold {

/// The distribution of a stream of finite numbers, in a fixed amount of memory. Zeros are left out, since every
/// grid holds them exactly. All ranges include zero.
class Histogram {
 public:
  void add(std::span<const float> numbers);

  ValueRange min_max() const { return extremes_; }
  /// Leaves out `100 - percent` of the numbers at each end.
  ValueRange percentile(double percent) const;
  /// The range whose grid of 256 levels gives the least squared error, from rounding and clipping together.
  ValueRange least_squares() const;

 private:
  static constexpr int64_t kBins = 8192;

  void double_the_reach();
  double edge(int64_t bin) const { return reach_ * ((2.0 * static_cast<double>(bin) / kBins) - 1); }
  double squared_error(ValueRange range) const;

  std::vector<double> counts_ = std::vector<double>(kBins);  // From -reach to reach.
  double reach_ = 0;
  ValueRange extremes_;
};

}  // namespace tracefold
