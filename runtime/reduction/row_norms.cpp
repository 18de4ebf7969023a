// Layer norm and RMS norm over the last axis. A layer norm takes the add before it, if there is one.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>

namespace tracefold::runtime {
namespace {

struct RowNorm {
  const Value* x;
  const Value* addend;  // May be null.
  const Value* weight;
  const Value* bias;  // Null for an RMS norm.
  float epsilon;
  const Value* result;
};

bool bind_row_norm(Binder& binder, const RowNorm& norm, const std::optional<Dims>& shape) {
  const View* x = binder.floats(*norm.x);
  const View* y = norm.addend != nullptr ? binder.floats(*norm.addend) : x;
  if (x == nullptr || y == nullptr || x->sizes != y->sizes || x->rank() == 0 || shape != Dims{x->sizes.back()})
    return false;
  const bool is_rms = norm.bias == nullptr;
  const auto weight = Parameter::of(binder, *norm.weight, x->sizes.back());
  const auto bias = is_rms ? Parameter() : Parameter::of(binder, *norm.bias, x->sizes.back());
  if (!weight || !bias) return false;

  const Matrix from = as_matrix(binder, as_floats(binder, *x));
  const std::optional<Matrix> addend =
      norm.addend != nullptr ? std::optional(as_matrix(binder, as_floats(binder, *y))) : std::nullopt;
  const std::optional<Holes> holes = common_holes(binder, {*x, *y});
  const Matrix to = as_matrix(binder, binder.allocate_result(*norm.result, x->sizes, row_major(x->rank())));
  const double cycles = static_cast<double>(x->numel()) / (is_rms ? 2 : 1);
  const std::string name = is_rms ? "rms norm" : "layer norm";
  binder.add_step(
      {addend ? "add + " + name : name, 8 * cycles}, Tasks(binder.threads_for(cycles), {from.rows}),
      [=, weight = *weight, bias = *bias, epsilon = norm.epsilon](const Frame& frame, const Task& task) {
        const kernels::NormParameters parameters{weight.at(frame), bias.at(frame), epsilon};
        for (const kernels::Range run : written_runs(frame, holes, task.rows)) {
          const auto rows = [&](const Matrix& matrix) { return frame.floats(matrix).from(run.begin); };
          is_rms ? kernels::rms_norm(rows(from), parameters, rows(to), run.size(), from.columns)
                 : kernels::layer_norm(rows(from), addend ? rows(*addend) : kernels::Rows<float>(), parameters,
                                       rows(to), run.size(), from.columns);
        }
      });
  if (holes) leave_holes(binder, to, *holes);
  return true;
}

Bind layer_norm(Parts& parts, const Shared& /*shared*/) {
  const Expr* add = parts.next()->op() == Op::Add ? &parts.advance() : nullptr;
  if (add != nullptr && !(parts.is_read_by(Op::LayerNorm) && parts.flows_on())) return {};
  const Expr& expr = parts.advance();
  const auto& [shape, epsilon] = expr.attrs<LayerNormAttrs>();
  const RowNorm norm{(add != nullptr ? add : &expr)->operand(0),
                     add != nullptr ? add->operand(1) : nullptr,
                     expr.operand(1),
                     expr.operand(2),
                     static_cast<float>(epsilon),
                     expr.result()};
  return
      [norm, sizes = Dims(c10::IntArrayRef(shape))](Binder& binder) { return bind_row_norm(binder, norm, sizes); };
}

Bind rms_norm(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const auto call = RmsNormCall::of(expr);
  if (!call) return {};
  const RowNorm norm{expr.operand(0), nullptr, call->weight, nullptr, static_cast<float>(call->epsilon),
                     expr.result()};
  return [norm, shape = call->shape](Binder& binder) {
    return bind_row_norm(binder, norm, binder.known_integers(*shape));
  };
}

TRACEFOLD_REGISTER_LOWERING(layer_norm, .ops = {Op::LayerNorm, Op::Add}, .keeps_holes = true);
TRACEFOLD_REGISTER_LOWERING(rms_norm, .ops = {Op::RmsNorm}, .keeps_holes = true);

}  // namespace
}  // namespace tracefold::runtime
