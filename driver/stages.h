// The way from an original to its optimized twin, without the verification.
#pragma once

#include <tracefold/core/pass/pipeline.h>
#include <tracefold/driver/subject.h>
#include <tracefold/driver/targets/backend.h>

namespace tracefold {

/// Where a model comes from, and where it goes.
struct Ends {
  std::shared_ptr<const Subject> original;
  /// Makes of a finished model what the user will run.
  std::function<std::shared_ptr<const Subject>(Model)> build;
};

/// Runs the pipeline over every method, and notes in the report what went in and came out.
void rewrite_model(Model& model, Pipeline& pipeline, Calibration& calibration, Report& report);

/// The rewritten model, built for the target. It shares no memory with the original's own tensors.
std::shared_ptr<const Subject> finish_model(Model model, const Ends& ends, Backend& backend, Report& report);

}  // namespace tracefold
