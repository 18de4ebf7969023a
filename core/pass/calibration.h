#pragma once

#include <tracefold/core/pass/ranges.h>

#include <ATen/core/ivalue.h>

#include <functional>
#include <set>

namespace tracefold {

using Progress = std::function<void(std::string_view task, size_t done, size_t total)>;

/// What the int8 passes know about `forward` beyond its graph.
struct Calibration {
  std::vector<std::vector<c10::IValue>> examples;  ///< Real data, with every argument.
  Ranges ranges;                                   ///< Those known so far. The examples run only if one is missing.
  std::set<std::string> float_layers;              ///< Module paths that must not be quantized.
  Progress progress;
};

}  // namespace tracefold
