#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/matrix/needed_rows.h>
#include <tracefold/runtime/matrix/product.h>

namespace tracefold::runtime {
namespace {

bool bind_linear(Binder& binder, const PackedLayer& layer, Epilogue epilogue, const Value& result) {
  const View* x = binder.floats(*layer.expr().operand(0));
  if (x == nullptr || x->rank() == 0 || x->sizes.back() != layer.inputs()) return false;
  Dims sizes = x->sizes;
  sizes.back() = layer.outputs();
  if (!epilogue.fits(binder, sizes)) return false;
  const Expr* hint = result.produced_by(Op::Needed);
  const std::optional<NeededRows> needed = hint != nullptr ? NeededRows::of(binder, *hint, sizes) : std::nullopt;

  if (epilogue.addend != nullptr)
    epilogue.addend_rows = as_matrix(binder, as_floats(binder, *binder.view(*epilogue.addend)));
  const Matrix in = as_matrix(binder, as_floats(binder, *x));
  const Matrix out = as_matrix(binder, binder.allocate_result(result, sizes, row_major(x->rank())));
  const Product product(layer, {{nullptr, in.stride, in.columns}});
  if (needed) {
    std::vector sources{in};
    if (epilogue.addend != nullptr) sources.push_back(epilogue.addend_rows);
    product.add_step_for_flagged(binder, needed->add_step(binder, std::move(sources), out), in, epilogue, out);
  } else {
    product.add_step(binder, "gemm", in, epilogue, out);
  }
  return true;
}

Bind linear(Parts& parts, const Shared& shared) {
  if (!packing_of(*parts.next())) return {};
  const PackedLayer layer(parts.advance(), shared.weights);
  const Epilogue epilogue = Epilogue::take(parts);
  if (parts.is_read_by(Op::Needed) && parts.flows_on()) parts.advance();
  return [layer, epilogue, &result = parts.result()](Binder& binder) {
    return bind_linear(binder, layer, epilogue, result);
  };
}

TRACEFOLD_REGISTER_LOWERING(linear, .ops = {Op::Linear});

}  // namespace
}  // namespace tracefold::runtime
