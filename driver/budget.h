// Which layers must stay in float for a quantized module to meet its budget.
#pragma once

#include <tracefold/core/pass/calibration.h>
#include <tracefold/driver/stages.h>

namespace tracefold {

/// Takes every third example out of the calibration. Throws an Error if that would leave either side empty.
std::vector<Example> hold_out(Calibration& calibration);

/// Measures the layers' harm, and finds how many of the most harmful must stay in float for `tests` to meet the
/// budget. Returns them, and notes them in the calibration. Throws a VerificationError if none could be quantized.
std::vector<std::string> meet_budget(const Ends& ends, const Config& config, const std::vector<Example>& tests,
                                     Calibration& calibration);

}  // namespace tracefold
