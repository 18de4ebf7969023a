// A linear layer, on floats or on bytes, with a weight in any format.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/matrix/needed_rows.h>
#include <tracefold/runtime/matrix/product.h>

namespace tracefold::runtime {
namespace {

// Returns the bytes and their scales.
std::pair<Matrix, Matrix> quantize_by_row(Binder& binder, const Matrix& floats, const std::optional<Holes>& holes) {
  const Matrix bytes =
      as_matrix(binder, binder.allocate({floats.rows, floats.columns}, {0, 1}, {kernels::Format::U8, 1, 128}));
  const Matrix scales = as_matrix(binder, binder.allocate({floats.rows}, {0}));
  const Tasks tasks(binder.threads_for(static_cast<double>(floats.rows * floats.columns) / 2), {floats.rows});
  binder.add_step({"quantize rows"}, tasks, [floats, bytes, scales, holes](const Frame& frame, const Task& task) {
    for (const auto [first, end] : written_runs(frame, holes, task.rows))
      kernels::quantize_rows(frame.floats(floats).from(first), frame.bytes(bytes).from(first),
                             frame.floats(scales).data + first, end - first, floats.columns);
  });
  return {bytes, scales};
}

// A compressed weight's kernel goes by its own name, as in "int4 weights".
std::string name_for(const PackedLayer& layer, bool is_on_bytes) {
  if (is_on_bytes) return "int8 gemm";
  const kernels::MicroKernel& kernel = layer.driver().kernel();
  std::string name(kernel.weight == kernels::Format::F32 ? "gemm" : kernel.name);
  std::ranges::replace(name, '_', ' ');
  return name;
}

bool bind_linear(Binder& binder, const PackedLayer& layer, const Epilogue& epilogue, const Value& result) {
  const View* x = binder.floats(*layer.expr().operand(0));
  if (x == nullptr || x->rank() == 0 || x->sizes.back() != layer.shape().inputs) return false;
  Dims sizes = x->sizes;
  sizes.back() = layer.shape().outputs;
  if (!epilogue.fits(binder, sizes)) return false;
  const Expr* hint = result.produced_by(Op::Needed);
  const std::optional<NeededRows> needed = hint != nullptr ? NeededRows::of(binder, *hint, sizes) : std::nullopt;

  const bool is_on_bytes = layer.has_integers() && (x->encoding.has_bytes() || x->may_round_rows);
  c10::SmallVector<View, 2> sources{*x};
  if (epilogue.addend != nullptr) sources.push_back(*binder.view(*epilogue.addend));
  for (View& source : sources) {
    if (!is_on_bytes) source = as_floats(binder, source);
    if (!needed) fill_holes(binder, source);
  }
  Destination destination{.epilogue = epilogue, .bias = layer.bias()};
  Matrix in = as_matrix(binder, sources.front());
  if (epilogue.addend != nullptr) destination.epilogue.addend_rows = as_matrix(binder, sources.back());
  std::optional<Holes> holes;
  if (needed) holes = needed->find_holes(binder, sources, std::array{in, destination.epilogue.addend_rows});
  if (is_on_bytes && !in.encoding.has_bytes())
    std::tie(in, destination.row_scales) = quantize_by_row(binder, in, holes);
  const kernels::Encoding encoding = is_on_bytes ? binder.encoding_for(result) : kernels::Encoding();
  destination.out = as_matrix(binder, binder.allocate_result(result, sizes, row_major(x->rank()), encoding));

  const Product product(layer, in.encoding, in.rows);
  if (holes) {
    product.add_step_around(binder, name_for(layer, is_on_bytes) + " of needed rows", *holes, in, destination);
    leave_holes(binder, destination.out, *holes);
  } else {
    product.add_step(binder, name_for(layer, is_on_bytes), in, destination);
  }
  return true;
}

Bind linear(Parts& parts, const Shared& shared) {
  const std::optional<PackedLayer> layer = PackedLayer::of(parts.advance(), shared.weights);
  if (!layer) return {};
  const Epilogue epilogue = Epilogue::take(parts);
  if (parts.is_read_by(Op::Needed) && parts.flows_on()) parts.advance();
  return [layer = *layer, epilogue, &result = parts.result()](Binder& binder) {
    return bind_linear(binder, layer, epilogue, result);
  };
}

TRACEFOLD_REGISTER_LOWERING(linear, .ops = {Op::Linear}, .keeps_holes = true);

}  // namespace
}  // namespace tracefold::runtime
