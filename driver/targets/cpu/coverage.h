#pragma once

#include <tracefold/driver/subject.h>
#include <tracefold/driver/targets/cpu/products.h>

namespace tracefold {

struct Measured {
  Coverage coverage;
  std::vector<Remark> slow_paths;  ///< Those that binding chose.
};

/// Counts the multiply-adds of our kernels and of ATen's during a call of a copy of the module.
Measured measure_coverage(const std::vector<ProductSite>& sites, const Subject& module,
                          const std::function<void()>& call);

/// Adds the coverage to the report, and a warning if it is low. If none was measured, it counts the weights.
void report_coverage(const std::vector<ProductSite>& sites, const std::optional<Measured>& measured,
                     Report& report);

}  // namespace tracefold
