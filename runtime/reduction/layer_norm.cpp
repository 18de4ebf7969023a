// A layer norm over the last axis, with the add before it if there is one.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>

namespace tracefold::runtime {
namespace {

bool bind_layer_norm(Binder& binder, const Expr& norm, const Expr* add) {
  constexpr double kFlopsOfElement = 8;
  const auto& attrs = norm.attrs<LayerNormAttrs>();
  const View* x = binder.floats(*(add != nullptr ? add : &norm)->operand(0));
  const View* y = add != nullptr ? binder.floats(*add->operand(1)) : x;
  if (x == nullptr || y == nullptr || x->sizes != y->sizes || x->rank() == 0 ||
      x->sizes.back() != attrs.shape.front())
    return false;
  const auto weight = Parameter::of(binder, *norm.operand(1), x->sizes.back());
  const auto bias = Parameter::of(binder, *norm.operand(2), x->sizes.back());
  if (!weight || !bias) return false;

  const Matrix from = as_matrix(binder, as_floats(binder, *x));
  const std::optional<Matrix> addend =
      add != nullptr ? std::optional(as_matrix(binder, as_floats(binder, *y))) : std::nullopt;
  const Matrix to = as_matrix(binder, binder.allocate_result(*norm.result(), x->sizes, row_major(x->rank())));
  const auto count = static_cast<double>(x->numel());
  binder.add_step({add != nullptr ? "add + layer norm" : "layer norm", kFlopsOfElement * count},
                  Tasks(binder.threads_for(count), {from.rows}),
                  [from, addend, to, weight = *weight, bias = *bias, epsilon = static_cast<float>(attrs.epsilon)](
                      const Frame& frame, const Task& task) {
                    const int64_t first = task.rows.begin;
                    kernels::layer_norm(frame.floats(from).from(first),
                                        addend ? frame.floats(*addend).from(first) : kernels::Rows<float>(),
                                        {weight.at(frame), bias.at(frame), epsilon}, frame.floats(to).from(first),
                                        task.rows.size(), from.columns);
                  });
  return true;
}

Bind layer_norm(Parts& parts, const Shared& /*shared*/) {
  const Expr* add = parts.next()->op() == Op::Add ? &parts.advance() : nullptr;
  if (add != nullptr && !(parts.is_read_by(Op::LayerNorm) && parts.flows_on())) return {};
  const Expr& norm = parts.advance();
  if (norm.attrs<LayerNormAttrs>().shape.size() != 1) return {};
  return [&norm, add](Binder& binder) { return bind_layer_norm(binder, norm, add); };
}

TRACEFOLD_REGISTER_LOWERING(layer_norm, .ops = {Op::LayerNorm, Op::Add});

}  // namespace
}  // namespace tracefold::runtime
