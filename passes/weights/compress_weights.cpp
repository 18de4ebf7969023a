// It runs before any fold, which would give a layer a copy of the table that it shares.
#include <tracefold/core/analysis/reach.h>
#include <tracefold/core/pass/calibration.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/weights/rounding.h>
#include <tracefold/passes/weights/sources.h>

#include <ATen/ops/ones.h>

namespace tracefold {
namespace {

// The operand of a linear or of an embedding that holds its matrix, or null.
Value* matrix_operand(const Expr& expr) {
  const auto slot = expr.op() != Op::Conv ? weight_slot(expr) : std::nullopt;
  return slot ? expr.operand(*slot) : nullptr;
}

// A model's own 16-bit matrix is not widened for this.
at::Tensor matrix_of(Value& weight) {
  const Expr* stored = weight.produced_by(Op::Decompress);
  if (stored != nullptr && !stored->attrs<DecompressAttrs>().exact) return {};
  const at::Tensor matrix = constant_tensor_of(stored != nullptr ? *stored->operand(0) : weight);
  return matrix.defined() && matrix.dim() == 2 ? matrix : at::Tensor();
}

// How much an error in each column weighs. No data says how large the inputs are, but the gains of a norm do.
at::Tensor importance_of_columns(const Expr& reader, int64_t columns) {
  const Expr* source = reader.op() == Op::Linear ? reader.operand(0)->producer() : nullptr;
  const bool has_gains = source != nullptr && (source->op() == Op::Mul || source->op() == Op::LayerNorm);
  for (size_t slot = 0; has_gains && slot < 2; ++slot) {
    const at::Tensor gains = constant_tensor_of(*source->operand(slot));
    if (!gains.defined() || gains.sizes() != Ints{columns}) continue;
    const at::Tensor squares = gains.to(at::kFloat).square();
    const at::Tensor shares = squares.div(squares.mean()).add(0.1);
    if (shares.isfinite().all().item<bool>()) return shares;
  }
  return at::ones({columns}, at::kFloat);
}

class CompressWeights final : public Pass {
  void prepare(const PassContext& context) override {
    if (context.calibration != nullptr) float_layers_ = context.calibration->float_layers;
    constexpr std::array kBits{16, 8, 4};
    bits_ = kBits.at(static_cast<size_t>(context.config.weights.value_or(WeightFormat::Bf16)));
    for (Expr* expr : context.graph.exprs(Nesting::ControlFlow)) {
      if (Value* weight = matrix_operand(*expr)) matrices_[expr] = matrix_of(*weight);
    }
    if (bits_ == 8 && context.config.precision == Precision::Int8 && context.will_run("QuantizeInt8"))
      leave_layers_to_int8();
    if (bits_ == 4) spare_last_layers(context.graph, context.options.get<double>("head_share"));
  }

  // Its weights are as small, and its products faster. A layer that shares a table keeps doing so.
  void leave_layers_to_int8() {
    std::set<Elements> tables;
    for (const auto& [reader, matrix] : matrices_) {
      if (matrix.defined() && reader->op() == Op::Embedding) tables.insert(elements_of(matrix));
    }
    std::erase_if(matrices_, [&](const auto& entry) {
      const auto& [reader, matrix] = entry;
      return reader->op() == Op::Linear && reader->parent()->owner() == nullptr && matrix.defined() &&
             reader->operand(1)->facts().dtype == at::kFloat && !tables.contains(elements_of(matrix));
    });
  }

  // No later layer averages out the noise of those that give the results, so they get 8 bits if they are small.
  void spare_last_layers(const Graph& graph, double most_share) {
    const auto is_layer = [](const Expr& expr) { return has_trait(expr, Trait::Layer); };
    const std::vector<const Expr*> later_layer =
        trace_back(graph, [&](const Expr& expr) { return is_layer(expr) ? expr.operands() : Values(); }, is_layer);
    std::set<Elements> all;
    double room = 0;
    for (const auto& [reader, matrix] : matrices_) {
      if (!matrix.defined()) continue;
      const auto count = static_cast<double>(matrix.numel());
      if (all.insert(elements_of(matrix)).second) room += most_share * count;
      if (is_layer(*reader) && later_layer[reader->result()->id()] == nullptr &&
          spared_.insert(elements_of(matrix)).second)
        room -= count;
    }
    if (room < 0) spared_.clear();
  }

  bool can_compress(c10::ScalarType dtype) const { return dtype == at::kFloat || (bits_ < 16 && is_half(dtype)); }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    Value* weight = matrix_operand(expr);
    if (weight == nullptr || !matrices_.contains(&expr)) return Outcome::ignored();
    const Expr* stored = weight->produced_by(Op::Decompress);
    if (stored != nullptr && (bits_ == 16 || !stored->attrs<DecompressAttrs>().exact)) return Outcome::ignored();
    if (bits_ > 4 && weight->produced_by(Op::Dequantize) != nullptr)
      return decline("it is stored as integers already");
    const at::Tensor& matrix = matrices_.at(&expr);
    if (!matrix.defined()) return decline("its weight is not a constant matrix");
    const c10::ScalarType dtype = weight->facts().dtype.value_or(matrix.scalar_type());
    if (!can_compress(dtype)) return decline("its weight is not f32");
    if (float_layers_.contains(describe(expr))) return decline("it stays in float to meet the budget");

    const DecompressAttrs attrs{spared_.contains(elements_of(matrix)) ? 8 : bits_, matrix.size(1)};
    Values& parts = parts_[elements_of(matrix)];
    if (parts.empty()) {
      constexpr double kLargest = 1e30;  // Sums over a group must not overflow.
      if (!(std::max(matrix.max().item<double>(), -matrix.min().item<double>()) < kLargest))
        return decline("its weight is not finite, or nearly so");
      const std::string& name = (stored != nullptr ? stored->operand(0) : weight)->name();
      for (const at::Tensor& part : round_matrix(matrix, attrs.bits, importance_of_columns(expr, attrs.columns)))
        parts.push_back(
            rewriter.constant(part.defined() ? c10::IValue(part) : c10::IValue(), parts.empty() ? name : ""));
    }
    Value* rounded = rewriter.create(Op::Decompress, parts, attrs);
    Values operands = expr.operands();
    operands[weight_slot(expr).value_or(0)] =
        dtype == at::kFloat ? rounded : rewriter.create(Op::Cast, {rounded}, CastAttrs{dtype});
    rewriter.rebuild(expr, operands);
    return rewriter.done();
  }

  int64_t bits_ = 16;
  std::set<std::string> float_layers_;
  std::unordered_map<const Expr*, at::Tensor> matrices_;
  std::set<Elements> spared_;
  std::map<Elements, Values> parts_;
};

TRACEFOLD_REGISTER_PASS(
    CompressWeights,
    {.summary =
         "Stores the matrices of linear layers and embeddings as the config's `weights` says, if it has that key",
     .example = "linear(x, w)  =>  linear(x, decompress(integers, scales))",
     .stage = Stage::Prepare,
     .numerics = Numerics::Lossy,
     .required = {"AttrToConstant"},
     .after = {"RecognizeQuantized", "WidenHalves"},
     .before = {"FuseResidual", "FuseActivation", "EqualizeChannels", "Calibrate"},
     .run_once = true,
     .condition = [](const Graph& /*graph*/, const Config& config) { return config.weights.has_value(); },
     .options = {{"head_share", 0.25,
                  "With int4, the last layers get 8 bits if they hold at most this share of the weights"}}});

}  // namespace
}  // namespace tracefold
