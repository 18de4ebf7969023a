#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/calibration.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/pass/report.h>
#include <tracefold/core/pass/schedule.h>

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace tracefold {

/// Runs a config's passes over graphs, and adds what they did to a report.
class Pipeline {
 public:
  /// `config` and `report` must outlive it.
  Pipeline(const Config& config, Report& report, Hooks hooks = {});

  /// Verifies the graph after each pass that changes it. Throws an Error if a strict pass leaves its op behind.
  void run(Graph& graph, Calibration* calibration = nullptr);

  /// Makes no more than this many rewrites in all. Bisecting on it finds the one that breaks a model.
  void limit_rewrites(size_t limit) { limit_ = limit; }
  /// Declines each rewrite that would change the rounding of a value that may be a 16-bit float.
  void keep_halves_exact() { keeps_halves_exact_ = true; }

  const Hooks& hooks() const { return hooks_; }
  const std::vector<Rewrite>& rewrites() const { return rewrites_; }

 private:
  class Run;

  const Config* config_;
  Report* report_;
  Hooks hooks_;
  std::vector<ScheduledPass> schedule_;
  std::vector<Rewrite> rewrites_;
  size_t limit_ = std::numeric_limits<size_t>::max();
  bool keeps_halves_exact_ = false;
};

}  // namespace tracefold
