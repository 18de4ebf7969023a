// Runs two models side by side, and measures each output.
#include <tracefold/driver/verify/compare.h>

#include <tracefold/core/support/error.h>
#include <tracefold/driver/verify/float32_twin.h>
#include <tracefold/driver/verify/measure.h>
#include <tracefold/driver/verify/quantized_outputs.h>
#include <tracefold/driver/verify/sandbox.h>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/scalar_tensor.h>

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

// A list of mixed types comes back as a tuple.
bool is_sequence(const c10::IValue& value) { return value.isList() || value.isTuple(); }

// The worst of each output over all calls.
class Comparison {
 public:
  std::vector<Measurement> outputs;

  // If it `widens`, the candidate's floats are given the dtypes of the reference's.
  explicit Comparison(bool widens = false) : widens_(widens) {}

  // Each candidate is held against the one call of the reference.
  void run(Sandbox& reference, Example theirs, std::span<Sandbox> candidates, const Example& arguments,
           size_t number) {
    example_ = number;
    c10::IValue expected;
    try {
      expected = reference.call(theirs);
    } catch (const std::exception& error) {
      fail("the original module fails on example {}: {}; check the shapes and dtypes of the inputs", number,
           cause_of(error));
    }
    for (Sandbox& candidate : candidates) {
      is_repeat_ = &candidate != candidates.data();
      Example ours = arguments;
      try {
        add("output", expected, candidate.call(ours));
      } catch (const std::exception& error) {
        merge({{.name = "output", .mismatch = "could not be computed: " + cause_of(error)}});
      }
      for (size_t i = 0; i < ours.size(); ++i)
        add(fmt::format("input {}", i), theirs[i], ours[i], /*only_if_different=*/true);
    }
  }

  Measurement* find(const std::string& name) {
    const auto known =
        std::ranges::find(outputs, name, [](const Measurement& output) { return output.accuracy.name; });
    return known != outputs.end() ? &*known : nullptr;
  }

 private:
  void add(const std::string& name, const c10::IValue& expected, const c10::IValue& actual,
           bool only_if_different = false) {
    if (expected.tagKind() != actual.tagKind() && !(is_sequence(expected) && is_sequence(actual)))
      return merge({{.name = name, .mismatch = "is of another kind than the original's"}});
    if (expected.isTensor() || expected.isScalar()) {
      const auto tensor = [](const c10::IValue& x) {
        return x.isTensor() ? x.toTensor() : at::scalar_tensor(x.toScalar(), x.toScalar().type());
      };
      const at::Tensor wanted = tensor(expected);
      const at::Tensor got = tensor(actual);
      const bool is_converted = widens_ && wanted.defined() && got.defined() && got.is_floating_point();
      Measurement next = measure(name, example_, wanted, is_converted ? got.to(wanted.scalar_type()) : got);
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

  // A second call on one example brings no new rows.
  void merge(Measurement measured) {
    Measurement* known = find(measured.accuracy.name);
    if (known == nullptr) return outputs.push_back(std::move(measured));
    if (is_repeat_) {
      measured.variation = {};
      measured.flags = Flags{};
      measured.accuracy.rows = 0;
      measured.accuracy.top1_agreement.reset();
      for (const auto& [example, mask] : measured.differing) {
        if (known->differing.contains(example)) known->differing[example].logical_or_(mask);
      }
    }
    known->merge(std::move(measured));
  }

  bool widens_;
  size_t example_ = 0;
  bool is_repeat_ = false;
};

Comparison run_both(Sandbox reference, Sandbox candidate, const std::vector<Example>& theirs,
                    const std::vector<Example>& ours, const std::function<void()>& poll = {},
                    Comparison comparison = Comparison()) {
  for (size_t i = 0; i < theirs.size(); ++i) {
    if (poll) poll();
    comparison.run(reference, theirs[i], {&candidate, 1}, ours[i], i + 1);
  }
  return comparison;
}

// The first example also goes each other way in which a user's call may be run.
Comparison run_as_users_will(const Subject& original, const Subject& optimized,
                             const std::vector<Example>& examples, const std::function<void()>& poll = {},
                             Callable instance = {}) {
  Sandbox reference(original.instance());
  std::vector candidates{Sandbox(instance ? std::move(instance) : optimized.instance())};
  for (Callable& other : optimized.other_instances()) candidates.emplace_back(std::move(other));
  Comparison comparison;
  for (size_t i = 0; i < examples.size(); ++i) {
    if (poll) poll();
    comparison.run(reference, examples[i], candidates, examples[i], i + 1);
    candidates.erase(candidates.begin() + 1, candidates.end());
  }
  return comparison;
}

std::vector<Example> changed(std::vector<Example> examples, const TensorChange& change) {
  for (Example& example : examples) example = copy_and_change(example, change);
  return examples;
}

// Moves each element by up to this share, and by at least a few of its last bits. Whole numbers stay, since they
// may be masks or indices. Two with opposite shares and one seed move in opposite directions.
TensorChange jitter(double share = 0, uint64_t seed = 0) {
  return [share, generator = at::detail::createCPUGenerator(seed)](const at::Tensor& x) {
    constexpr double kSteps = 4;
    const std::map<c10::ScalarType, double> steps{
        {at::kHalf, 0x1p-10}, {at::kBFloat16, 0x1p-7}, {at::kFloat, 0x1p-23}, {at::kDouble, 0x1p-52}};
    const auto found = steps.find(x.scalar_type());
    if (found == steps.end()) return;
    const double most = std::copysign(std::max(std::abs(share), kSteps * found->second), share);
    const at::Tensor shares = x.new_empty(x.sizes()).cpu().uniform_(-1, 1, generator);
    x.copy_(x.addcmul(x, shares.to(x.device()), most).where(x.frac().ne(0), x));
  };
}

// The original beside itself, with its inputs and weights changed so.
Comparison run_changed(const Subject& original, const std::vector<Example>& examples, const TensorChange& change,
                       const std::function<void()>& poll = {}) {
  const std::vector<Example> ours = changed(examples, change);
  Sandbox moved(original.changed_instance(change));
  return run_both(Sandbox(original.instance()), std::move(moved), examples, ours, poll);
}

// An integer is at a near tie if it changes in the original too, when all moves by a fraction of the tolerance.
void ignore_near_ties(Comparison& comparison, const Subject& original, const std::vector<Example>& examples,
                      double tolerance, const std::function<void()>& poll) {
  constexpr uint64_t kMostTrials = 8;
  const auto is_in_doubt = [](const Measurement& output) {
    return output.accuracy.is_unquantized && output.finish().wrong_integers > 0;
  };
  for (uint64_t trial = 0; trial < kMostTrials && std::ranges::any_of(comparison.outputs, is_in_doubt); ++trial) {
    Comparison moved =
        run_changed(original, examples, jitter(tolerance / (trial % 2 == 0 ? 4 : -4), trial / 2), poll);
    for (Measurement& output : comparison.outputs) {
      const Measurement* own = moved.find(output.accuracy.name);
      for (const auto& [example, mask] : output.differing) {
        if (own != nullptr && own->differing.contains(example))
          mask.masked_fill_(own->differing.at(example), false);
      }
    }
  }
}

// A NaN in an input may reach more of an output than it did, as when two kernels are merged into a wider one. It
// could then hide any error, so the output must agree without it too.
void judge_spread_nans(Comparison& comparison, const Subject& original, const Subject& optimized,
                       const std::vector<Example>& examples) {
  if (std::ranges::none_of(comparison.outputs, &Measurement::spread_nans)) return;
  const std::vector<Example> finite = changed(examples, [](const at::Tensor& x) { x.nan_to_num_(0, 0, 0); });
  comparison = run_as_users_will(original, optimized, finite);
  for (Measurement& output : comparison.outputs) {
    if (output.spread_nans > 0) output.accuracy.mismatch = "has nan where the original has a number";
  }
}

// Small elements that come from cancelling large ones are not exact in the original either. Where it moves as much
// when its inputs and weights move by a few bits, the large elements do set the scale.
void allow_for_cancellation(Comparison& comparison, const Subject& original, const std::vector<Example>& examples,
                            double tolerance) {
  constexpr double kMargin = 16;
  const auto is_in_doubt = [&](const Measurement& output) {
    return output.accuracy.error > tolerance && output.lenient_error <= tolerance;
  };
  if (std::ranges::none_of(comparison.outputs, is_in_doubt)) return;
  Comparison noise = run_changed(original, examples, jitter());
  for (Measurement& output : comparison.outputs) {
    const Measurement* own = noise.find(output.accuracy.name);
    if (is_in_doubt(output) && own != nullptr && output.accuracy.error <= kMargin * own->accuracy.error)
      output.accuracy.error = output.lenient_error;
  }
}

// One step of a 16-bit float is about the default tolerance, or more, so the original is no measure. Both modules
// are held against a float32 run.
void compare_halves_with_float32(Accuracy& accuracy, const Subject& original, const Subject& optimized,
                                 const std::vector<Example>& examples, double tolerance) {
  const auto is_in_doubt = [&](const OutputAccuracy& output) {
    return output.is_unquantized && (output.is_integer ? output.wrong_integers > 0 : output.error > tolerance);
  };
  if (std::ranges::none_of(accuracy.outputs, is_in_doubt)) return;
  Comparison theirs;
  Comparison ours;
  try {
    const std::optional<Float32Twin> twin = float32_twin(original, examples);
    if (!twin) return;
    theirs = run_both(Sandbox(twin->subject->instance()), Sandbox(original.instance()), twin->examples, examples,
                      {}, Comparison(/*widens=*/true));
    ours = run_both(Sandbox(twin->subject->instance()), Sandbox(optimized.instance()), twin->examples, examples, {},
                    Comparison(/*widens=*/true));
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

Accuracy compare(const Subject& original, const Subject& optimized, const std::vector<Example>& examples,
                 double tolerance, const std::function<void()>& poll, Callable instance) {
  Comparison comparison = run_as_users_will(original, optimized, examples, poll, std::move(instance));
  judge_spread_nans(comparison, original, optimized, examples);
  for (Measurement& output : comparison.outputs) {
    const std::string& name = output.accuracy.name;
    output.accuracy.is_unquantized = !is_quantized(original, name) && !is_quantized(optimized, name);
  }
  allow_for_cancellation(comparison, original, examples, tolerance);
  ignore_near_ties(comparison, original, examples, tolerance, poll);
  find_scores(comparison.outputs);

  Accuracy accuracy{.is_quantized = is_quantized(original) || is_quantized(optimized)};
  for (const Measurement& output : comparison.outputs) accuracy.outputs.push_back(output.finish());
  compare_halves_with_float32(accuracy, original, optimized, examples, tolerance);
  return accuracy;
}

Accuracy compare_values(const c10::IValue& expected, const c10::IValue& actual) {
  const auto giving = [](const c10::IValue& value) {
    return Sandbox([=](const Example& /*arguments*/) { return value; });
  };
  Accuracy accuracy;
  for (const Measurement& output : run_both(giving(expected), giving(actual), {{}}, {{}}).outputs)
    accuracy.outputs.push_back(output.finish());
  return accuracy;
}

}  // namespace tracefold
