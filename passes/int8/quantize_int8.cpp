#include <tracefold/core/pass/calibration.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/layer.h>
#include <tracefold/passes/int8/integer_region.h>
#include <tracefold/passes/int8/value_names.h>

#include <ATen/ops/tensor.h>

#include <cmath>

namespace tracefold {
namespace {

// Weights from quantization-aware training lie on a grid already, perhaps rescaled by a fold. They keep it.
float choose_scale(std::span<const float> row) {
  constexpr float kSlack = 1e-3F;
  const float extreme = *std::ranges::max_element(row, {}, [](float weight) { return std::abs(weight); });
  if (extreme == 0) return 0;
  for (int level = 128; level > 0; --level) {
    const float scale = level == 128 ? -extreme / 128 : std::abs(extreme) / static_cast<float>(level);
    const auto is_on_grid = [&](float weight) {
      return std::abs(std::remainder(weight / scale, 1.0F)) < kSlack && weight / scale < 127.5F;
    };
    if (std::ranges::all_of(row, is_on_grid)) return scale;
  }
  return std::abs(extreme) / 127;
}

// One for each row of the matrix. A row of zeros takes the finest, which suits its bias.
at::Tensor choose_scales(const at::Tensor& matrix) {
  constexpr float kLeastScale = 1e-12F;
  std::vector<float> scales;
  float finest = 1.0F / 1024;
  for (int64_t row = 0; row < matrix.size(0); ++row) {
    const float scale = scales.emplace_back(choose_scale(
        {matrix.const_data_ptr<float>() + (row * matrix.size(1)), static_cast<size_t>(matrix.size(1))}));
    if (std::abs(scale) >= kLeastScale) finest = std::min(finest, std::abs(scale));
  }
  std::ranges::replace_if(scales, [&](float scale) { return std::abs(scale) < kLeastScale; }, finest);
  return at::tensor(scales);
}

constexpr double kLargestBias = 1U << 30U;  // Half the range, which leaves room for the correction.

at::Tensor widened_for_bias(const at::Tensor& scales, const Layer& layer, double input_scale) {
  const at::Tensor largest = layer.bias().vector(layer.outputs()).abs().view({-1, scales.numel()}).amax(0);
  const at::Tensor least = largest.div(input_scale * kLargestBias).to(at::kFloat);
  return scales.where(scales.abs().ge(least), least);
}

Value* integer_bias(const PerAxis& bias, const at::Tensor& steps, const std::string& name, Rewriter& rewriter) {
  const at::Tensor integers = bias.vector(steps.numel()).div(steps.cpu()).round().clamp(INT32_MIN, INT32_MAX);
  return rewriter.create(Op::Dequantize, {rewriter.constant(integers.to(steps.device(), at::kInt), name),
                                          rewriter.constant(steps), rewriter.constant({})});
}

class QuantizeInt8 final : public ForwardPass {
  const Pattern input_ = is_op(Op::Quantize).shared();

  void prepare(const PassContext& context) override {
    per_channel_ = context.options.get<bool>("per_channel");
    if (context.calibration == nullptr) return;
    float_layers_ = context.calibration->float_layers;
    if (!context.options.get<bool>("correct_bias")) return;
    const auto& known = context.calibration->ranges.input_means;
    for (const auto& [value, name] : name_values(context.graph)) {
      if (known.contains(name)) input_means_[value->producer()] = known.at(name);
    }
  }

  Pattern pattern() const override { return is_layer({input_, is_const()}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (float_layers_.contains(describe(match.root_expr()))) return decline("it stays in float to meet the budget");
    if (const Checked<> quantizable = check_quantizable(match.root_expr()); !quantizable) return quantizable.why();
    const Layer layer = *Layer::of(match.root_expr());
    if (!layer.weight().isfinite().all().item<bool>()) return decline("its weight is not finite");

    // The groups of a transposed convolution share their scales, since one axis of its weight serves them all.
    const int64_t axis = layer.attrs().transposed ? 1 : 0;
    const int64_t count = per_channel_ ? layer.weight().size(axis) : 1;
    at::Tensor scales = choose_scales(layer.weight().cpu().transpose(0, axis).reshape({count, -1}).contiguous());
    const double input_scale = match.expr(input_).attrs<QuantizeAttrs>().scale;
    if (input_scale != 0) scales = widened_for_bias(scales, layer, input_scale);
    Values operands = match.root_expr().operands();

    Ints along_axis(layer.weight().dim() - axis, 1);
    along_axis.front() = count;
    const at::Tensor steps = scales.view(along_axis).to(layer.weight().device());
    const Checked<Value*> integers = rewriter.derive(operands[1], scales.view({-1, 1, 1}), [&] {
      return layer.weight().div(steps).round_().clamp_(-128, 127).to(at::kChar);
    });
    if (!integers) return integers.why();
    operands[1] = rewriter.create(Op::Dequantize, {*integers, rewriter.constant(steps), rewriter.constant({})});
    if (input_scale != 0) {
      const PerAxis bias = corrected_bias(layer, (*integers)->tensor().mul(steps));
      const at::Tensor bias_steps = scales.repeat({layer.outputs() / count}).mul(input_scale);
      if (!bias.is(0))
        operands[2] = integer_bias(bias, bias_steps.to(steps.device()), operands[2]->name(), rewriter);
    }
    rewriter.rebuild(match.root_expr(), operands);
    return rewriter.done();
  }

  // Inputs are mostly positive, so the errors of rounded weights add up to a shift. The bias takes it back.
  PerAxis corrected_bias(const Layer& layer, const at::Tensor& rounded_weight) const {
    const auto means = input_means_.find(&layer.expr());
    if (means == input_means_.end() || std::ssize(means->second) != layer.inputs()) return layer.bias();
    return layer.bias() +
           layer.response_to({means->second, layer.channel_axis()}, layer.weight().sub(rounded_weight));
  }

  bool per_channel_ = true;
  std::set<std::string> float_layers_;
  std::unordered_map<const Expr*, std::vector<double>> input_means_;
};

TRACEFOLD_REGISTER_PASS(
    QuantizeInt8, {.summary = "Gives each layer with an 8-bit input 8-bit weights and a 32-bit bias",
                   .example = "conv(quantize(x), w, b)  =>  conv(quantize(x), dequantize(i8), dequantize(i32))",
                   .stage = Stage::Quantize,
                   .numerics = Numerics::Lossy,
                   .required = {"VersionConvBias", "Calibrate"},
                   .before = {"FuseResidual", "FuseActivation", "FusePrologue", "FuseBands"},
                   .run_once = true,
                   .options = {{"per_channel", true, "Give each output channel a scale of its own"},
                               {"correct_bias", true, "Take the mean error of the rounded weights off the bias"}}});

}  // namespace
}  // namespace tracefold
