// One grid serves all channels of a value, so a channel that is far smaller than the largest keeps few bits. Where
// only ops that commute with a positive factor lie between two layers, the first can multiply each channel by a
// gain, and the second divide by it.
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/layer.h>
#include <tracefold/passes/int8/integer_region.h>
#include <tracefold/passes/int8/observe.h>
#include <tracefold/passes/int8/value_names.h>

namespace tracefold {
namespace {

using Gains = std::vector<double>;

// The layer from which alone this one's input comes, then the ops between the two. Empty if there is none such.
std::vector<Expr*> path_to(Expr& second) {
  if (!has_trait(second, Trait::Layer) || !check_quantizable(second) || is_dynamic(second)) return {};
  const Checked<Layer> layer = Layer::of(second);
  std::vector<Expr*> path;
  for (const Value* value = second.operand(0);; value = path.front()->operand(0)) {
    Expr* expr = value->producer();
    const auto reads_elements = [](const Use& use) { return use.reader->op() != Op::Size; };
    if (expr == nullptr || expr->results().size() != 1 || std::ranges::count_if(value->uses(), reads_elements) != 1)
      return {};
    path.insert(path.begin(), expr);
    if (has_trait(*expr, Trait::Layer)) break;
    if (commutes(*expr).scale == Commutes::Scale::None || data_operands(*expr).size() != 1 ||
        source_axis(*expr, layer->channel_axis()) != layer->channel_axis())
      return {};
  }
  const Checked<Layer> first = Layer::of(*path.front());
  const bool fits = first && first->channel_axis() == layer->channel_axis() && first->outputs() == layer->inputs();
  return fits ? path : std::vector<Expr*>();
}

// The largest magnitude among the weights that meet each input channel.
at::Tensor weight_ranges(const Layer& layer) {
  const at::Tensor weight = layer.weight().abs().cpu();
  const at::Tensor largest =
      layer.attrs().transposed
          ? weight.flatten(1).amax(1)
          : weight.reshape({layer.attrs().groups, -1, weight.size(1), weight[0][0].numel()}).amax({1, 3});
  return largest.flatten().to(at::kDouble);
}

// Empty unless they halve the noise. That of the input's grid follows its largest channel, and passes through all
// weights. That of the weights' grid is the reverse, so the two share the unevenness. A depthwise layer has a grid
// for each input channel, and takes it all.
Gains choose_gains(const Layer& layer, const at::Tensor& input_ranges) {
  constexpr double kWidestSpread = 1e4;
  const auto bounded = [&](const at::Tensor& ranges) { return ranges.clamp_min(ranges.max().div(kWidestSpread)); };
  const at::Tensor inputs = bounded(input_ranges);
  const at::Tensor weights = bounded(weight_ranges(layer));
  const bool is_depthwise = layer.attrs().groups == layer.inputs() && !layer.attrs().transposed;
  const auto noise = [&](const at::Tensor& x, const at::Tensor& w) {
    return x.max().mul(w.norm()).square().add(w.max().mul(x.norm()).square(), is_depthwise ? 0 : 1).item<double>();
  };
  const at::Tensor ratios = is_depthwise ? inputs.reciprocal() : weights.div(inputs).sqrt();
  const at::Tensor gains = ratios.div(ratios.min());
  if (!(2 * noise(inputs.mul(gains), weights.div(gains)) < noise(inputs, weights))) return {};
  return {gains.const_data_ptr<double>(), gains.const_data_ptr<double>() + gains.numel()};
}

// Channels are measured before the ops between the layers: one that a relu silences in the examples may not stay
// silent, and must not be lifted.
std::map<const Expr*, Gains> measure_gains(const PassContext& context) {
  Values results;
  std::unordered_map<const Value*, std::pair<Layer, at::Tensor>> largest;
  for (Expr* expr : context.graph.body().exprs()) {
    const std::vector<Expr*> path = path_to(*expr);
    if (!path.empty())
      largest.try_emplace(results.emplace_back(path.front()->result()), *Layer::of(*expr), at::Tensor());
  }
  if (results.empty()) return {};
  observe(context.graph, results, *context.calibration, [&](const Value& value, const at::Tensor& tensor) {
    auto& [reader, known] = largest.at(&value);
    if (tensor.numel() == 0) return;
    const at::Tensor seen = tensor.abs().movedim(reader.channel_axis(), 0).unsqueeze(-1).flatten(1).amax(1);
    known = known.defined() ? known.maximum(seen) : seen;
  });
  std::map<const Expr*, Gains> all;
  for (const auto& [reader, ranges] : std::views::values(largest)) {
    Gains gains = ranges.defined() ? choose_gains(reader, ranges.to(at::kDouble)) : Gains();
    if (!gains.empty()) all[&reader.expr()] = std::move(gains);
  }
  return all;
}

class EqualizeChannels final : public Pass {
  void prepare(const PassContext& context) override {
    if (context.calibration == nullptr) return;
    const auto names = name_values(context.graph);
    Ranges& ranges = context.calibration->ranges;
    // Known ranges hold only for the gains with which they were measured.
    if (ranges.values.empty() && !context.calibration->examples.empty()) {
      ranges.input_gains.clear();
      for (auto& [layer, gains] : measure_gains(context))
        ranges.input_gains[names.at(layer->result())] = std::move(gains);
    }
    for (Expr* expr : context.graph.exprs()) {
      const auto name = expr->results().size() == 1 ? names.find(expr->result()) : names.end();
      if (name != names.end() && ranges.input_gains.contains(name->second))
        gains_[expr] = ranges.input_gains.at(name->second);
    }
  }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    const auto found = gains_.find(&expr);
    const std::vector<Expr*> path = found != gains_.end() ? path_to(expr) : std::vector<Expr*>();
    if (path.empty()) return Outcome::ignored();
    const Layer second = *Layer::of(expr);
    Gains inverses = found->second;
    for (double& gain : inverses) gain = 1 / gain;
    for (Expr* changed : path) rewriter.touch(*changed);
    const Checked<Value*> lifted =
        Layer::of(*path.front())->then({PerAxis(found->second, second.channel_axis())}, rewriter);
    if (!lifted) return lifted.why();
    const Checked<Value*> lowered = second.after({PerAxis(inverses, second.channel_axis())}, rewriter);
    return lowered ? rewriter.done() : lowered.why();
  }

  std::unordered_map<const Expr*, Gains> gains_;
};

TRACEFOLD_REGISTER_PASS(
    EqualizeChannels,
    {.summary = "Evens out the channels of a value between two layers, if that halves its noise in 8 bits",
     .example = "conv(relu(conv(x, v)), w)  =>  conv(relu(conv(x, v * g)), w / g)",
     .stage = Stage::Quantize,
     .required = {"AttrToConstant"},
     .after = {"FuseAttention", "SwapConcatRelu", "VersionConvBias"},
     .before = {"Calibrate"},
     .run_once = true});

}  // namespace
}  // namespace tracefold
