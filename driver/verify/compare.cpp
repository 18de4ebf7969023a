// Runs two modules side by side, and measures each output.
#include <tracefold/accuracy.h>
#include <tracefold/core/support/error.h>
#include <tracefold/driver/verify/float32_twin.h>
#include <tracefold/driver/verify/measure.h>
#include <tracefold/driver/verify/quantized_outputs.h>
#include <tracefold/driver/verify/sandbox.h>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/scalar_tensor.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

namespace tracefold {
namespace {

using Part = std::pair<std::string, c10::IValue>;

std::vector<Part> parts_of(const std::string& name, const c10::IValue& value) {
  std::vector<Part> parts;
  c10::ArrayRef<c10::IValue> elements;
  if (value.isTuple()) elements = value.toTupleRef().elements();
  if (value.isList()) elements = value.toListRef();
  if (value.isObject()) elements = value.toObjectRef().slots();
  for (const c10::IValue& element : elements) parts.emplace_back(name_of_part(name, std::ssize(parts)), element);
  if (!value.isGenericDict()) return parts;
  for (const auto& entry : value.toGenericDict())
    parts.emplace_back(name_of_part(name, entry.key()), entry.value());
  return parts;
}

// The worst of each output over all calls.
class Comparison {
 public:
  std::vector<Measurement> outputs;
  bool widens = false;  // The candidate's floats are given the dtypes of the reference's.

  void run(Sandbox& reference, Example theirs, Sandbox& candidate, Example ours, size_t number) {
    c10::IValue expected;
    try {
      expected = reference.call(theirs);
    } catch (const std::exception& error) {
      fail("the original module fails on example {}: {}; check the shapes and dtypes of the inputs", number,
           cause_of(error));
    }
    try {
      add("output", expected, candidate.call(ours));
    } catch (const std::exception& error) {
      merge({{.name = "output", .mismatch = "could not be computed: " + cause_of(error)}});
    }
    for (size_t i = 0; i < ours.size(); ++i)
      add(fmt::format("input {}", i), theirs[i], ours[i], /*only_if_different=*/true);
  }

  Measurement* find(const std::string& name) {
    const auto known =
        std::ranges::find(outputs, name, [](const Measurement& output) { return output.accuracy.name; });
    return known != outputs.end() ? &*known : nullptr;
  }

 private:
  void add(const std::string& name, const c10::IValue& expected, const c10::IValue& actual,
           bool only_if_different = false) {
    if (expected.tagKind() != actual.tagKind())
      return merge({{.name = name, .mismatch = "is of another kind than the original's"}});
    if (expected.isTensor() || expected.isScalar()) {
      const auto tensor = [](const c10::IValue& x) {
        return x.isTensor() ? x.toTensor() : at::scalar_tensor(x.toScalar(), x.toScalar().type());
      };
      const at::Tensor wanted = tensor(expected);
      const at::Tensor got = tensor(actual);
      const bool is_converted = widens && wanted.defined() && got.defined() && got.is_floating_point();
      Measurement next = measure(name, wanted, is_converted ? got.to(wanted.scalar_type()) : got);
      if (!only_if_different || next.accuracy.error != 0 || next.spread_nans > 0 || !next.accuracy.mismatch.empty())
        merge(std::move(next));
      return;
    }
    const std::vector<Part> wanted = parts_of(name, expected);
    const std::vector<Part> got = parts_of(name, actual);
    if (!std::ranges::equal(wanted, got, {}, &Part::first, &Part::first) ||
        (expected.isString() && expected != actual)) {
      return merge({{.name = name, .mismatch = "has other contents than the original's"}});
    }
    for (size_t i = 0; i < wanted.size(); ++i)
      add(wanted[i].first, wanted[i].second, got[i].second, only_if_different);
  }

  void merge(Measurement measured) {
    OutputAccuracy& next = measured.accuracy;
    Measurement* worst = find(next.name);
    if (worst == nullptr) return outputs.push_back(std::move(measured));
    worst->lenient_error = std::max(worst->lenient_error, measured.lenient_error);
    worst->spread_nans += measured.spread_nans;
    worst->rows += measured.rows;
    OutputAccuracy& known = worst->accuracy;
    known.error = std::max(known.error, next.error);
    known.cosine = std::min(known.cosine, next.cosine);
    known.sqnr_db = std::min(known.sqnr_db, next.sqnr_db);
    if (next.top1_agreement) {
      known.top1_agreement = std::lerp(known.top1_agreement.value_or(1), *next.top1_agreement,
                                       static_cast<double>(measured.rows) / static_cast<double>(worst->rows));
    }
    if (known.mismatch.empty()) known.mismatch = std::move(next.mismatch);
  }
};

Comparison run_both(Sandbox reference, Sandbox candidate, const std::vector<Example>& theirs,
                    const std::vector<Example>& ours, const std::function<void()>& poll = {},
                    Comparison comparison = {}) {
  for (size_t i = 0; i < theirs.size(); ++i) {
    if (poll) poll();
    comparison.run(reference, theirs[i], candidate, ours[i], i + 1);
  }
  return comparison;
}

std::vector<Example> changed(std::vector<Example> examples, TensorChange change) {
  for (Example& example : examples)
    example = copy_and_change(c10::ivalue::Tuple::create(example), change).toTupleRef().elements().vec();
  return examples;
}

// Moves each element by a few of its last bits. Whole numbers stay, since they may be masks or indices.
void jitter(const at::Tensor& x) {
  constexpr double kSteps = 4;
  const std::map<c10::ScalarType, double> steps{
      {at::kHalf, 0x1p-10}, {at::kBFloat16, 0x1p-7}, {at::kFloat, 0x1p-23}, {at::kDouble, 0x1p-52}};
  const auto found = steps.find(x.scalar_type());
  if (found == steps.end()) return;
  const double step = found->second;
  const at::Tensor shares =
      x.new_empty(x.sizes()).cpu().uniform_(-kSteps * step, kSteps * step, at::detail::createCPUGenerator(0));
  x.copy_(x.addcmul(x, shares.to(x.device())).where(x.frac().ne(0), x));
}

// A NaN in an input may reach more of an output than it did, as when two kernels are merged into a wider one. It
// could then hide any error, so the output must agree without it too.
void judge_spread_nans(Comparison& comparison, const torch::jit::Module& original,
                       const torch::jit::Module& optimized, const std::vector<Example>& examples) {
  if (std::ranges::none_of(comparison.outputs, &Measurement::spread_nans)) return;
  const std::vector<Example> finite = changed(examples, [](const at::Tensor& x) { x.nan_to_num_(0, 0, 0); });
  comparison = run_both(Sandbox(original), Sandbox(optimized), finite, finite);
  for (Measurement& output : comparison.outputs) {
    if (output.spread_nans > 0) output.accuracy.mismatch = "has nan where the original has a number";
  }
}

// Small elements that come from cancelling large ones are not exact in the original either. Where it moves as much
// when its inputs and weights move by a few bits, the large elements do set the scale.
void excuse_cancellation(Comparison& comparison, const torch::jit::Module& original,
                         const std::vector<Example>& examples, double tolerance) {
  constexpr double kMargin = 16;
  const auto is_in_doubt = [&](const Measurement& output) {
    return output.accuracy.error > tolerance && output.lenient_error <= tolerance;
  };
  if (std::ranges::none_of(comparison.outputs, is_in_doubt)) return;
  Comparison noise = run_both(Sandbox(original), Sandbox(original, jitter), examples, changed(examples, jitter));
  for (Measurement& output : comparison.outputs) {
    const Measurement* own = noise.find(output.accuracy.name);
    if (is_in_doubt(output) && own != nullptr && output.accuracy.error <= kMargin * own->accuracy.error)
      output.accuracy.error = output.lenient_error;
  }
}

// One step of a 16-bit float is about the default tolerance, or more, so the original is no measure. Both modules
// are held against a float32 run.
void excuse_halves(Accuracy& accuracy, const torch::jit::Module& original, const torch::jit::Module& optimized,
                   const std::vector<Example>& examples, double tolerance) {
  const auto is_in_doubt = [&](const OutputAccuracy& output) {
    return output.is_unquantized && output.error > tolerance;
  };
  if (std::ranges::none_of(accuracy.outputs, is_in_doubt)) return;
  Comparison theirs;
  Comparison ours;
  try {
    const std::optional<Float32Twin> twin = float32_twin(original, examples);
    if (!twin) return;
    theirs = run_both(Sandbox(twin->module), Sandbox(original), twin->examples, examples, {}, {.widens = true});
    ours = run_both(Sandbox(twin->module), Sandbox(optimized), twin->examples, examples, {}, {.widens = true});
  } catch (const Error&) {
    return;  // It works only in 16 bits, as a cast of their bits does, so the tolerance is all that there is.
  }
  // Two ways to round differ by chance too, most of all in their single worst element.
  constexpr double kChanceDecibels = 1;
  constexpr double kChanceOfWorst = 2;
  for (OutputAccuracy& output : accuracy.outputs) {
    const Measurement* own = theirs.find(output.name);
    const Measurement* other = ours.find(output.name);
    output.is_as_accurate = own != nullptr && other != nullptr && other->accuracy.mismatch.empty() &&
                            other->accuracy.sqnr_db >= own->accuracy.sqnr_db - kChanceDecibels &&
                            other->lenient_error <= (output.is_integer ? 1 : kChanceOfWorst) * own->lenient_error;
  }
}

// Beside its scores, a model may return hidden states or a cache, whose largest elements mean nothing.
void find_scores(std::vector<Measurement>& outputs) {
  const bool has_plain_scores = std::ranges::any_of(
      outputs, [](const Measurement& output) { return output.is_matrix || output.accuracy.is_integer; });
  for (Measurement& output : outputs)
    output.accuracy.holds_scores = has_plain_scores ? output.is_matrix : &output == outputs.data();
}

}  // namespace

Accuracy compare(const torch::jit::Module& original, const torch::jit::Module& optimized,
                 const std::vector<Example>& examples, double tolerance, const std::function<void()>& poll) {
  const torch::jit::GraphOptimizerEnabledGuard op_by_op(false);
  Comparison comparison = run_both(Sandbox(original), Sandbox(optimized), examples, examples, poll);
  judge_spread_nans(comparison, original, optimized, examples);
  excuse_cancellation(comparison, original, examples, tolerance);
  find_scores(comparison.outputs);

  Accuracy accuracy{.is_quantized = is_quantized(original) || is_quantized(optimized)};
  for (Measurement& output : comparison.outputs) {
    const std::string& name = output.accuracy.name;
    output.accuracy.is_unquantized = !is_quantized(original, name) && !is_quantized(optimized, name);
    accuracy.outputs.push_back(std::move(output.accuracy));
  }
  excuse_halves(accuracy, original, optimized, examples, tolerance);
  return accuracy;
}

Accuracy compare(const torch::jit::Module& original, const torch::jit::Module& optimized,
                 const std::vector<Example>& examples) {
  return compare(original, optimized, examples, Config().tolerance);
}

}  // namespace tracefold
