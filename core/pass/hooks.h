#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tracefold {

class Graph;

using Progress = std::function<void(std::string_view task, size_t done, size_t total)>;

struct Hooks {
  using Hook = std::function<void(const std::string& pass, const Graph& graph)>;

  // Called around each run of a pass, for each method of the module.
  Hook before_pass;
  Hook after_pass;
  Progress progress;  ///< Called during calibration, and while looking for the layers that break a budget.

  // Called around all the passes, with the method's name in place of a pass's.
  Hook before_passes;
  Hook after_passes;
};

}  // namespace tracefold
