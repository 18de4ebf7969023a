#pragma once

#include <tracefold/core/pass/hooks.h>
#include <tracefold/core/pass/ranges.h>

#include <ATen/core/ivalue.h>

#include <functional>
#include <set>

namespace tracefold {

/// What the passes that quantize know about `forward` beyond its graph.
struct Calibration {
  std::vector<std::vector<c10::IValue>> examples;  ///< Real data, with every argument.
  Ranges ranges;                                   ///< Those known so far. The examples run only if one is missing.
  std::set<std::string> float_layers;              ///< Module paths that must not be quantized.
  Progress progress;
};

}  // namespace tracefold
