// A convolution that mixes channels, of any rank, on floats or on bytes, with its epilogue. A depthwise one is
// taken only where it is best run along its lines.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/convolution/choice.h>
#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/convolution/integer_winograd.h>
#include <tracefold/runtime/convolution/overlap_add.h>
#include <tracefold/runtime/convolution/planar.h>
#include <tracefold/runtime/convolution/winograd.h>

namespace tracefold::runtime {
namespace {

struct Dense {
  PackedLayer layer;
  Epilogue epilogue;
  const Value* result;
  bool may_use_winograd;
  bool is_on_bytes;
};

// For a batch. Nothing if the input does not fit.
std::optional<Dims> result_sizes(const PackedLayer& layer, const Dims& input) {
  const LayerShape& shape = layer.shape();
  if (std::ssize(input) != shape.spatial_rank + 2 || input[1] != shape.groups * shape.inputs) return std::nullopt;
  Dims sizes{input[0], shape.columns()};
  for (int64_t i = 0; i < shape.spatial_rank; ++i) {
    const kernels::Sweep& sweep = shape.sweeps.at(shape.sweeps.size() - shape.spatial_rank + i);
    const int64_t lost = sweep.reach() - 1 - sweep.pad_begin - sweep.pad_end;
    const int64_t size = input[i + 2];
    if (shape.is_transposed) {
      sizes.push_back(((size - 1) * sweep.stride) + lost + layer.expr().attrs<ConvAttrs>().output_padding[i] + 1);
    } else {
      sizes.push_back(size > lost ? ((size - lost - 1) / sweep.stride) + 1 : 0);
    }
  }
  return std::ranges::min(sizes) > 0 ? std::optional(sizes) : std::nullopt;
}

// A row for each channel of each image.
Matrix as_planes(Binder& binder, const View& batch) {
  const int64_t planes = batch.sizes[0] * batch.sizes[1];
  const int64_t pixels = batch.numel() / planes;
  return Matrix::at(as_dense(binder, batch, row_major(batch.rank())), planes, pixels, pixels);
}

void add_step_of(ConvolutionMethod method, Binder& binder, const Dense& dense, const Convolution& convolution,
                 const View& x, const Destination& destination, bool has_planes) {
  if (method == ConvolutionMethod::Planar) return add_planar_step(binder, convolution, x, destination);
  if (method == ConvolutionMethod::OverlapAdd)
    return add_overlap_add_step(binder, convolution, x, destination, has_planes);
  const auto add_faster_step = dense.is_on_bytes ? add_integer_winograd_step : add_winograd_step;
  if (!dense.may_use_winograd || !add_faster_step(binder, convolution, x, destination))
    add_direct_step(binder, convolution, x, destination);
}

bool bind_dense(Binder& binder, const Dense& dense) {
  const PackedLayer& layer = dense.layer;
  const View* input = binder.floats(*layer.expr().operand(0));
  if (input == nullptr || (dense.is_on_bytes && !input->encoding.has_bytes())) return false;
  const bool lacks_batch =
      layer.expr().attrs<ConvAttrs>().batch_optional && input->rank() == layer.shape().spatial_rank + 1;
  const auto as_batch = [&](const View& view) { return lacks_batch ? view.with_axis(0) : view; };
  const std::optional<Dims> sizes = result_sizes(layer, as_batch(*input).sizes);
  if (!sizes || !dense.epilogue.fits(binder, Dims(sizes->begin() + (lacks_batch ? 1 : 0), sizes->end())))
    return false;

  const Convolution convolution{layer, sizes->front(), spatial_sizes(as_batch(*input).sizes),
                                spatial_sizes(*sizes)};
  const bool is_returned = binder.is_returned(*dense.result);
  const ConvolutionMethod method = dense.is_on_bytes ? ConvolutionMethod::ChannelsLast
                                                     : choose_method(convolution, as_batch(*input), is_returned);
  if (layer.shape().is_depthwise() && method != ConvolutionMethod::Planar) return false;
  const bool has_planes =
      method == ConvolutionMethod::Planar || (method == ConvolutionMethod::OverlapAdd && is_returned);

  const auto load = [&](const View& view) { return as_batch(dense.is_on_bytes ? view : as_floats(binder, view)); };
  const View x = load(*input);
  const Dims order = has_planes ? row_major(x.rank()) : channels_last(x.rank());
  const kernels::Encoding encoding = dense.is_on_bytes ? binder.encoding_for(*dense.result) : kernels::Encoding();
  const View out = lacks_batch ? binder.allocate(*sizes, order, encoding)
                               : binder.allocate_result(*dense.result, *sizes, order, encoding);
  if (lacks_batch) binder.bind(*dense.result, out.without_axis(0));
  const auto as_rows = has_planes ? as_planes : as_pixels;
  Destination destination{.out = as_rows(binder, out), .epilogue = dense.epilogue, .bias = layer.bias()};
  if (dense.epilogue.addend != nullptr)
    destination.epilogue.addend_rows = as_rows(binder, load(*binder.view(*dense.epilogue.addend)));

  add_step_of(method, binder, dense, convolution, x, destination, has_planes);
  return true;
}

Bind take_dense(Parts& parts, const Shared& shared, bool is_on_bytes) {
  const std::optional<PackedLayer> layer = PackedLayer::of(parts.advance(), shared.weights);
  if (!layer || (is_on_bytes && (layer->shape().is_depthwise() || !layer->has_integers()))) return {};
  const Epilogue epilogue = Epilogue::take(parts);
  const bool may_use_winograd = shared.config.winograd && !layer->shape().is_pointwise();
  return [dense = Dense{*layer, epilogue, &parts.result(), may_use_winograd, is_on_bytes}](Binder& binder) {
    return bind_dense(binder, dense);
  };
}

Bind dense_on_floats(Parts& parts, const Shared& shared) {
  return take_dense(parts, shared, /*is_on_bytes=*/false);
}
Bind dense_on_bytes(Parts& parts, const Shared& shared) { return take_dense(parts, shared, /*is_on_bytes=*/true); }

TRACEFOLD_REGISTER_LOWERING(dense_on_floats, .ops = {Op::Conv});
TRACEFOLD_REGISTER_LOWERING(dense_on_bytes, .ops = {Op::Conv}, .rank = Lowering::Rank::Bytes);

}  // namespace
}  // namespace tracefold::runtime
