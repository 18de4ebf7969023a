#include <tracefold/driver/optimize.h>

#include <tracefold/core/analysis/filters.h>
#include <tracefold/driver/budget.h>
#include <tracefold/driver/verify/blame.h>
#include <tracefold/driver/verify/compare.h>
#include <tracefold/driver/verify/least_accurate.h>
#include <tracefold/driver/verify/sandbox.h>

#include <ATen/core/grad_mode.h>

namespace tracefold {

namespace {

bool has_expr(const Model& model, bool (*test)(const Expr*)) {
  return std::ranges::any_of(model.methods,
                             [&](const Method& method) { return std::ranges::any_of(method.graph.exprs(), test); });
}

bool makes_halves(const Expr* expr) {
  return !expr->results().empty() && c10::isReducedFloatingType(expr->result()->facts().dtype.value_or(at::kFloat));
}

// Hands the accuracy to the caller, and returns why it is not good enough, if it is not.
std::optional<std::string> judge(Accuracy accuracy, const Config& config, const RunOptions& options,
                                 Report& report) {
  report.error = accuracy.error();
  if (options.accuracy != nullptr) *options.accuracy = accuracy;
  // Random inputs lie outside the ranges of real ones, so they say nothing about the noise.
  if (config.precision == Precision::Int8 && !options.calibrate) {
    std::erase_if(accuracy.outputs,
                  [](const OutputAccuracy& output) { return !output.is_unquantized && output.mismatch.empty(); });
    report.warnings.emplace_back("random inputs cannot verify the accuracy of a quantized module; give --examples");
    return accuracy.failure({.tolerance = config.tolerance});
  }
  auto failure = accuracy.failure(config);
  if (const auto doubt = accuracy.warning(config); doubt && !failure) {
    report.warnings.push_back(
        *doubt + "; min_sqnr (--min-sqnr) or min_agreement (--min-agreement) returns the worst layers to float");
  }
  return failure;
}

bool may_use_winograd(const Model& model, const Config& config) {
  return config.target == Target::Cpu && config.runtime.winograd &&
         has_expr(model, [](const Expr* expr) { return suits_winograd(*expr); });
}

Calibration calibration_for(const RunOptions& options) {
  Calibration calibration{.progress = options.hooks.progress};
  if (options.calibrate) calibration.examples = options.examples;
  if (options.ranges != nullptr) calibration.ranges = *options.ranges;
  return calibration;
}

// Returns the examples to verify on: with a budget for int8, those that are held out of calibration.
std::vector<Example> apply_budget(const Ends& ends, const Config& config, const RunOptions& options,
                                  Calibration& calibration, Report& report) {
  const bool is_int8 = config.precision == Precision::Int8;
  if ((config.precision == Precision::Fp32 && !config.weights) || (!config.min_sqnr && !config.min_agreement))
    return options.examples;
  std::vector<Example> tests = is_int8 ? hold_out(calibration) : options.examples;
  if (calibration.examples.empty()) fail("a budget needs real examples to measure it; give --examples");
  report.float_layers = meet_budget(ends, config, tests, calibration);
  return tests;
}

// The noise of a reduced precision would hide a rewrite that is slightly wrong.
void verify_in_float32(const Ends& ends, Config config, const RunOptions& options,
                       const ReproducerWriter& write_reproducer) {
  if (!is_reduced(config.precision) || config.target != Target::Cpu || config.weights) return;
  config.precision = Precision::Fp32;
  config.min_sqnr = config.min_agreement = std::nullopt;
  optimize(ends, config, {.examples = options.examples, .calibrate = options.calibrate, .poll = options.poll},
           write_reproducer);
}

// No rewrite is at fault if the precision itself is.
void fail_if_too_coarse(const std::optional<Accuracy>& least, const Config& config, const std::string& failure) {
  if (!least || !least->failure(config)) return;
  throw VerificationError(
      fmt::format("verification failed: in the least accurate arithmetic that {} allows, {}. Set min_sqnr "
                  "(--min-sqnr) to return the worst layers to float32, or use a higher precision",
                  name_of(config.precision), failure),
      {}, {});
}

bool has_rewritten(const Report& report, const std::string& pass) {
  const PassReport* found = report.find(pass);
  return found != nullptr && !found->rewritten.empty();
}

// Without verification it costs a call of the module, so it is measured only for a caller who reads the report.
void add_coverage(Backend& backend, const Subject& optimized, const RunOptions& options) {
  if (options.poll) options.poll();
  if (options.report == nullptr) return;
  if (!options.verify && !options.examples.empty()) {
    try {
      Example first = options.examples.front();
      Sandbox(backend.observed_instance(optimized)).call(first);
    } catch (const std::exception& error) {
      options.report->warnings.push_back(fmt::format(
          "the result fails on the first example: {}; check the shapes and dtypes of the inputs", cause_of(error)));
    }
  }
  backend.report_coverage(*options.report);
}

}  // namespace

std::shared_ptr<const Subject> optimize(const Ends& ends, const Config& wanted, const RunOptions& options,
                                        const ReproducerWriter& write_reproducer) try {
  const c10::NoGradGuard no_grad;
  Report unwanted;
  Report& report = options.report != nullptr ? (*options.report = {}) : unwanted;
  const bool verifies = options.verify && !options.examples.empty();
  if (verifies) verify_in_float32(ends, wanted, options, write_reproducer);
  Calibration calibration = calibration_for(options);
  const std::vector<Example> tests = apply_budget(ends, wanted, options, calibration, report);

  // Each attempt after the first gives up something that rounds.
  Config config = wanted;
  bool keeps_halves_exact = false;
  std::vector<std::string> given_up;
  for (;;) {
    report = {.float_layers = report.float_layers};
    Pipeline pipeline(config, report, options.hooks);
    if (keeps_halves_exact) pipeline.keep_halves_exact();
    Model model = ends.original->import(options.examples);
    report.guards = model.guards;
    const bool has_halves = has_expr(model, makes_halves);
    rewrite_model(model, pipeline, calibration, report);
    if (options.ranges != nullptr) *options.ranges = calibration.ranges;
    const bool has_winograd = may_use_winograd(model, config);
    const std::optional<Accuracy> least =
        verifies ? compare_least_accurate(model, ends, tests, config.tolerance, options.poll) : std::nullopt;
    const std::unique_ptr<Backend> backend = make_backend(config);
    std::shared_ptr<const Subject> optimized = finish_model(std::move(model), ends, *backend, report);

    std::optional<std::string> failure;
    if (verifies) {
      Accuracy own = compare(*ends.original, *optimized, tests, config.tolerance, options.poll,
                             backend->observed_instance(*optimized));
      failure = judge(decisive(std::move(own), least, config), config, options, report);
    }
    if (!failure) {
      report.warnings.insert(report.warnings.end(), given_up.begin(), given_up.end());
      add_coverage(*backend, *optimized, options);
      return optimized;
    }
    fail_if_too_coarse(least, config, *failure);
    if (has_halves && !keeps_halves_exact) {
      // One step of a 16-bit float is about the default tolerance, or more, so no rewrite need be at fault.
      keeps_halves_exact = true;
      if (has_rewritten(report, "WidenHalves")) {
        given_up.push_back(fmt::format(
            "computed in float32, {}, so the model stays in 16 bits on ATen; raise the tolerance to allow it",
            *failure));
      }
    } else if (has_winograd) {
      config.runtime.winograd = false;
      given_up.push_back(
          fmt::format("with Winograd's convolution, {}, so the slower direct one is used; raise the tolerance to "
                      "allow it, or set winograd to false to silence this",
                      *failure));
    } else {
      const auto [culprit, cause] = blame(ends, wanted, tests, calibration, pipeline.rewrites(), options.poll);
      throw VerificationError(
          fmt::format("verification failed: {}. {}", *failure, cause), culprit,
          [=](const std::filesystem::path& folder) { write_reproducer(*ends.original, wanted, tests, folder); });
    }
  }
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  fail("cannot optimize the module: {}", cause_of(error));
}

}  // namespace tracefold
