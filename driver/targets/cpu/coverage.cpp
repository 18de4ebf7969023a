#include <tracefold/driver/targets/cpu/coverage.h>

#include <tracefold/driver/targets/cpu/aten_observer.h>
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/plan/recorder.h>

#include <fmt/format.h>

namespace tracefold {
namespace {

constexpr double kLeastQuietCoverage = 0.9;

// Amounts of work, which become shares at the end.
class Tally {
 public:
  void add_compiled(double amount) { compiled_ += amount; }
  void add_step(const runtime::StepRecord& step) {
    add_compiled(step.flops / 2);
    arithmetic_[std::string(step.arithmetic)] += step.flops / 2;
  }

  void add_left(const std::string& origin, const std::string& op, const Hindrance& why, double amount) {
    left_.try_emplace({origin, why.reason}, origin, op, 0, why.reason, why.remedy).first->second.share += amount;
  }

  Coverage shares() const {
    double total = compiled_;
    for (const auto& [key, left] : left_) total += left.share;
    if (total == 0) return {};
    Coverage coverage{compiled_ / total};
    for (const auto& [key, left] : left_) coverage.left.emplace_back(left).share /= total;
    for (const auto& [name, amount] : arithmetic_) coverage.arithmetic[name] = amount / compiled_;
    std::ranges::stable_sort(coverage.left, std::greater(), &Coverage::Left::share);
    return coverage;
  }

 private:
  double compiled_ = 0;
  std::map<std::string, double> arithmetic_;
  std::map<std::pair<std::string, std::string>, Coverage::Left> left_;
};

Coverage by_weights(const std::vector<ProductSite>& sites) {
  Tally tally;
  for (const auto& [origin, op, weights, hindrance] : sites) {
    if (weights > 0)
      hindrance ? tally.add_left(origin, op, *hindrance, static_cast<double>(weights))
                : tally.add_compiled(static_cast<double>(weights));
  }
  return tally.shares();
}

// Several products may have one origin, as those of an attention that is spelled out do.
void add_left(Tally& tally, const std::vector<ProductSite>& sites, const std::string& origin, const AtenOp& ran) {
  const auto is_here = [&](const ProductSite& site) { return site.origin == origin; };
  auto site = std::ranges::find_if(sites, [&](const ProductSite& some) { return is_here(some) && some.hindrance; });
  if (site == sites.end()) site = std::ranges::find_if(sites, is_here);
  Hindrance why = hindrance_of_op(ran.name);
  if (site != sites.end() && (site->hindrance || !site->op.starts_with("aten::"))) {
    why = site->hindrance.value_or(
        Hindrance{"the kernels do not take its operands' shapes, such as a vector for a matrix",
                  "nothing, unless the profile shows that it takes much of the time"});
  }
  if (ran.dtype != at::kFloat && !c10::isQIntType(ran.dtype)) why = hindrance_of_dtype(ran.dtype);
  tally.add_left(origin, site != sites.end() ? site->op : ran.name, why, ran.multiply_adds);
}

// It names the reason that accounts for the most.
std::string warning_for(const Coverage& coverage, std::string_view measure) {
  std::map<std::string_view, double> shares;
  for (const Coverage::Left& left : coverage.left) shares[left.reason] += left.share;
  const Coverage::Left& worst =
      *std::ranges::max_element(coverage.left, {}, [&](const Coverage::Left& left) { return shares[left.reason]; });
  return fmt::format("only {:.0f}% of the model's {} are compiled; {:.0f}%, as in {}, stay on ATen because {}; {}",
                     std::floor(100 * coverage.compiled), measure, 100 * shares[worst.reason], worst.origin,
                     worst.reason, worst.remedy);
}

}  // namespace

Measured measure_coverage(const std::vector<ProductSite>& sites, const Subject& module,
                          const std::function<void()>& call) {
  Tally tally;
  const runtime::Recorder recorder;
  // What has no origin, and is in no step, was computed from constants while a plan was made.
  const AtenObserver observer(module, /*counts=*/true, [&](const AtenOp& ran) {
    const std::string& origin = recorder.is_in_step ? recorder.steps.back().origin : ran.origin;
    if (ran.multiply_adds > 0 && !origin.empty()) add_left(tally, sites, origin, ran);
  });
  call();
  std::vector<Remark> slow_paths;
  for (const runtime::StepRecord& step : recorder.steps) {
    if (step.is_product && step.flops > 0) tally.add_step(step);
    if (!step.why_slow.empty()) slow_paths.push_back({step.origin, {}, std::string(step.why_slow)});
  }
  return {tally.shares(), slow_paths};
}

void report_coverage(const std::vector<ProductSite>& sites, const std::optional<Measured>& measured,
                     Report& report) {
  const Coverage& coverage = report.coverage.emplace(measured ? measured->coverage : by_weights(sites));
  if (measured) std::ranges::copy(measured->slow_paths, std::back_inserter(report.slow_paths));
  std::ranges::copy(kernels::refused_kernels(), std::back_inserter(report.warnings));
  if (coverage.compiled < kLeastQuietCoverage)
    report.warnings.push_back(warning_for(coverage, measured ? "multiply-adds" : "weights"));
}

}  // namespace tracefold
