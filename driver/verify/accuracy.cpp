// The verdict on measured outputs.
#include <tracefold/accuracy.h>

namespace tracefold {
namespace {

// In decibels, for a quantized module without a budget.
constexpr double kLeastSqnr = 6;
constexpr double kLeastQuietSqnr = 20;
constexpr double kLeastQuietAgreement = 0.75;
constexpr double kLeastQuietAgreementOfIntegers = 0.99;
constexpr double kLeastRareAgreement = 0.25;
// With fewer, one near tie decides the share.
constexpr int64_t kLeastRowsToDoubt = 8;

bool has_budget(const Config& config) { return config.min_sqnr || config.min_agreement; }

std::optional<std::string> check_budget(const OutputAccuracy& output, double least_sqnr, double least_agreement) {
  if (!output.is_integer && !(output.sqnr_db >= least_sqnr)) {
    return fmt::format("{} has a signal-to-noise ratio of {:.1f} dB, under {:g}", output.name, output.sqnr_db,
                       least_sqnr);
  }
  if (!output.is_integer && !output.holds_scores) return std::nullopt;
  const double agreement = output.is_integer ? 1 - output.error : output.top1_agreement.value_or(1);
  if (agreement >= least_agreement) return std::nullopt;
  return fmt::format("{} agrees in {:.1f}% of cases, under {:g}%", output.name, 100 * agreement,
                     100 * least_agreement);
}

std::optional<std::string> check_rare_values(const OutputAccuracy& output, double least) {
  if (output.rare_agreement.value_or(1) >= least) return std::nullopt;
  return fmt::format("the rarer value of {} agrees in {:.1f}% of cases, under {:g}%", output.name,
                     100 * output.rare_agreement.value_or(1), 100 * least);
}

std::optional<std::string> check_tolerance(const OutputAccuracy& output, double tolerance) {
  if (output.wrong_integers > 0) {
    return fmt::format("{:.1f}% of {} differs, with {} element{} that no near tie explains", 100 * output.error,
                       output.name, output.wrong_integers, output.wrong_integers == 1 ? "" : "s");
  }
  if (output.is_integer || output.error <= tolerance) return std::nullopt;
  return fmt::format("{} is off by {:.3g}, over the tolerance of {:g}", output.name, output.error, tolerance);
}

}  // namespace

double Accuracy::error() const {
  double largest = 0;
  for (const OutputAccuracy& output : outputs) {
    if (!output.mismatch.empty()) return std::numeric_limits<double>::infinity();
    if (!output.is_integer) largest = std::max(largest, output.error);
  }
  return largest;
}

std::optional<std::string> Accuracy::warning(const Config& config) const {
  if (!is_quantized || has_budget(config)) return std::nullopt;
  for (const OutputAccuracy& output : outputs) {
    if (output.is_as_accurate) continue;
    const double of_scores = output.rows >= kLeastRowsToDoubt ? kLeastQuietAgreement : 0;
    if (auto doubt =
            check_budget(output, kLeastQuietSqnr, output.is_integer ? kLeastQuietAgreementOfIntegers : of_scores))
      return doubt;
    if (auto doubt = check_rare_values(output, kLeastQuietAgreement)) return doubt;
  }
  return std::nullopt;
}

std::optional<std::string> Accuracy::failure(const Config& config) const {
  const auto has_agreement = [](const OutputAccuracy& output) {
    return output.is_integer || output.top1_agreement || !output.mismatch.empty();
  };
  if (config.min_agreement && std::ranges::none_of(outputs, has_agreement)) {
    return "no output holds scores or integers, so there is no agreement to measure; set min_sqnr "
           "instead";
  }
  for (const OutputAccuracy& output : outputs) {
    if (!output.mismatch.empty()) return fmt::format("{} {}", output.name, output.mismatch);
    const bool is_noisy = is_quantized && !output.is_unquantized;
    if (is_noisy || has_budget(config)) {
      if (auto miss = check_budget(output, config.min_sqnr.value_or(kLeastSqnr), config.min_agreement.value_or(0)))
        return miss;
    }
    if (auto miss = check_rare_values(output, config.min_agreement.value_or(kLeastRareAgreement)); miss && is_noisy)
      return miss;
    if (is_noisy || output.is_as_accurate) continue;
    if (auto miss = check_tolerance(output, config.tolerance)) return miss;
  }
  return std::nullopt;
}

}  // namespace tracefold
