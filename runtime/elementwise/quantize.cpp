#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

bool is_read_by_convolution(const Value& value) {
  return std::ranges::any_of(value.uses(), [](const Use& use) { return use.reader->op() == Op::Conv; });
}

// A quantize that finds its scales at run time only allows the layer after it to do so.
bool bind_quantize(Binder& binder, const Expr& expr) {
  const View* x = binder.floats(*expr.operand(0));
  if (x == nullptr) return false;
  const kernels::Encoding encoding = encoding_of(expr.attrs<QuantizeAttrs>());
  if (!encoding.has_bytes()) {
    View floats = expr.operand(0)->pins().written ? copy_to_tensor(binder, *x) : as_floats(binder, *x);
    floats.may_round_rows = true;
    binder.bind(*expr.result(), floats);
  } else if (x->encoding == encoding) {
    binder.bind(*expr.result(), *x);
  } else {
    const Dims order = is_read_by_convolution(*expr.result()) ? channels_last(x->rank()) : x->order();
    add_copy(binder, *x, binder.allocate_result(*expr.result(), x->sizes, order, encoding));
  }
  return true;
}

Bind quantize(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_quantize(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(quantize, .ops = {Op::Quantize}, .rank = Lowering::Rank::Bytes, .keeps_holes = true);

}  // namespace
}  // namespace tracefold::runtime
