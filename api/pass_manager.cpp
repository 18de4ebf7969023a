// The front door. Each way in gives the driver an original, and a way to build its result.
#include <tracefold/pass_manager.h>

#include <tracefold/api/reproducer.h>
#include <tracefold/api/script_subject.h>
#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/compare.h>
#include <tracefold/core/pass/schedule.h>
#include <tracefold/driver/model_subject.h>
#include <tracefold/driver/optimize.h>
#include <tracefold/driver/verify/compare.h>
#include <tracefold/models.h>

namespace tracefold {
namespace {

torch::jit::Module optimize_to_module(std::shared_ptr<const Subject> original, const Config& config,
                                      const RunOptions& options) {
  const auto build = [](Model model) { return std::make_shared<ScriptSubject>(export_module(std::move(model))); };
  return dynamic_cast<const ScriptSubject&>(
             *optimize({std::move(original), build}, config, options, write_reproducer))
      .module();
}

}  // namespace

PassManager::PassManager(Config config) : config_(std::move(config)) { schedule(config_); }

std::vector<std::string> PassManager::pass_names() const {
  std::vector<std::string> names;
  for (const ScheduledPass& pass : schedule(config_)) names.push_back(pass.info->name);
  return names;
}

torch::jit::Module PassManager::run(const torch::jit::Module& module, const RunOptions& options) const {
  if (!options.examples.empty() && !module.find_method("forward"))
    fail("the module has no forward method to call with the examples");
  return optimize_to_module(std::make_shared<ScriptSubject>(module, ScriptSubject::Role::Original), config_,
                            options);
}

torch::jit::Module PassManager::run(const Model& model, const RunOptions& options,
                                    const Reference& reference) const {
  return optimize_to_module(std::make_shared<ModelSubject>(model.clone(), ModelSubject::Options{reference}),
                            config_, options);
}

Callable PassManager::compile(const Model& model, const RunOptions& options, const Reference& reference) const {
  const auto original =
      std::make_shared<ModelSubject>(model.clone(), ModelSubject::Options{reference, /*lends_tensors=*/true});
  const auto build = [](Model done) {
    return std::make_shared<ModelSubject>(std::move(done), ModelSubject::Options());
  };
  return optimize({original, build}, config_, options, write_reproducer)->instance();
}

Accuracy compare(const torch::jit::Module& original, const torch::jit::Module& optimized,
                 const std::vector<Example>& examples, double tolerance, const std::function<void()>& poll) {
  return compare(ScriptSubject(original, ScriptSubject::Role::Original), ScriptSubject(optimized), examples,
                 tolerance, poll);
}

Accuracy compare_results(const c10::IValue& expected, const c10::IValue& actual) {
  return compare_values(expected, actual);
}

}  // namespace tracefold
