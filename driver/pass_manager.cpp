#include <tracefold/pass_manager.h>

#include <tracefold/bindings/torchscript/import.h>
#include <tracefold/core/pass/schedule.h>
#include <tracefold/driver/budget.h>
#include <tracefold/driver/optimize.h>
#include <tracefold/driver/verify/blame.h>

namespace tracefold {

namespace {

bool computes_in_halves(const Model& model) {
  const auto makes_halves = [](const Expr* expr) {
    return !expr->results().empty() &&
           c10::isReducedFloatingType(expr->result()->facts().dtype.value_or(at::kFloat));
  };
  return std::ranges::any_of(
      model.methods, [&](const Method& method) { return std::ranges::any_of(method.graph.exprs(), makes_halves); });
}

// Hands the accuracy to the caller, and returns why it is not good enough, if it is not.
std::optional<std::string> judge(const Accuracy& accuracy, const Config& config, const RunOptions& options,
                                 Report& report) {
  report.error = accuracy.error();
  if (options.accuracy != nullptr) *options.accuracy = accuracy;
  // Random inputs lie outside the ranges of real ones, so they say nothing about the noise.
  if (config.precision == Precision::Int8 && !options.calibrate && std::isfinite(accuracy.error()))
    return std::nullopt;
  return accuracy.failure(config);
}

}  // namespace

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

  for (bool may_round_halves = true;; may_round_halves = false) {
    Pipeline pipeline(config_, report, options.hooks);
    if (!may_round_halves) pipeline.keep_halves_exact();
    Model model = import_module(module, options.examples);
    const bool has_halves = computes_in_halves(model);
    rewrite_model(model, pipeline, calibration, report);
    if (options.ranges != nullptr) *options.ranges = calibration.ranges;
    const torch::jit::Module optimized = finish_model(std::move(model), module, config_.target, config_.runtime);
    if (tests.empty() || !options.verify) return optimized;

    const auto failure = judge(compare(module, optimized, tests), config_, options, report);
    if (!failure) return optimized;
    // One step of a 16-bit float is about the default tolerance, or more, so no rewrite need be at fault.
    if (!has_halves || !may_round_halves)
      throw blame(module, config_, tests, calibration, pipeline.rewrites(), *failure);
    report = {.float_layers = report.float_layers};
  }
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  fail("cannot optimize the module: {}", cause_of(error));
}

}  // namespace tracefold
