#include <tracefold/driver/budget.h>

#include <tracefold/bindings/torchscript/import.h>
#include <tracefold/driver/optimize.h>

#include <ranges>

namespace tracefold {
namespace {

using Layers = std::vector<std::string>;

class Search {
 public:
  Search(const torch::jit::Module& module, const Config& config, const std::vector<Example>& tests,
         Calibration& calibration)
      : module_(&module), config_(&config), tests_(&tests), calibration_(&calibration) {}

  Layers run() {
    Report report;
    if (!accuracy_without({}, *tests_, report).failure(*config_)) return {};
    Layers layers = by_harm(quantized_layers(report));

    const auto failure_without = [&](size_t count) {
      return accuracy_without({layers.begin(), layers.begin() + count}, *tests_, report).failure(*config_);
    };
    const size_t most = std::max<size_t>(layers.size(), 1) - 1;
    if (const auto failure = failure_without(most)) {
      throw VerificationError(
          fmt::format(
              "the budget cannot be met: with only the least harmful layer in int8, {}; lower it, or use fp32",
              *failure),
          {}, {});
    }
    // Whatever the order does in between, the count found has passed.
    const auto counts = std::views::iota(size_t{0}, most);
    layers.resize(
        std::ranges::partition_point(counts, [&](size_t count) { return failure_without(count).has_value(); }) -
        counts.begin());
    calibration_->float_layers = {layers.begin(), layers.end()};
    return layers;
  }

 private:
  static Layers quantized_layers(const Report& report) {
    std::set<std::string> paths;
    if (const PassReport* pass = report.find("QuantizeInt8")) {
      for (const Remark& remark : pass->rewritten) paths.insert(remark.origin);
    }
    return {paths.begin(), paths.end()};
  }

  Accuracy accuracy_without(std::set<std::string> float_layers, const std::vector<Example>& examples,
                            Report& report) {
    calibration_->float_layers = std::move(float_layers);
    Pipeline pipeline(*config_, report = {});
    Model model = import_module(*module_, *tests_);
    rewrite_model(model, pipeline, *calibration_, report);
    return compare(*module_, finish_model(std::move(model), *module_, *make_backend(*config_), report), examples,
                   config_->tolerance);
  }

  // A layer's harm is the noise at the outputs when it alone is quantized.
  Layers by_harm(Layers layers) {
    constexpr int64_t kMostExamples = 3;
    const std::vector few(tests_->begin(), tests_->begin() + std::min(std::ssize(*tests_), kMostExamples));
    std::map<std::string, double> harm;
    for (const std::string& layer : layers) {
      std::set<std::string> others(layers.begin(), layers.end());
      others.erase(layer);
      Report report;
      double& noise = harm[layer];
      for (const OutputAccuracy& output : accuracy_without(others, few, report).outputs) {
        noise += output.is_integer ? output.error : std::pow(10, -output.sqnr_db / 10);
      }
      if (calibration_->progress) calibration_->progress("measuring each layer's harm", harm.size(), layers.size());
    }
    std::ranges::stable_sort(layers, std::greater(), [&](const std::string& layer) { return harm[layer]; });
    return layers;
  }

  const torch::jit::Module* module_;
  const Config* config_;
  const std::vector<Example>* tests_;
  Calibration* calibration_;
};

}  // namespace

std::vector<Example> hold_out(Calibration& calibration) {
  if (calibration.examples.size() < 2)
    fail("a budget needs at least two real examples: some to calibrate on, and others to measure it");
  std::vector<Example> tests;
  std::vector<Example> rest;
  for (Example& example : calibration.examples)
    ((tests.size() + rest.size()) % 3 == 1 ? tests : rest).push_back(std::move(example));
  calibration.examples = std::move(rest);
  return tests;
}

std::vector<std::string> meet_budget(const torch::jit::Module& module, const Config& config,
                                     const std::vector<Example>& tests, Calibration& calibration) {
  return Search(module, config, tests, calibration).run();
}

}  // namespace tracefold
