#include <tracefold/driver/budget.h>

#include <tracefold/driver/verify/compare.h>
#include <tracefold/driver/verify/least_accurate.h>

#include <ranges>

namespace tracefold {
namespace {

using Layers = std::vector<std::string>;

struct Run {
  std::span<const std::string> layers;
  double harm = 0;
};

class Search {
 public:
  Search(const Ends& ends, const Config& config, const std::vector<Example>& tests, Calibration& calibration)
      : ends_(&ends), config_(&config), tests_(&tests), calibration_(&calibration) {}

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
              "the budget cannot be met: with only the least harmful layer quantized, {}; lower it, or use fp32",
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
  // In the order of the graph, where neighbours are alike.
  static Layers quantized_layers(const Report& report) {
    Layers paths;
    for (const PassReport* pass :
         {report.find(kWeightsPass), report.find(kPrecisionPass), report.find("QuantizeInt8")}) {
      for (const Remark& remark : pass != nullptr ? std::span(pass->rewritten) : std::span<const Remark>()) {
        if (std::ranges::count(paths, remark.origin) == 0) paths.push_back(remark.origin);
      }
    }
    return paths;
  }

  Accuracy accuracy_without(std::set<std::string> float_layers, const std::vector<Example>& examples,
                            Report& report) {
    calibration_->float_layers = std::move(float_layers);
    Pipeline pipeline(*config_, report = {});
    Model model = ends_->original->import(*tests_);
    rewrite_model(model, pipeline, *calibration_, report);
    std::optional<Accuracy> least = compare_least_accurate(model, *ends_, examples, config_->tolerance);
    const auto optimized = finish_model(std::move(model), *ends_, *make_backend(*config_), report);
    return decisive(compare(*ends_->original, *optimized, examples, config_->tolerance), std::move(least),
                    *config_);
  }

  // What the outputs lose when only these of the layers are quantized.
  double harm_of(std::span<const std::string> some, const Layers& all) {
    constexpr int64_t kMostExamples = 3;
    const std::vector few(tests_->begin(), tests_->begin() + std::min(std::ssize(*tests_), kMostExamples));
    std::set<std::string> others(all.begin(), all.end());
    for (const std::string& layer : some) others.erase(layer);
    Report report;
    double harm = 0;
    for (const OutputAccuracy& output : accuracy_without(others, few, report).outputs) {
      harm += output.is_integer ? output.error : std::pow(10, -output.sqnr_db / 10);
      if (config_->min_agreement && output.holds_scores) harm += 1 - output.top1_agreement.value_or(1);
    }
    return harm;
  }

  // Each measurement optimizes the module, so there are few: the most harmful run of layers is halved, again and
  // again. That singles out the layers that stand out, and the others share the harm of their run.
  Layers by_harm(const Layers& layers) {
    constexpr size_t kMostHalvings = 12;
    const size_t halvings = std::min(kMostHalvings, std::max<size_t>(layers.size(), 1) - 1);
    std::vector<Run> runs{{layers}};
    for (size_t done = 1; done <= halvings; ++done) {
      Run& worst =
          *std::ranges::max_element(runs, {}, [](const Run& run) { return run.layers.size() > 1 ? run.harm : -1; });
      const auto first = worst.layers.first(worst.layers.size() / 2);
      const auto second = worst.layers.subspan(first.size());
      worst = {first, harm_of(first, layers)};
      runs.emplace_back(second, harm_of(second, layers));
      if (calibration_->progress) calibration_->progress("measuring the layers' harm", done, halvings);
    }
    std::ranges::stable_sort(runs, std::greater(),
                             [](const Run& run) { return run.harm / static_cast<double>(run.layers.size()); });
    Layers sorted;
    for (const Run& run : runs) sorted.insert(sorted.end(), run.layers.begin(), run.layers.end());
    return sorted;
  }

  const Ends* ends_;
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

std::vector<std::string> meet_budget(const Ends& ends, const Config& config, const std::vector<Example>& tests,
                                     Calibration& calibration) {
  return Search(ends, config, tests, calibration).run();
}

}  // namespace tracefold
