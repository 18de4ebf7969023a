#include <tracefold/passes/common/fake_quantize.h>

#include <tracefold/passes/common/constants.h>

namespace tracefold {
namespace {

bool has_constant_operands(const Expr& expr) {
  return std::ranges::all_of(expr.operands(), &Value::is_constant) && expr.operands().back()->is_none() &&
         is_real_tensor(*expr.operand(0));
}

}  // namespace

Checked<std::vector<Expr*>> fake_quantizes_of(const Value& value) {
  std::vector<Expr*> readers;
  const Expr* other = nullptr;
  for (const Use& use : value.uses()) {
    if (is_fake_quantize(*use.reader) && use.slot == 0) {
      readers.push_back(use.reader);
    } else if (use.reader->op() != Op::Size) {
      other = use.reader;
    }
  }
  if (other != nullptr && !readers.empty())
    return decline("{} is also read by {}", describe(value), describe(*other));
  return readers;
}

Checked<> check_clamps_anyway(const Expr& fake_quantize, const ClampAttrs& bounds) {
  // A bound this many steps inside the range still rounds to its end.
  constexpr double kSlack = 0.25;
  const Checked<at::Tensor> scale = read_doubles(*fake_quantize.operand(1));
  const Checked<at::Tensor> zero_point = read_doubles(*fake_quantize.operand(2));
  if (!scale || !zero_point) return decline("the range of {} is not constant", describe(fake_quantize));
  const Value& gain = *fake_quantize.operand(3);
  const Checked<at::Tensor> gains = gain.is_none() ? scale->new_ones({}) : read_doubles(gain);
  if (!gains) return gains.why();

  const auto& grid = fake_quantize.attrs<FakeQuantizeAttrs>();
  const at::Tensor steps = scale->flatten().div(gains->reshape({-1, 1}));
  const auto end = [&](int64_t level, double inward) {
    return steps.mul(zero_point->neg().add(static_cast<double>(level) + inward));
  };
  if (steps.min().item<double>() > 0 && end(grid.min, kSlack).min().item<double>() >= bounds.min &&
      end(grid.max, -kSlack).max().item<double>() <= bounds.max) {
    return {};
  }
  return decline("the range of {} reaches beyond its bounds", describe(fake_quantize));
}

bool is_compressible(const Expr& expr) {
  constexpr int64_t kMostLevels = 1 << 15;
  if (expr.op() != Op::FakeQuantize || !has_constant_operands(expr) || expr.result()->facts().dtype != at::kFloat)
    return false;
  const Checked<at::Tensor> scale = read_doubles(*expr.operand(1));
  const Facts& zero_point = expr.operand(2)->facts();
  return scale && scale->min().item<double>() > 0 && !zero_point.is_floating() && read_doubles(*expr.operand(0)) &&
         expr.attrs<FakeQuantizeAttrs>().levels() <= kMostLevels;
}

bool is_binary_weight(const Expr& expr) {
  if (expr.op() != Op::Threshold || !has_constant_operands(expr) || !expr.result()->facts().is_floating())
    return false;
  const Checked<at::Tensor> low = read_doubles(*expr.operand(2));
  const Checked<at::Tensor> high = read_doubles(*expr.operand(3));
  if (!low || !high || !low->neg().equal(*high) || expr.result()->shape().dims != expr.operand(0)->shape().dims)
    return false;
  const bool is_by_row =
      high->dim() == expr.operand(0)->tensor().dim() && high->dim() > 0 && high->numel() == high->size(0);
  return std::ranges::all_of(expr.result()->uses(), [&](const Use& use) {
    const Expr& layer = *use.reader;
    if (!has_trait(layer, Trait::Layer) || use.slot != 1 || expr.operand(0)->tensor().dim() < 2) return false;
    return high->numel() == 1 || (is_by_row && (layer.op() != Op::Conv || !layer.attrs<ConvAttrs>().transposed));
  });
}

}  // namespace tracefold
