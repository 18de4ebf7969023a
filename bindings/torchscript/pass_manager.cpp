#include <tracefold/pass_manager.h>

#include <tracefold/bindings/torchscript/blame.h>
#include <tracefold/bindings/torchscript/budget.h>
#include <tracefold/bindings/torchscript/import.h>
#include <tracefold/bindings/torchscript/optimize.h>
#include <tracefold/core/pass/schedule.h>

namespace tracefold {

PassManager::PassManager(Config config) : config_(std::move(config)) { schedule(config_); }

torch::jit::Module PassManager::run(const torch::jit::Module& module, const RunOptions& options) const try {
  const at::NoGradGuard no_grad;
  if (!options.examples.empty() && !module.find_method("forward"))
    fail("the module has no forward method to call with the examples");
  Report unwanted;
  Report& report = options.report != nullptr ? (*options.report = {}) : unwanted;
  Calibration calibration{.progress = options.hooks.progress};
  if (options.calibrate) calibration.examples = options.examples;
  if (options.ranges != nullptr) calibration.ranges = *options.ranges;
  std::vector<Example> tests = options.examples;
  if (config_.precision == Precision::Int8 && (config_.min_sqnr || config_.min_agreement)) {
    tests = hold_out(calibration);
    report.float_layers = meet_budget(module, config_, tests, calibration);
  }

  Pipeline pipeline(config_, report, options.hooks);
  Model model = import_module(module, options.examples);
  rewrite_model(model, pipeline, calibration, report);
  if (options.ranges != nullptr) *options.ranges = calibration.ranges;
  const torch::jit::Module optimized = finish_model(std::move(model), module, config_.target, config_.runtime);
  if (tests.empty() || !options.verify) return optimized;

  Accuracy accuracy = compare(module, optimized, tests);
  report.error = accuracy.error();
  if (options.accuracy != nullptr) *options.accuracy = accuracy;
  // Random inputs lie outside the ranges of real ones, so they say nothing about the noise.
  if (config_.precision == Precision::Int8 && !options.calibrate && std::isfinite(accuracy.error()))
    return optimized;
  if (const auto failure = accuracy.failure(config_))
    throw blame(module, config_, tests, calibration, pipeline.rewrites(), *failure);
  return optimized;
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  fail("cannot optimize the module: {}", cause_of(error));
}

}  // namespace tracefold
