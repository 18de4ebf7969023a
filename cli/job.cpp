#include "job.h"

#include "inputs.h"

#include <unistd.h>

namespace tracefold::cli {
namespace {

Config make_config(const Arguments& arguments) {
  Config config = arguments.config.empty() ? Config() : Config::from_file(arguments.config);
  if (arguments.passes) config.passes = {arguments.passes->begin(), arguments.passes->end()};
  if (!arguments.disable.empty()) config.disable = arguments.disable;
  if (!arguments.keep.empty()) config.keep = arguments.keep;
  if (!arguments.target.empty()) config.target = arguments.target == "cpu" ? Target::Cpu : Target::Portable;
  config.precision = find_precision(arguments.precision).value_or(config.precision);
  if (!arguments.weights.empty()) config.weights = find_weight_format(arguments.weights);
  config.tolerance = arguments.tolerance.value_or(config.tolerance);
  if (arguments.min_sqnr) config.min_sqnr = arguments.min_sqnr;
  if (arguments.min_agreement) config.min_agreement = arguments.min_agreement;
  const PassManager checked(config);
  return config;
}

void draw_progress(std::string_view task, size_t done, size_t total) {
  constexpr size_t kWidth = 30;
  if (isatty(STDERR_FILENO) == 0) {
    if (done == total) fmt::print(stderr, "{}: {} of {}\n", task, done, total);
    return;
  }
  fmt::print(stderr, "\r{} [{:<{}}] {} of {}{}", task, std::string(kWidth * done / total, '#'), kWidth, done, total,
             done == total ? "\n" : "");
}

}  // namespace

Job::Job(const Arguments& arguments)
    : path(arguments.model),
      config(make_config(arguments)),
      original(load_model(path, &extra_files)),
      module(std::holds_alternative<Model>(original) ? to_module(std::get<Model>(original))
                                                     : std::get<torch::jit::Module>(original)),
      examples(find_examples(arguments, module)),
      has_real_examples(!arguments.examples.empty()),
      ranges(arguments.ranges.empty() ? Ranges() : Ranges::from_file(arguments.ranges)) {}

torch::jit::Module Job::optimize(const Config& with, RunOptions options) const {
  options.examples = examples;
  options.calibrate = has_real_examples;
  options.ranges = &ranges;
  options.hooks.progress = draw_progress;
  try {
    return std::visit([&](const auto& model) { return PassManager(with).run(model, options); }, original);
  } catch (const VerificationError&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

Accuracy Job::compare_with(const torch::jit::Module& other) const {
  try {
    return compare(module, other, examples, config.tolerance);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

void Job::require_examples() const {
  if (examples.empty()) fail("{}: the file has no example shapes; give --input or --examples", path);
}

}  // namespace tracefold::cli
