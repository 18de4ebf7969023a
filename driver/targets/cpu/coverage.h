#pragma once

#include <tracefold/driver/subject.h>
#include <tracefold/driver/targets/cpu/products.h>

namespace tracefold {

/// Calls a copy of the module on the first example, and counts the multiply-adds of our kernels and of ATen's. With
/// no example, counts the weights. Adds the coverage to the report, and a warning if it is low.
void report_coverage(const std::vector<ProductSite>& sites, const Subject& module,
                     const std::vector<Example>& examples, Report& report);

}  // namespace tracefold
