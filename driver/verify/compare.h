#pragma once

#include <tracefold/driver/subject.h>

namespace tracefold {

/// The one verifier. It calls copies of both on copies of the examples, and throws an Error if the original fails
/// on one. `instance`, if given, is the copy of the optimized one that it calls first.
Accuracy compare(const Subject& original, const Subject& optimized, const std::vector<Example>& examples,
                 double tolerance, const std::function<void()>& poll = {}, Callable instance = {});

/// The same for two results.
Accuracy compare_values(const c10::IValue& expected, const c10::IValue& actual);

}  // namespace tracefold
