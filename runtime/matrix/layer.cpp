#include <tracefold/runtime/matrix/layer.h>

#include <ATen/ops/zeros.h>

namespace tracefold::runtime {
namespace {

using kernels::Format;

bool has_finite_sum(const PackedWeight& weight) {
  float sum = 0;
  kernels::reduce_rows(kernels::Reduction::Sum, {reinterpret_cast<const float*>(weight.panels.get())}, &sum, 1,
                       weight.layout.panels.bytes() / int64_t{sizeof(float)});
  return std::isfinite(sum);
}

const MatrixDriver& compressed_driver(const Value& constant, const CompressedWeight& compressed,
                                      const Weights& weights) {
  return weights.derived(constant, {Form::Kind::FloatDriver}, [&] {
    const auto& [layout, panels] = compressed.weight;
    return MatrixDriver(
        kernels::choose_micro_kernel(Format::F32, {.format = layout.format, .panel_width = layout.panels.width}),
        {.layout = layout.panels,
         .panels = panels.get(),
         .depth = constant.tensor().size(1),
         .scales = compressed.scales.defined() ? compressed.scales.const_data_ptr<float>() : nullptr});
  });
}

}  // namespace

const float* padded_vector(const Value& vector, int64_t count, const Weights& weights) {
  const auto make = [&] {
    return padded_to(vector.is_none() ? at::zeros({count}, at::kFloat) : weights.original(vector),
                     count + kernels::lanes());
  };
  return weights.derived(vector, {Form::Kind::PaddedVector, {count}}, make).const_data_ptr<float>();
}

const MatrixDriver& float_driver(const Value& weight, const LayerShape& shape, const Weights& weights) {
  return weights.derived(weight, {Form::Kind::FloatDriver, {shape.groups, shape.is_transposed ? 1 : 0}}, [&] {
    const PackedWeight& packed = weights.packed(weight, shape.float_layout());
    const kernels::WeightKind kind{.has_small_groups = shape.has_small_groups(),
                                   .is_finite = has_finite_sum(packed),
                                   .panel_width = packed.layout.panels.width};
    return MatrixDriver(kernels::choose_micro_kernel(Format::F32, kind),
                        {packed.layout.panels, packed.panels.get(), shape.depth(), shape.inputs,
                         shape.groups > 1 ? shape.outputs : 0});
  });
}

std::optional<PackedLayer> PackedLayer::of(const Expr& expr, const Weights& weights) {
  const Value& weight = *expr.operand(1);
  PackedLayer layer;
  if (const CompressedWeight* compressed = weights.compressed(weight)) {
    layer.shape_ = {weight.tensor().size(1), weight.tensor().size(0)};
    layer.driver_ = &compressed_driver(weight, *compressed, weights);
  } else if (const std::optional<LayerShape> shape = LayerShape::of(expr)) {
    layer.shape_ = *shape;
    if (weights.dequantized(weight) == nullptr) layer.driver_ = &float_driver(weight, *shape, weights);
  } else {
    return std::nullopt;
  }
  layer.expr_ = &expr;
  layer.weights_ = &weights;
  if (expr.op() != Op::GroupedLinear)
    layer.bias_ = padded_vector(*expr.operand(2), layer.shape_.columns(), weights);
  return layer;
}

const void* PackedLayer::padding(const kernels::Encoding& encoding) const {
  const int64_t elements = std::max(shape_.groups, shape_.sweeps[2].taps) * shape_.inputs;
  const int64_t bytes = (elements * encoding.element_bytes()) + kernels::kByteSlack;
  const auto make = [&] { return at::zeros({bytes}, at::kByte).fill_(encoding.zero_point); };
  return weights_->derived(weight(), {Form::Kind::Padding, {bytes, encoding.zero_point}}, make).const_data_ptr();
}

kernels::Output Destination::at(const Frame& frame) const {
  return {.bias = bias,
          .row_scales = row_scales ? frame.floats(*row_scales).data : nullptr,
          .first = epilogue.first,
          .addend = epilogue.addend != nullptr ? frame.cells(epilogue.addend_rows) : kernels::Cells(),
          .last = epilogue.last,
          .out = frame.cells(out)};
}

}  // namespace tracefold::runtime
