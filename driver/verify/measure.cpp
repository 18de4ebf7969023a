#include <tracefold/driver/verify/measure.h>

#include <tracefold/core/ir/facts.h>
#include <tracefold/core/text/names.h>

#include <ATen/ops/view_as_real.h>

#include <cmath>

namespace tracefold {
namespace {

at::Tensor as_doubles(at::Tensor tensor) {
  if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
  if (tensor.is_quantized()) tensor = tensor.dequantize();
  if (tensor.is_complex()) tensor = at::view_as_real(tensor.resolve_conj());
  return tensor.to(at::kCPU, at::kDouble).contiguous();
}

// The finite elements of both tensors.
struct Reals {
  std::vector<double> wanted;
  std::vector<double> got;
};

Reals finite_pairs(const at::Tensor& expected, const at::Tensor& actual, Measurement& result) {
  const std::span wanted(expected.const_data_ptr<double>(), expected.numel());
  const std::span got(actual.const_data_ptr<double>(), actual.numel());
  const bool has_nan = std::ranges::any_of(wanted, [](double x) { return std::isnan(x); });
  Reals reals;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isfinite(wanted[i]) && std::isfinite(got[i])) {
      reals.wanted.push_back(wanted[i]);
      reals.got.push_back(got[i]);
    } else if (has_nan && std::isnan(got[i])) {
      result.spread_nans += std::isnan(wanted[i]) ? 0 : 1;
    } else if (wanted[i] != got[i]) {
      result.accuracy.mismatch = fmt::format("has {} where the original has {}", got[i], wanted[i]);
    }
  }
  return reals;
}

// Magnitudes past this are outliers: 100 times the first decile of those that differ at all. A mask's constant is
// the same in both, so it has no say however much it covers. Normal numbers have none: the bound is 12 deviations.
double outlier_bound(const Reals& reals) {
  std::vector<double> magnitudes;
  for (size_t i = 0; i < reals.wanted.size(); ++i) {
    if (reals.wanted[i] != 0 && reals.wanted[i] != reals.got[i]) magnitudes.push_back(std::abs(reals.wanted[i]));
  }
  if (magnitudes.empty()) return std::numeric_limits<double>::infinity();
  const auto decile = magnitudes.begin() + (std::ssize(magnitudes) / 10);
  std::ranges::nth_element(magnitudes, decile);
  return 100 * *decile;
}

// An outlier is judged against its own magnitude.
void measure_errors(const Reals& reals, Measurement& result) {
  double largest = 0;
  for (const double wanted : reals.wanted) largest = std::max(largest, std::abs(wanted));
  if (largest == 0) largest = 1;
  const double scale = std::min(largest, outlier_bound(reals));
  for (size_t i = 0; i < reals.wanted.size(); ++i) {
    const double difference = std::abs(reals.got[i] - reals.wanted[i]);
    result.accuracy.error =
        std::max(result.accuracy.error, difference / std::max(scale, std::abs(reals.wanted[i])));
    result.lenient_error = std::max(result.lenient_error, difference / largest);
  }
}

// What is equal in both, and dwarfs all that is not, is a mask and no signal.
void measure_noise(const Reals& reals, OutputAccuracy& accuracy) {
  constexpr double kDwarfs = 100;
  double largest_noisy = 0;
  for (size_t i = 0; i < reals.wanted.size(); ++i) {
    if (reals.wanted[i] != reals.got[i])
      largest_noisy = std::max({largest_noisy, std::abs(reals.wanted[i]), std::abs(reals.got[i])});
  }
  double signal = 0;
  double echo = 0;
  double noise = 0;
  for (size_t i = 0; i < reals.wanted.size(); ++i) {
    const double wanted = reals.wanted[i];
    const double got = reals.got[i];
    if (std::abs(wanted) > kDwarfs * largest_noisy) continue;
    signal += wanted * wanted;
    echo += got * got;
    noise += (got - wanted) * (got - wanted);
  }
  if (noise == 0) return;
  accuracy.cosine = signal > 0 && echo > 0 ? (signal + echo - noise) / (2 * std::sqrt(signal * echo)) : 0;
  accuracy.sqnr_db = 10 * std::log10(signal / noise);
}

// Tokens have their scores along the last axis, and pixels along the channels.
void measure_agreement(const at::Tensor& wanted, const at::Tensor& got, Measurement& result) {
  const int64_t axis = wanted.dim() > 3 ? 1 : -1;
  result.accuracy.top1_agreement = as_doubles(wanted.argmax(axis).eq(got.argmax(axis))).mean().item<double>();
  result.rows = wanted.numel() / wanted.size(axis);
  result.is_matrix = wanted.dim() == 2;
}

}  // namespace

Measurement measure(const std::string& name, const at::Tensor& expected, const at::Tensor& actual) {
  Measurement result{{.name = name}};
  OutputAccuracy& accuracy = result.accuracy;
  if (!expected.defined() || !actual.defined()) {
    if (expected.defined() != actual.defined()) accuracy.mismatch = "is undefined in one module only";
  } else if (expected.sizes() != actual.sizes() || expected.scalar_type() != actual.scalar_type()) {
    accuracy.mismatch = fmt::format("is {} where the original is {}", facts_text(Facts::of(actual)),
                                    facts_text(Facts::of(expected)));
  } else if (c10::isIntegralType(expected.scalar_type(), /*includeBool=*/true)) {
    accuracy.is_integer = true;
    accuracy.error = expected.numel() > 0 ? as_doubles(expected.ne(actual)).mean().item<double>() : 0;
    result.lenient_error = accuracy.error;
  } else {
    const at::Tensor wanted = as_doubles(expected);
    const at::Tensor got = as_doubles(actual);
    const Reals reals = finite_pairs(wanted, got, result);
    measure_errors(reals, result);
    measure_noise(reals, accuracy);
    if (wanted.dim() > 0 && wanted.numel() > 0) measure_agreement(wanted, got, result);
  }
  return result;
}

}  // namespace tracefold
