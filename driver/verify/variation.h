#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace tracefold {

/// Sums over some numbers, from which their variation follows.
struct Moments {
  double count = 0;
  double sum = 0;
  double squares = 0;

  void add(double x) { *this += {1, x, x * x}; }
  void operator+=(const Moments& other) { *this = {count + other.count, sum + other.sum, squares + other.squares}; }
  /// The sum of the squared distances from the mean.
  double variation() const { return count > 0 ? std::max(squares - (sum * sum / count), 0.0) : 0; }
};

/// How each channel of an output varies from row to row, over all examples, and how its noise does. Each channel
/// may have an offset of its own, and one example may have a single row.
class Variation {
 public:
  struct Channel {
    Moments signal;
    Moments noise;
  };

  /// Those along an axis of this size.
  std::vector<Channel>& channels(int64_t axis, int64_t size);
  void merge(const Variation& other);

  /// In decibels, for the axis where it is least. Nothing if no axis has enough rows.
  std::optional<double> signal_to_noise() const;

 private:
  std::map<std::pair<int64_t, int64_t>, std::vector<Channel>> axes_;
};

/// Below this share of a signal's energy, its variation is mere rounding.
inline constexpr double kLeastVariation = 1e-10;

}  // namespace tracefold
