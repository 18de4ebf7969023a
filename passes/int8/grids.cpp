#include <tracefold/passes/int8/grids.h>

#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/int8/histogram.h>
#include <tracefold/passes/int8/observe.h>
#include <tracefold/passes/int8/value_names.h>

#include <ATen/ops/zeros.h>

#include <cmath>

namespace tracefold {
namespace {

using Grids = std::unordered_map<const Value*, QuantizeAttrs>;

Grids grids_in_model(const std::vector<Expr*>& exprs) {
  Grids grids;
  for (const Expr* expr : exprs) {
    auto grid = expr->op() == Op::Quantize ? expr->attrs<QuantizeAttrs>() : grid_of(expr);
    if (keeps_range(*expr) && grids.contains(expr->operand(0))) grid = grids.at(expr->operand(0));
    if (!grid || grid->is_dynamic()) continue;
    for (const Value* result : expr->results()) grids[result] = *grid;
  }
  return grids;
}

std::function<ValueRange(const Histogram&)> method_of(const Options& options) {
  const auto& method = options.get<std::string>("method");
  const auto percent = options.get<double>("percentile");
  if (percent <= 50 || percent > 100) fail(R"(the option "percentile" must be over 50, and at most 100)");
  if (method == "minmax") return &Histogram::min_max;
  if (method == "mse") return &Histogram::least_squares;
  if (method != "percentile") fail(R"(the option "method" must be "minmax", "percentile" or "mse")");
  return [percent](const Histogram& histogram) { return histogram.percentile(percent); };
}

// The mean of each input channel of a layer.
class ChannelMeans {
 public:
  void add(const Expr& layer, const at::Tensor& input) {
    const int64_t axis = layer.op() == Op::Conv ? -std::ssize(layer.attrs<ConvAttrs>().stride) - 1 : -1;
    const at::Tensor by_channel = input.movedim(axis, 0).unsqueeze(-1).flatten(1);
    sums_ = by_channel.sum(1).to(at::kDouble).add(sums_);
    count_ += by_channel.size(1);
  }

  std::vector<double> get() const {
    const at::Tensor means = sums_.div(std::max<int64_t>(count_, 1));
    return {means.const_data_ptr<double>(), means.const_data_ptr<double>() + means.numel()};
  }

 private:
  at::Tensor sums_ = at::zeros({}, at::kDouble);
  int64_t count_ = 0;
};

void measure(const PassContext& context, const Values& values) {
  const auto names = name_values(context.graph);
  std::map<std::string, Histogram> histograms;
  std::map<std::string, ChannelMeans> means;
  observe(context.graph, values, *context.calibration, [&](const Value& value, const at::Tensor& tensor) {
    histograms[names.at(&value)].add({tensor.const_data_ptr<float>(), static_cast<size_t>(tensor.numel())});
    for (const auto [reader, slot] : value.uses()) {
      if (has_trait(*reader, Trait::Layer) && slot == 0 && reader->parent() == value.block())
        means[names.at(reader->result())].add(*reader, tensor);
    }
  });
  Ranges& ranges = context.calibration->ranges;
  for (const auto& [name, histogram] : histograms) ranges.values[name] = method_of(context.options)(histogram);
  for (const auto& [name, mean] : means) ranges.input_means[name] = mean.get();
}

std::unordered_map<const Value*, ValueRange> find_ranges(const PassContext& context, const Values& values) {
  method_of(context.options);  // A wrong option is an error even where it is not needed.
  if (context.calibration == nullptr) return {};
  const auto names = name_values(context.graph);
  std::map<std::string, ValueRange>& known = context.calibration->ranges.values;
  Values missing;
  std::ranges::copy_if(values, std::back_inserter(missing),
                       [&](const Value* value) { return !known.contains(names.at(value)); });
  if (!missing.empty() && !context.calibration->examples.empty()) {
    measure(context, missing);
  } else if (!missing.empty() && !known.empty()) {
    fail("the ranges have none for {}; calibrate this model with these settings again", names.at(missing.front()));
  }
  std::unordered_map<const Value*, ValueRange> ranges;
  for (const Value* value : values) {
    if (const auto found = known.find(names.at(value)); found != known.end()) ranges[value] = found->second;
  }
  return ranges;
}

// Values that only move then need no new rounding: a view or a max pool takes its operand's grid, and the operands
// of a concat take that of its result.
void share_grids(const std::vector<Expr*>& exprs, const IntegerRegion& region, Grids& grids) {
  const auto pass_on = [&](const Value* from, const Value* to) {
    if (grids.contains(from) && grids.contains(to)) grids[to] = grids.at(from);
  };
  for (const Expr* expr : exprs) {
    if (!region.quantizes(*expr, 0) || !keeps_range(*expr) || expr->op() == Op::AvgPool ||
        expr->op() == Op::GlobalPool)
      continue;
    for (const Value* result : expr->results()) pass_on(expr->operand(0), result);
  }
  std::unordered_set<const Value*> taken;
  for (const Expr* expr : exprs | std::views::reverse) {
    if (expr->op() != Op::Concat || !region.quantizes(*expr, 0)) continue;
    for (const Value* operand : expr->operands()) {
      if (taken.insert(operand).second) pass_on(expr->result(), operand);
    }
  }
}

}  // namespace

std::optional<QuantizeAttrs> grid_of(const Expr* fake_quantize) {
  if (fake_quantize == nullptr || fake_quantize->op() != Op::FakeQuantize) return std::nullopt;
  const auto& attrs = fake_quantize->attrs<FakeQuantizeAttrs>();
  const Checked<at::Tensor> scale = read_doubles(*fake_quantize->operand(1));
  const Checked<at::Tensor> zero_point = read_doubles(*fake_quantize->operand(2));
  if (attrs.per_channel || attrs.levels() > 256 || !scale || !zero_point || scale->numel() != 1 ||
      zero_point->numel() != 1 || !fake_quantize->operand(3)->is_none()) {
    return std::nullopt;
  }
  const QuantizeAttrs grid{scale->item<float>(), zero_point->item<int64_t>() - attrs.min, attrs.max - attrs.min};
  return grid.scale > 0 && grid.zero_point >= 0 && grid.zero_point <= grid.max ? std::optional(grid) : std::nullopt;
}

QuantizeAttrs grid_for(ValueRange range, bool preserve_sparsity) {
  constexpr double kLeastScale = 1e-12;  // Its product with a weight's scale must not underflow.
  const double min = std::min(range.min, 0.0);
  const double max = std::max(range.max, 0.0);
  const auto usable = [&](double scale) { return static_cast<float>(std::max(scale, kLeastScale)); };
  if (min == max) return {1.0 / 256, 128};
  if (preserve_sparsity && min < 0 && max > 0) return {usable(std::max(-min / 128, max / 127)), 128};
  const double scale = usable((max - min) / 255);
  return {scale, std::min<int64_t>(std::lround(-min / scale), 255)};
}

std::map<std::pair<const Expr*, size_t>, QuantizeAttrs> find_grids(const PassContext& context,
                                                                   const IntegerRegion& region) {
  const std::vector<Expr*> exprs = context.graph.body().exprs();
  const Grids given = grids_in_model(exprs);
  std::vector<std::pair<const Expr*, size_t>> operands;
  Values unknown;
  std::unordered_set<const Value*> seen;
  for (const Expr* expr : exprs) {
    for (size_t slot = 0; slot < expr->operands().size(); ++slot) {
      if (!region.quantizes(*expr, slot)) continue;
      operands.emplace_back(expr, slot);
      if (!given.contains(expr->operand(slot)) && seen.insert(expr->operand(slot)).second)
        unknown.push_back(expr->operand(slot));
    }
  }

  Grids grids;
  for (const auto& [value, range] : find_ranges(context, unknown))
    grids[value] = grid_for(range, context.options.get<bool>("preserve_sparsity"));
  share_grids(exprs, region, grids);
  grids.insert(given.begin(), given.end());
  std::map<std::pair<const Expr*, size_t>, QuantizeAttrs> by_operand;
  for (const auto& [reader, slot] : operands) {
    if (const auto found = grids.find(reader->operand(slot)); found != grids.end())
      by_operand[{reader, slot}] = found->second;
  }
  if (context.calibration != nullptr && by_operand.empty() && !operands.empty()) {
    fail("int8 needs real examples, saved ranges, or fake quantizes in the model; give --examples or --ranges");
  }
  return by_operand;
}

}  // namespace tracefold
