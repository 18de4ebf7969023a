#include <tracefold/accuracy.h>

#include <tracefold/bindings/torchscript/model.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>
#include <tracefold/core/text/names.h>
#include <tracefold/driver/verify/sandbox.h>

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/view_as_real.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <cmath>

namespace tracefold {
namespace {

// Rounding can flip a near tie, so a few integers may differ.
constexpr double kMostDifferingIntegers = 0.01;
// In decibels, for a quantized module without a budget.
constexpr double kLeastSqnr = 6;
constexpr double kLeastQuietSqnr = 20;

bool has_budget(const Config& config) { return config.min_sqnr || config.min_agreement; }

std::optional<std::string> check_budget(const OutputAccuracy& output, double least_sqnr, double least_agreement) {
  if (!output.is_integer && !(output.sqnr_db >= least_sqnr)) {
    return fmt::format("{} has a signal-to-noise ratio of {:.1f} dB, under {:g}", output.name, output.sqnr_db,
                       least_sqnr);
  }
  const double agreement = output.is_integer ? 1 - output.error : output.top1_agreement.value_or(1);
  if (agreement >= least_agreement) return std::nullopt;
  return fmt::format("{} agrees in {:.1f}% of cases, under {:g}%", output.name, 100 * agreement,
                     100 * least_agreement);
}

at::Tensor as_doubles(at::Tensor tensor) {
  if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
  if (tensor.is_quantized()) tensor = tensor.dequantize();
  if (tensor.is_complex()) tensor = at::view_as_real(tensor.resolve_conj());
  return tensor.to(at::kCPU, at::kDouble).contiguous();
}

void measure_reals(const at::Tensor& expected, const at::Tensor& actual, OutputAccuracy& accuracy) {
  const std::span wanted(expected.const_data_ptr<double>(), expected.numel());
  const std::span got(actual.const_data_ptr<double>(), actual.numel());
  const bool nan_may_spread = std::ranges::any_of(wanted, [](double x) { return std::isnan(x); });
  double largest = 0;
  double signal = 0;
  double echo = 0;
  double noise = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (nan_may_spread && std::isnan(got[i])) continue;
    if (!std::isfinite(wanted[i]) || !std::isfinite(got[i])) {
      if (wanted[i] != got[i])
        accuracy.mismatch = fmt::format("has {} where the original has {}", got[i], wanted[i]);
      continue;
    }
    largest = std::max(largest, std::abs(wanted[i]));
    accuracy.error = std::max(accuracy.error, std::abs(got[i] - wanted[i]));
    signal += wanted[i] * wanted[i];
    echo += got[i] * got[i];
    noise += (got[i] - wanted[i]) * (got[i] - wanted[i]);
  }
  if (largest > 0) accuracy.error /= largest;
  if (noise == 0) return;
  accuracy.cosine = signal > 0 && echo > 0 ? (signal + echo - noise) / (2 * std::sqrt(signal * echo)) : 0;
  accuracy.sqnr_db = 10 * std::log10(signal / noise);
}

OutputAccuracy measure(const std::string& name, const at::Tensor& expected, const at::Tensor& actual) {
  OutputAccuracy accuracy{.name = name};
  if (!expected.defined() || !actual.defined()) {
    if (expected.defined() != actual.defined()) accuracy.mismatch = "is undefined in one module only";
  } else if (expected.sizes() != actual.sizes() || expected.scalar_type() != actual.scalar_type()) {
    accuracy.mismatch = fmt::format("is {} where the original is {}", facts_text(Facts::of(actual)),
                                    facts_text(Facts::of(expected)));
  } else if (c10::isIntegralType(expected.scalar_type(), /*includeBool=*/true)) {
    accuracy.is_integer = true;
    accuracy.error = expected.numel() > 0 ? as_doubles(expected.ne(actual)).mean().item<double>() : 0;
  } else {
    const at::Tensor wanted = as_doubles(expected);
    const at::Tensor got = as_doubles(actual);
    measure_reals(wanted, got, accuracy);
    if (wanted.dim() == 2 && wanted.numel() > 0)
      accuracy.top1_agreement = as_doubles(wanted.argmax(1).eq(got.argmax(1))).mean().item<double>();
  }
  return accuracy;
}

class Comparison {
 public:
  Accuracy take() && { return std::move(accuracy_); }

  void add(const std::string& name, const c10::IValue& expected, const c10::IValue& actual,
           bool only_if_different = false) {
    if (expected.tagKind() != actual.tagKind())
      return merge({.name = name, .mismatch = "is of another kind than the original's"});
    if (expected.isTensor() || expected.isScalar()) {
      const auto tensor = [](const c10::IValue& x) {
        return x.isTensor() ? x.toTensor() : at::scalar_tensor(x.toScalar(), x.toScalar().type());
      };
      OutputAccuracy accuracy = measure(name, tensor(expected), tensor(actual));
      if (!only_if_different || accuracy.error != 0 || !accuracy.mismatch.empty())
        merge(std::move(accuracy), tensor(expected).dim() == 2 ? tensor(expected).size(0) : 0);
      return;
    }
    const auto wanted = parts_of(expected);
    const auto got = parts_of(actual);
    if (!std::ranges::equal(wanted, got, {}, &Part::first, &Part::first) ||
        (expected.isString() && expected != actual)) {
      return merge({.name = name, .mismatch = "has other contents than the original's"});
    }
    for (size_t i = 0; i < wanted.size(); ++i)
      add(fmt::format("{}[{}]", name, wanted[i].first), wanted[i].second, got[i].second, only_if_different);
  }

  void merge(OutputAccuracy next, int64_t rows = 0) {
    const auto all_rows = static_cast<double>(rows_[next.name] += rows);
    const auto known = std::ranges::find(accuracy_.outputs, next.name, &OutputAccuracy::name);
    if (known == accuracy_.outputs.end()) return accuracy_.outputs.push_back(std::move(next));
    known->error = std::max(known->error, next.error);
    known->cosine = std::min(known->cosine, next.cosine);
    known->sqnr_db = std::min(known->sqnr_db, next.sqnr_db);
    if (next.top1_agreement)
      known->top1_agreement =
          std::lerp(known->top1_agreement.value_or(1), *next.top1_agreement, static_cast<double>(rows) / all_rows);
    if (known->mismatch.empty()) known->mismatch = std::move(next.mismatch);
  }

 private:
  using Part = std::pair<std::string, c10::IValue>;

  static std::vector<Part> parts_of(const c10::IValue& value) {
    std::vector<Part> parts;
    c10::ArrayRef<c10::IValue> elements;
    if (value.isTuple()) elements = value.toTupleRef().elements();
    if (value.isList()) elements = value.toListRef();
    if (value.isObject()) elements = value.toObjectRef().slots();
    for (const c10::IValue& element : elements) parts.emplace_back(std::to_string(parts.size()), element);
    if (!value.isGenericDict()) return parts;
    for (const auto& entry : value.toGenericDict()) {
      parts.emplace_back(entry.key().isString() ? quote(entry.key().toStringRef()) : c10::str(entry.key()),
                         entry.value());
    }
    return parts;
  }

  Accuracy accuracy_;
  std::map<std::string, int64_t> rows_;
};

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
    if (auto doubt = check_budget(output, kLeastQuietSqnr, output.is_integer ? 1 - kMostDifferingIntegers : 0))
      return doubt;
  }
  return std::nullopt;
}

std::optional<std::string> Accuracy::failure(const Config& config) const {
  const double tolerance = config.tolerance;
  const auto has_agreement = [](const OutputAccuracy& output) {
    return output.is_integer || output.top1_agreement || !output.mismatch.empty();
  };
  if (config.min_agreement && std::ranges::none_of(outputs, has_agreement)) {
    return "no output is a matrix of scores or holds integers, so there is no agreement to measure; set min_sqnr "
           "instead";
  }
  for (const OutputAccuracy& output : outputs) {
    if (!output.mismatch.empty()) return fmt::format("{} {}", output.name, output.mismatch);
    if (is_quantized || has_budget(config)) {
      if (auto miss = check_budget(output, config.min_sqnr.value_or(kLeastSqnr), config.min_agreement.value_or(0)))
        return miss;
    }
    if (is_quantized) continue;
    if (output.is_integer && output.error > kMostDifferingIntegers)
      return fmt::format("{:.1f}% of {} differs", 100 * output.error, output.name);
    if (!output.is_integer && !(output.error <= tolerance))
      return fmt::format("{} is off by {:.3g}, over the tolerance of {:g}", output.name, output.error, tolerance);
  }
  return std::nullopt;
}

Accuracy compare(const torch::jit::Module& original, const torch::jit::Module& optimized,
                 const std::vector<Example>& examples) {
  const torch::jit::GraphOptimizerEnabledGuard op_by_op(false);
  Sandbox reference(original);
  Sandbox candidate(optimized);
  Comparison comparison;
  for (size_t number = 0; number < examples.size(); ++number) {
    Example theirs = examples[number];
    Example ours = examples[number];
    c10::IValue expected;
    try {
      expected = reference.call(theirs);
    } catch (const std::exception& error) {
      fail("the original module fails on example {}: {}; check the shapes and dtypes of the inputs", number + 1,
           cause_of(error));
    }
    try {
      comparison.add("output", expected, candidate.call(ours));
    } catch (const std::exception& error) {
      comparison.merge({.name = "output", .mismatch = "could not be computed: " + cause_of(error)});
    }
    for (size_t i = 0; i < ours.size(); ++i)
      comparison.add(fmt::format("input {}", i), theirs[i], ours[i], /*only_if_different=*/true);
  }
  Accuracy accuracy = std::move(comparison).take();
  accuracy.is_quantized = original.hasattr(kQuantizedMark) || optimized.hasattr(kQuantizedMark);
  return accuracy;
}

}  // namespace tracefold
