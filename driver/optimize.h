// The way from a module to its optimized twin, without the verification.
#pragma once

#include <tracefold/bindings/torchscript/model.h>
#include <tracefold/core/pass/pipeline.h>
#include <tracefold/driver/targets/backend.h>

#include <torch/csrc/jit/api/module.h>

namespace tracefold {

/// Runs the pipeline over every method, and notes in the report what went in and came out.
void rewrite_model(Model& model, Pipeline& pipeline, Calibration& calibration, Report& report);

/// The rewritten model as a module for the target. It shares no memory with `original`.
torch::jit::Module finish_model(Model model, const torch::jit::Module& original, Backend& backend, Report& report);

}  // namespace tracefold
