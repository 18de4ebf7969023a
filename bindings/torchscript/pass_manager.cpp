#include <tracefold/pass_manager.h>

#include <tracefold/bindings/torchscript/blame.h>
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
  Pipeline pipeline(config_, report, options.hooks);
  Model model = import_module(module, options.examples);
  rewrite_model(model, pipeline, report);
  const torch::jit::Module optimized = finish_model(std::move(model), module, config_.target, config_.runtime);
  if (options.examples.empty() || !options.verify) return optimized;

  const Accuracy accuracy = compare(module, optimized, options.examples);
  report.error = accuracy.error();
  if (options.accuracy != nullptr) *options.accuracy = accuracy;
  if (const auto failure = accuracy.failure(config_.tolerance))
    throw blame(module, config_, options.examples, pipeline.rewrites(), *failure);
  return optimized;
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  fail("cannot optimize the module: {}", cause_of(error));
}

}  // namespace tracefold
