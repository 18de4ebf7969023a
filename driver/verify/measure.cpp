#include <tracefold/driver/verify/measure.h>

#include <tracefold/core/ir/attrs.h>
#include <tracefold/core/ir/facts.h>
#include <tracefold/core/text/names.h>

#include <ATen/ops/view_as_real.h>

#include <cmath>
#include <random>

namespace tracefold {
namespace {

constexpr int64_t kElementsAtOnce = 1 << 16;

at::Tensor as_reals(at::Tensor tensor) {
  if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
  if (tensor.is_quantized()) tensor = tensor.dequantize();
  if (tensor.is_complex()) tensor = at::view_as_real(tensor.resolve_conj());
  if (tensor.element_size() == 1) tensor = tensor.to(at::kFloat);  // Few ops take 8-bit floats.
  return tensor.cpu();
}

// Two tensors of one shape, read as doubles a piece at a time.
struct Pair {
  at::Tensor wanted;
  at::Tensor got;

  // Calls `visit(index, wanted, got)` for each element, in row order.
  void for_each(const auto& visit, int64_t first = 0) const {
    if (wanted.numel() > kElementsAtOnce) {
      const int64_t row = wanted.numel() / wanted.size(0);
      const int64_t step = kElementsAtOnce / row;
      for (int64_t i = 0; i < wanted.size(0); i += std::max<int64_t>(step, 1)) {
        const auto piece = [&](const at::Tensor& x) { return step > 0 ? x.slice(0, i, i + step) : x[i]; };
        Pair{piece(wanted), piece(got)}.for_each(visit, first + (i * row));
      }
      return;
    }
    const Pair doubles{wanted.to(at::kDouble).contiguous(), got.to(at::kDouble).contiguous()};
    const auto* left = doubles.wanted.const_data_ptr<double>();
    const auto* right = doubles.got.const_data_ptr<double>();
    for (int64_t i = 0, count = wanted.numel(); i < count; ++i) visit(first + i, left[i], right[i]);
  }

  void for_each_finite(const auto& visit) const {
    for_each([&](int64_t index, double left, double right) {
      if (std::isfinite(left) && std::isfinite(right)) visit(index, left, right);
    });
  }
};

void find_mismatch(const Pair& pair, Measurement& result) {
  bool has_nan = false;
  std::optional<double> number_made_nan;
  pair.for_each([&](int64_t /*index*/, double wanted, double got) {
    has_nan = has_nan || std::isnan(wanted);
    if (std::isnan(got) && !std::isnan(wanted)) {
      ++result.spread_nans;
      number_made_nan = wanted;
    } else if (!std::isnan(got) && wanted != got && !(std::isfinite(wanted) && std::isfinite(got)) &&
               result.accuracy.mismatch.empty()) {
      result.accuracy.mismatch = fmt::format("has {} where the original has {}", got, wanted);
    }
  });
  if (has_nan || !number_made_nan) return;
  result.spread_nans = 0;
  result.accuracy.mismatch = fmt::format("has nan where the original has {}", *number_made_nan);
}

struct Scales {
  double largest = 0;
  double largest_noisy = 0;  // Among the elements that differ.
  // Magnitudes past this are outliers: 100 times the first decile of those that differ at all. A mask's constant is
  // the same in both, so it has no say however much it covers. Normal numbers have none: the bound is 12
  // deviations.
  double outlier_bound = std::numeric_limits<double>::infinity();
};

Scales scales_of(const Pair& pair) {
  Scales scales;
  std::vector<double> sample;  // An even draw from the magnitudes.
  std::minstd_rand random(pair.wanted.numel());
  size_t seen = 0;
  pair.for_each_finite([&](int64_t /*index*/, double wanted, double got) {
    scales.largest = std::max(scales.largest, std::abs(wanted));
    if (wanted == got) return;
    scales.largest_noisy = std::max({scales.largest_noisy, std::abs(wanted), std::abs(got)});
    if (wanted == 0) return;
    if (seen++ < kElementsAtOnce) {
      sample.push_back(std::abs(wanted));
    } else if (const size_t place = random() % seen; place < sample.size()) {
      sample[place] = std::abs(wanted);
    }
  });
  if (scales.largest == 0) scales.largest = 1;
  if (sample.empty()) return scales;
  const auto decile = sample.begin() + (std::ssize(sample) / 10);
  std::ranges::nth_element(sample, decile);
  scales.outlier_bound = 100 * *decile;
  return scales;
}

// An outlier is judged against its own magnitude.
void measure_errors(const Pair& pair, const Scales& scales, Measurement& result) {
  const double scale = std::min(scales.largest, scales.outlier_bound);
  pair.for_each_finite([&](int64_t /*index*/, double wanted, double got) {
    const double difference = std::abs(got - wanted);
    result.accuracy.error = std::max(result.accuracy.error, difference / std::max(scale, std::abs(wanted)));
    result.lenient_error = std::max(result.lenient_error, difference / scales.largest);
  });
}

// What is equal in both, and dwarfs all that is not, is a mask and no signal.
bool is_mask(double wanted, const Scales& scales) {
  constexpr double kDwarfs = 100;
  return std::abs(wanted) > kDwarfs * scales.largest_noisy;
}

// A few scores may lie close together by chance, and a constant has no variation at all. Their size is the signal.
void measure_noise(const Pair& pair, const Scales& scales, OutputAccuracy& accuracy) {
  constexpr double kLeastToCentre = 16;
  Moments signal;
  double echo = 0;
  double noise = 0;
  pair.for_each_finite([&](int64_t /*index*/, double wanted, double got) {
    if (is_mask(wanted, scales)) return;
    signal.add(wanted);
    echo += got * got;
    noise += (got - wanted) * (got - wanted);
  });
  if (noise == 0) return;
  const double energy = signal.squares;
  accuracy.cosine = energy > 0 && echo > 0 ? (energy + echo - noise) / (2 * std::sqrt(energy * echo)) : 0;
  const bool varies = signal.count >= kLeastToCentre && signal.variation() > kLeastVariation * energy;
  accuracy.sqnr_db = 10 * std::log10((varies ? signal.variation() : energy) / noise);
}

// Tokens have their channels last, and pixels second. With three axes it may be either.
void measure_variation(const Pair& pair, const Scales& scales, Variation& variation) {
  const c10::IntArrayRef sizes = pair.wanted.sizes();
  for (const int64_t axis : sizes.size() == 3 ? Ints{1, 2} : Ints{1}) {
    const bool is_flat = sizes.size() < 2;
    const int64_t count = is_flat ? 1 : sizes[axis];
    if (count > kElementsAtOnce) continue;
    const int64_t run = is_flat ? 1 : c10::multiply_integers(sizes.slice(axis + 1));
    std::vector<Variation::Channel>& channels = variation.channels(axis, count);
    pair.for_each_finite([&](int64_t index, double wanted, double got) {
      if (is_mask(wanted, scales)) return;
      Variation::Channel& channel = channels[index / run % count];
      channel.signal.add(wanted);
      channel.noise.add(got - wanted);
    });
  }
}

// Tokens have their scores along the last axis, and pixels along the channels.
void measure_agreement(const Pair& pair, Measurement& result) {
  const int64_t axis = pair.wanted.dim() > 3 ? 1 : -1;
  const int64_t rows = pair.wanted.numel() / pair.wanted.size(axis);
  // Along an outer axis, `argmax` takes several times as long.
  const auto top = [&](const at::Tensor& scores) { return std::get<1>(scores.max(axis)); };
  const int64_t same =
      pair.wanted.size(axis) == 1 ? rows : top(pair.wanted).eq(top(pair.got)).count_nonzero().item<int64_t>();
  result.accuracy.top1_agreement = static_cast<double>(same) / static_cast<double>(rows);
  result.accuracy.rows = rows;
  result.is_matrix = pair.wanted.dim() == 2;
}

void measure_reals(const Pair& pair, Measurement& result) {
  if (pair.wanted.numel() == 0) return;
  find_mismatch(pair, result);
  const Scales scales = scales_of(pair);
  if (scales.largest_noisy > 0) {
    measure_errors(pair, scales, result);
    measure_noise(pair, scales, result.accuracy);
    measure_variation(pair, scales, result.variation);
  }
  if (pair.wanted.dim() > 0) measure_agreement(pair, result);
}

void measure_integers(const Pair& pair, size_t example, Measurement& result) {
  result.accuracy.is_integer = true;
  const at::Tensor differing = pair.wanted.ne(pair.got);
  if (const auto count = differing.count_nonzero().item<int64_t>(); count > 0) {
    result.differing[example] = differing;
    result.accuracy.error = result.lenient_error =
        static_cast<double>(count) / static_cast<double>(differing.numel());
  }
  Flags flags{};
  bool are_flags = true;
  pair.for_each([&](int64_t /*index*/, double wanted, double got) {
    are_flags = are_flags && (wanted == 0 || wanted == 1) && (got == 0 || got == 1);
    ++flags.at(wanted != 0 ? 1 : 0).at(got != 0 ? 1 : 0);
  });
  if (are_flags) result.flags = flags;
}

std::optional<double> rare_agreement(const Flags& flags) {
  constexpr int64_t kLeastCases = 8;
  const int64_t kept = std::min(flags[0][0], flags[1][1]);
  const int64_t cases = kept + flags[0][1] + flags[1][0];
  if (cases < kLeastCases) return std::nullopt;
  return static_cast<double>(kept) / static_cast<double>(cases);
}

}  // namespace

void Measurement::merge(Measurement other) {
  lenient_error = std::max(lenient_error, other.lenient_error);
  spread_nans += other.spread_nans;
  variation.merge(other.variation);
  differing.merge(other.differing);
  if (flags && other.flags) {
    for (size_t i = 0; i < 4; ++i) flags->at(i / 2).at(i % 2) += other.flags->at(i / 2).at(i % 2);
  } else {
    flags.reset();
  }
  OutputAccuracy& next = other.accuracy;
  accuracy.error = std::max(accuracy.error, next.error);
  accuracy.cosine = std::min(accuracy.cosine, next.cosine);
  accuracy.sqnr_db = std::min(accuracy.sqnr_db, next.sqnr_db);
  accuracy.rows += next.rows;
  if (next.top1_agreement) {
    accuracy.top1_agreement = std::lerp(accuracy.top1_agreement.value_or(1), *next.top1_agreement,
                                        static_cast<double>(next.rows) / static_cast<double>(accuracy.rows));
  }
  if (accuracy.mismatch.empty()) accuracy.mismatch = std::move(next.mismatch);
}

OutputAccuracy Measurement::finish() const {
  OutputAccuracy all = accuracy;
  all.sqnr_db = std::min(all.sqnr_db, variation.signal_to_noise().value_or(all.sqnr_db));
  if (flags) all.rare_agreement = rare_agreement(*flags);
  for (const auto& [example, mask] : differing) all.wrong_integers += mask.count_nonzero().item<int64_t>();
  return all;
}

Measurement measure(const std::string& name, size_t example, const at::Tensor& expected, const at::Tensor& actual) {
  Measurement result{{.name = name}};
  if (!expected.defined() || !actual.defined()) {
    if (expected.defined() != actual.defined()) result.accuracy.mismatch = "is undefined in one module only";
  } else if (expected.sizes() != actual.sizes() || expected.scalar_type() != actual.scalar_type()) {
    result.accuracy.mismatch = fmt::format("is {} where the original is {}", facts_text(Facts::of(actual)),
                                           facts_text(Facts::of(expected)));
  } else if (c10::isIntegralType(expected.scalar_type(), /*includeBool=*/true)) {
    measure_integers({expected.to_dense().cpu(), actual.to_dense().cpu()}, example, result);
  } else {
    measure_reals({as_reals(expected), as_reals(actual)}, result);
  }
  return result;
}

}  // namespace tracefold
