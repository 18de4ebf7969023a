#include <tracefold/core/analysis/filters.h>

#include <cmath>
#include <functional>
#include <numeric>

namespace tracefold {
namespace {

// Whether the layer's weight is a constant whose elements pass the test.
bool has_weights(const Expr& layer, const std::function<bool(std::span<const float>)>& test) {
  const Value& weight = *layer.operand(1);
  if (!weight.is_constant_tensor() || weight.facts().dtype != at::kFloat ||
      weight.tensor().layout() != at::kStrided)
    return false;
  const at::Tensor dense = weight.tensor().cpu().contiguous();
  return test({dense.const_data_ptr<float>(), static_cast<size_t>(dense.numel())});
}

}  // namespace

bool counts(const Expr& layer) {
  constexpr float kFinestStep = 0x1p-8F;
  return has_weights(layer, [](std::span<const float> weights) {
    return std::ranges::all_of(weights, [&](float w) { return w == 0 || w == weights.front(); }) ||
           std::ranges::all_of(weights, [](float w) { return std::fmod(w, kFinestStep) == 0; });
  });
}

bool is_edge_filter(const Expr& conv) {
  constexpr double kRounding = 1e-7;
  return has_weights(conv, [&](std::span<const float> weights) {
    const size_t length = weights.size() / std::max<Dim>(conv.operand(1)->shape().at(0), 1);
    const auto is_balanced = [&](std::span<const float> filter) {
      const double size = std::transform_reduce(filter.begin(), filter.end(), 0.0, std::plus(),
                                                [](double w) { return std::abs(w); });
      return size > 0 && std::abs(std::reduce(filter.begin(), filter.end(), 0.0)) <= kRounding * size;
    };
    for (size_t first = 0; first < weights.size(); first += length) {
      if (is_balanced(weights.subspan(first, length))) return true;
    }
    return false;
  });
}

bool suits_winograd(const Expr& expr) {
  if (expr.op() != Op::Conv) return false;
  const auto& attrs = expr.attrs<ConvAttrs>();
  const Dim taps = expr.operand(1)->shape().at(-1);
  constexpr int64_t kLeastInputsOfGroup = 16;  // Narrower groups share a vector.
  const Dim inputs = expr.operand(1)->shape().at(1);
  const bool is_wide = attrs.groups == 1 || (is_number(inputs) && inputs >= kLeastInputsOfGroup);
  return !attrs.transposed && is_wide && !attrs.stride.empty() && attrs.stride.back() <= 2 && is_number(taps) &&
         taps >= 3;
}

}  // namespace tracefold
