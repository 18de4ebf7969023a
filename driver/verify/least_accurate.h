// A module moves between CPUs, so one with a reduced precision is judged in the least accurate arithmetic that the
// precision allows, as well as in that of the CPU at hand.
#pragma once

#include <tracefold/accuracy.h>
#include <tracefold/driver/stages.h>

namespace tracefold {

/// Runs the rewritten model on ATen, with the operands of its marked products rounded to TF32 or to bfloat16, and
/// compares it with the original. Nothing if no product is marked.
std::optional<Accuracy> compare_least_accurate(const Model& rewritten, const Ends& ends,
                                               const std::vector<Example>& examples, double tolerance,
                                               const std::function<void()>& poll = {});

/// The accuracy that decides: the least accurate arithmetic's, unless only the module itself fails.
Accuracy decisive(Accuracy own, std::optional<Accuracy> least, const Config& config);

}  // namespace tracefold
