#include <tracefold/driver/verify/variation.h>

#include <cmath>

namespace tracefold {

std::vector<Variation::Channel>& Variation::channels(int64_t axis, int64_t size) {
  return axes_.try_emplace({axis, size}, size).first->second;
}

void Variation::merge(const Variation& other) {
  for (const auto& [key, more] : other.axes_) {
    std::vector<Channel>& known = channels(key.first, key.second);
    for (size_t i = 0; i < known.size(); ++i) {
      known[i].signal += more[i].signal;
      known[i].noise += more[i].noise;
    }
  }
}

std::optional<double> Variation::signal_to_noise() const {
  constexpr double kLeastRows = 8;
  std::optional<double> least;
  for (const auto& [key, all] : axes_) {
    double signal = 0;
    double noise = 0;
    for (const Channel& channel : all) {
      if (channel.signal.count < kLeastRows) continue;
      signal += channel.signal.variation() + (kLeastVariation * channel.signal.squares);
      noise += channel.noise.variation();
    }
    if (noise > 0) least = std::min(least.value_or(INFINITY), 10 * std::log10(signal / noise));
  }
  return least;
}

}  // namespace tracefold
