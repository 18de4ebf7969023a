#include <tracefold/passes/int8/histogram.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tracefold {

void Histogram::add(std::span<const float> numbers) {
  for (const double number : numbers)
    extremes_ = {std::min(extremes_.min, number), std::max(extremes_.max, number)};
  const double largest = std::max(-extremes_.min, extremes_.max);
  if (largest == 0) return;
  if (reach_ == 0) reach_ = largest;
  while (reach_ < largest) double_the_reach();
  const double bins_in_unit = kBins / (2 * reach_);
  for (const float number : numbers) {
    counts_[std::min(static_cast<int64_t>((number + reach_) * bins_in_unit), kBins - 1)] += number != 0 ? 1 : 0;
  }
}

void Histogram::double_the_reach() {
  std::vector<double> merged(kBins);
  for (int64_t bin = 0; bin < kBins; ++bin) merged[(kBins / 4) + (bin / 2)] += counts_[bin];
  counts_ = std::move(merged);
  reach_ *= 2;
}

ValueRange Histogram::percentile(double percent) const {
  std::vector<double> up_to(kBins);
  std::partial_sum(counts_.begin(), counts_.end(), up_to.begin());
  const double left_out = up_to.back() * (100 - percent) / 100;
  const int64_t first = std::ranges::upper_bound(up_to, left_out) - up_to.begin();
  const int64_t last = std::ranges::lower_bound(up_to, up_to.back() - left_out) - up_to.begin();
  return {std::clamp(edge(first), extremes_.min, 0.0), std::clamp(edge(last + 1), 0.0, extremes_.max)};
}

double Histogram::squared_error(ValueRange range) const {
  const double step = (range.max - range.min) / 255;
  double sum = 0;
  for (int64_t bin = 0; bin < kBins; ++bin) {
    const double centre = (edge(bin) + edge(bin + 1)) / 2;
    const double clipped = std::max({range.min - centre, centre - range.max, 0.0});
    sum += counts_[bin] * ((clipped * clipped) + (step * step / 12));
  }
  return sum;
}

// Each end moves inward for as long as that helps.
ValueRange Histogram::least_squares() const {
  constexpr double kShrink = 0.98;
  ValueRange best = extremes_;
  double least = squared_error(best);
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (const ValueRange next :
         {ValueRange{best.min * kShrink, best.max}, ValueRange{best.min, best.max * kShrink}}) {
      const double error = squared_error(next);
      if (error >= least * (1 - 1e-6)) continue;
      best = next;
      least = error;
      has_moved = true;
    }
  }
  return best;
}

}  // namespace tracefold
