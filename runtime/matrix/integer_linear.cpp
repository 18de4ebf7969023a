// A linear layer on bytes. Floats are first quantized row by row, if a quantize before it allows that.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/matrix/integers.h>

namespace tracefold::runtime {
namespace {

// Returns the bytes and their scales.
std::pair<Matrix, Matrix> quantize_by_row(Binder& binder, const Matrix& floats) {
  const Matrix bytes =
      as_matrix(binder, binder.allocate({floats.rows, floats.columns}, {0, 1}, kernels::Encoding{1, 128}));
  const Matrix scales = as_matrix(binder, binder.allocate({floats.rows}, {0}));
  const Tasks tasks(binder.threads_for(static_cast<double>(floats.rows * floats.columns) / 2), {floats.rows});
  binder.add_step({"quantize rows"}, tasks, [floats, bytes, scales](const Frame& frame, const Task& task) {
    const int64_t first = task.rows.begin;
    kernels::quantize_rows(frame.floats(floats).from(first), frame.bytes(bytes).from(first),
                           frame.floats(scales).data + first, task.rows.size(), floats.columns);
  });
  return {bytes, scales};
}

bool bind_integer_linear(Binder& binder, const PackedLayer& layer, Epilogue epilogue, const Value& result) {
  const View* x = binder.floats(*layer.expr().operand(0));
  if (x == nullptr || !(x->encoding.has_bytes() || x->may_round_rows) || x->rank() == 0 ||
      x->sizes.back() != layer.inputs())
    return false;
  Dims sizes = x->sizes;
  sizes.back() = layer.outputs();
  if (!epilogue.fits(binder, sizes)) return false;

  if (epilogue.addend != nullptr) epilogue.addend_rows = as_matrix(binder, *binder.view(*epilogue.addend));
  Matrix in = as_matrix(binder, *x);
  std::optional<Matrix> row_scales;
  if (!in.encoding.has_bytes()) std::tie(in, row_scales) = quantize_by_row(binder, in);
  const Matrix out =
      as_matrix(binder, binder.allocate_result(result, sizes, row_major(x->rank()), binder.encoding_for(result)));
  add_integer_product(binder, "int8 gemm", layer, in, {{nullptr, in.stride, in.columns}}, epilogue, out,
                      row_scales);
  return true;
}

Bind integer_linear(Parts& parts, const Shared& shared) {
  if (!packing_of(*parts.next()) || shared.weights.integers(*parts.next()) == nullptr) return {};
  const PackedLayer layer(parts.advance(), shared.weights);
  const Epilogue epilogue = Epilogue::take(parts);
  return [layer, epilogue, &result = parts.result()](Binder& binder) {
    return bind_integer_linear(binder, layer, epilogue, result);
  };
}

TRACEFOLD_REGISTER_LOWERING(integer_linear, .ops = {Op::Linear}, .rank = Lowering::Rank::Bytes);

}  // namespace
}  // namespace tracefold::runtime
