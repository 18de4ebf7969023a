#include "layers.h"

#include <tracefold/tools.h>

#include <chrono>

namespace tracefold::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Times = std::map<std::string, double>;

constexpr int kCalls = 5;

Stack arguments_of(const Job& job) {
  Stack arguments;
  for (const c10::IValue& argument : job.examples.front()) arguments.push_back(argument.deepcopy());
  const c10::FunctionSchema& schema = job.module.get_method("forward").function().getSchema();
  for (const c10::Argument& parameter : std::span(schema.arguments()).subspan(arguments.size() + 1))
    arguments.push_back(parameter.default_value().value_or(c10::IValue()));
  return arguments;
}

// In milliseconds, the least of several calls.
Times time_by_path(const Job& job, const Interpreter& interpreter) {
  Times least;
  for (int call = 0; call < kCalls; ++call) {
    Times times;
    Stack arguments = arguments_of(job);
    Clock::time_point start = Clock::now();
    interpreter.run(std::move(arguments), [&](const Expr& expr, const Stack& /*results*/) {
      times[expr.origin().path()] += std::chrono::duration<double, std::milli>(Clock::now() - start).count();
      start = Clock::now();
    });
    for (const auto& [path, time] : times) least[path] = call == 0 ? time : std::min(least[path], time);
  }
  return least;
}

void observe_reals(const Job& job, const Interpreter& interpreter,
                   const std::function<void(const Origin&, const at::Tensor&)>& see) {
  interpreter.run(arguments_of(job), [&](const Expr& expr, const Stack& results) {
    if (results.empty() || !results.front().isTensor() || expr.origin().empty()) return;
    const at::Tensor& tensor = results.front().toTensor();
    if (tensor.defined() && tensor.is_floating_point() && tensor.layout() == at::kStrided && tensor.numel() > 0)
      see(expr.origin(), tensor.to(at::kFloat).nan_to_num(0, 0, 0));
  });
}

double plain_error(const at::Tensor& expected, const at::Tensor& actual) {
  const auto largest = expected.abs().max().item<double>();
  return actual.sub(expected).abs().max().item<double>() / (largest > 0 ? largest : 1);
}

struct Difference {
  double error = kInfinity;
  bool is_rescaled = false;
};

// Passes move scales from layer to layer, which changes the values in between on purpose.
Difference difference(const at::Tensor& expected, const at::Tensor& actual) {
  constexpr double kSuspicious = 1e-3;
  constexpr double kLeastGain = 100;
  Difference best{plain_error(expected, actual)};
  for (const int64_t channels : {int64_t{1}, expected.dim() - 1}) {
    if (best.error < kSuspicious || expected.dim() < 2) break;
    const at::Tensor wanted = expected.transpose(0, channels).flatten(1);
    const at::Tensor got = actual.transpose(0, channels).flatten(1);
    if (wanted.size(1) < 4) continue;  // A scale would fit so few numbers whatever they are.
    const at::Tensor scales = wanted.mul(got).sum(1, true).div(got.square().sum(1, true)).nan_to_num(0, 0, 0);
    if (const double error = plain_error(wanted, got.mul(scales)); error * kLeastGain < best.error)
      best = {error, true};
  }
  return best;
}

// A rewritten op stands for several of the original's, and is compared with the one that it comes nearest to.
std::map<std::string, Difference> differences(const Job& job, const Interpreter& before, const Interpreter& after,
                                              std::vector<std::string>& paths) {
  std::unordered_map<const Source*, at::Tensor> originals;
  observe_reals(job, before, [&](const Origin& origin, const at::Tensor& tensor) {
    originals[origin.sources().front().get()] = tensor;
    if (std::ranges::count(paths, origin.path()) == 0) paths.push_back(origin.path());
  });
  std::map<std::string, Difference> found;
  observe_reals(job, after, [&](const Origin& origin, const at::Tensor& tensor) {
    Difference nearest;
    for (const auto& source : origin.sources()) {
      const at::Tensor& original = originals[source.get()];
      if (original.defined() && original.sizes() == tensor.sizes())
        nearest = std::ranges::min(nearest, difference(original, tensor), {}, &Difference::error);
    }
    if (std::isfinite(nearest.error)) found[origin.path()] = nearest;
  });
  return found;
}

}  // namespace

Json measure_layers(const Job& job, const Graph& before, const Graph& after,
                    std::optional<torch::jit::Module> optimized) {
  job.require_examples();
  const at::NoGradGuard no_grad;
  const Interpreter original(before);
  const Interpreter rewritten(after);
  std::vector<std::string> paths;
  const std::map<std::string, Difference> errors = differences(job, original, rewritten, paths);
  Times times_before = time_by_path(job, original);

  Times times_after;
  std::map<std::string, std::string> kernels;
  const bool is_compiled = optimized && job.config.target == Target::Cpu;
  for (const StepProfile& step :
       is_compiled ? profile(*optimized, arguments_of(job), kCalls).steps : std::vector<StepProfile>()) {
    if (std::ranges::count(paths, step.origin) == 0) paths.push_back(step.origin);
    times_after[step.origin] += step.milliseconds;
    if (step.flops > 0 || kernels[step.origin].empty()) kernels[step.origin] = step.kernel;
  }
  if (times_after.empty()) times_after = time_by_path(job, rewritten);

  Json rows = Json::array();
  for (const std::string& path : paths) {
    Json& row = rows.emplace_back(Json{
        {"path", path}, {"kernel", kernels[path]}, {"before", times_before[path]}, {"after", times_after[path]}});
    if (errors.contains(path))
      row.update({{"error", errors.at(path).error}, {"rescaled", errors.at(path).is_rescaled}});
  }
  return rows;
}

}  // namespace tracefold::cli
