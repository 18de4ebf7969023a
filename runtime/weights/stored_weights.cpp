#include <tracefold/runtime/weights/stored_weights.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/kernels/matrix/compressed.h>
#include <tracefold/runtime/weights/layer_shape.h>

namespace tracefold::runtime {
namespace {

using kernels::Format;
using kernels::kGroup;

static_assert(kGroup == DecompressAttrs::kGroup);

bool is_stored(const Value& value, c10::ScalarType dtype, const Ints& sizes) {
  return value.is_constant_tensor() && value.tensor().is_cpu() && value.tensor().layout() == at::kStrided &&
         value.tensor().scalar_type() == dtype && value.tensor().sizes() == sizes && value.tensor().numel() > 0;
}

// Of a matrix.
std::optional<Format> format_of(const Expr& source) {
  if (source.op() != Op::Dequantize && source.op() != Op::Decompress) return std::nullopt;
  const Value& values = *source.operand(0);
  const Value& scales = *source.operand(1);
  const Value& offsets = *source.operand(2);
  const int64_t rows = source.result()->shape().at(0);
  const int64_t columns = source.result()->shape().at(1);
  const auto if_it = [](bool fits, Format format) { return fits ? std::optional(format) : std::nullopt; };
  if (source.op() == Op::Dequantize) {
    return if_it(is_stored(values, at::kChar, {rows, columns}) && is_plain_float(scales) && offsets.is_none() &&
                     scales.tensor().dim() <= 2 && (scales.tensor().numel() == 1 || scales.shape().at(-1) == 1),
                 Format::I8InGroups);
  }
  const int64_t groups = ((columns - 1) / kGroup) + 1;
  const auto is_by_group = [&](const Value& value) { return is_stored(value, at::kBFloat16, {rows, groups, 1}); };
  switch (source.attrs<DecompressAttrs>().bits) {
    case 4:
      return if_it(
          is_stored(values, at::kByte, {rows, groups, kGroup / 2}) && is_by_group(scales) && is_by_group(offsets),
          Format::I4InGroups);
    case 8:
      return if_it(is_stored(values, at::kChar, {rows, groups, kGroup}) && is_by_group(scales) && offsets.is_none(),
                   Format::I8InGroups);
    default:
      return is_stored(values, at::kHalf, {rows, columns})
                 ? Format::F16
                 : if_it(is_stored(values, at::kBFloat16, {rows, columns}), Format::Bf16);
  }
}

bool has_kernel(const Expr& reader) {
  return reader.parent()->owner() == nullptr && !reader.results().empty() && !reader.result()->pins().layout;
}

// Bytes that meet bytes have kernels of their own.
bool multiplies_floats(const Expr& source, const Use& use) {
  const Expr& reader = *use.reader;
  if (reader.op() == Op::GroupedLinear) return use.slot == 1 && has_kernel(reader);
  if (reader.op() != Op::Linear || use.slot != 1 || !has_kernel(reader)) return false;
  const Value& bias = *reader.operand(2);
  const bool is_fixed = is_plain_float(bias) || (bias.produced_by(Op::Dequantize) != nullptr &&
                                                 !bias.pins().any() && is_stored_weight(*bias.producer()));
  return (bias.is_none() ||
          (is_fixed && bias.shape().rank() == 1 && bias.shape().at(0) == source.result()->shape().at(0))) &&
         (source.op() == Op::Decompress || reader.operand(0)->produced_by(Op::Quantize) == nullptr);
}

}  // namespace

bool is_stored_weight(const Expr& expr) {
  if (expr.op() != Op::Dequantize) return format_of(expr).has_value();
  const Value& values = *expr.operand(0);
  return values.is_constant_tensor() && values.tensor().is_cpu() && is_plain_float(*expr.operand(1)) &&
         (expr.operand(2)->is_none() || is_plain_float(*expr.operand(2))) &&
         proven_equal(values.shape(), expr.result()->shape());
}

std::optional<Format> compressed_format_of(const Expr& source) {
  const std::optional<Format> format = format_of(source);
  const auto reads_compressed = [&](const Use& use) { return is_as_table(use) || multiplies_floats(source, use); };
  return format && !source.result()->pins().any() && std::ranges::all_of(source.result()->uses(), reads_compressed)
             ? format
             : std::nullopt;
}

bool gives_integer_weight(const Expr& source) {
  const at::Tensor& values = source.operand(0)->tensor();
  const at::Tensor& scale = source.operand(1)->tensor();
  return values.scalar_type() == at::kChar && source.operand(2)->is_none() &&
         std::ranges::all_of(source.result()->uses(), [&](const Use& use) {
           if (!has_trait(*use.reader, Trait::Layer) || use.slot != 1) return false;
           const int64_t axis = use.reader->op() == Op::Conv && use.reader->attrs<ConvAttrs>().transposed ? 1 : 0;
           return scale.numel() == 1 || (scale.dim() == values.dim() - axis && scale.numel() == scale.size(0));
         });
}

bool is_as_table(const Use& use) {
  const Expr& reader = *use.reader;
  return use.slot == 0 && reader.op() == Op::Embedding && has_kernel(reader);
}

}  // namespace tracefold::runtime
