// The report as one HTML file, which needs nothing beside it.
#pragma once

#include <tracefold/plugin.h>

#include "../job.h"

namespace tracefold::cli {

class Page {
 public:
  explicit Page(const Job& job) : job_(&job) {}

  /// For the run of the passes: they keep copies of `forward` as it came, and as it ended.
  Hooks hooks();

  /// `optimized` is empty if its verification failed.
  std::string render(const Report& report, std::optional<torch::jit::Module> optimized) const;

 private:
  const Job* job_;
  std::optional<Graph> before_;
  std::optional<Graph> after_;
};

}  // namespace tracefold::cli
