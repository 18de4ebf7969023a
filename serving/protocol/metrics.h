#pragma once

#include <tracefold/batcher.h>
#include <tracefold/serving.h>

#include <map>
#include <mutex>

namespace tracefold::serving {

/// Counts the requests for inference. Any number of threads may use it.
class Metrics {
 public:
  void count(int status, double seconds);
  /// In Prometheus's text format. The model's name needs no escapes.
  std::string text(const std::string& model, const BatchCounters& batches, const Counters& runtime) const;

 private:
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0};

  mutable std::mutex mutex_;
  std::map<int, int64_t> by_status_{{200, 0}};
  std::array<int64_t, kBounds.size()> within_bounds_{};  // These and the seconds are of the successful ones.
  double seconds_ = 0;
};

}  // namespace tracefold::serving
