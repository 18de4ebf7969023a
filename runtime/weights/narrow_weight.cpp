#include <tracefold/runtime/weights/narrow_weight.h>

#include <tracefold/runtime/weights/packing.h>

#include <ATen/ops/empty.h>

#include <cstring>

namespace tracefold::runtime {
namespace {

using kernels::kGroup;
using kernels::NarrowFormat;
using kernels::NarrowMatrix;
using kernels::Range;

static_assert(kGroup == DecompressAttrs::kGroup);

bool is_stored(const Value& value, c10::ScalarType dtype, const Ints& sizes) {
  return value.is_constant_tensor() && value.tensor().is_cpu() && value.tensor().layout() == at::kStrided &&
         value.tensor().scalar_type() == dtype && value.tensor().sizes() == sizes && value.tensor().numel() > 0;
}

std::optional<NarrowFormat> format_of(const Expr& source) {
  if (source.op() != Op::Dequantize && source.op() != Op::Decompress) return std::nullopt;
  const Value& values = *source.operand(0);
  const Value& scales = *source.operand(1);
  const Value& offsets = *source.operand(2);
  const int64_t rows = source.result()->shape().at(0);
  const int64_t columns = source.result()->shape().at(1);
  const auto if_it = [](bool fits, NarrowFormat format) { return fits ? std::optional(format) : std::nullopt; };
  if (source.op() == Op::Dequantize) {
    return if_it(is_stored(values, at::kChar, {rows, columns}) && is_plain_float(scales) && offsets.is_none() &&
                     scales.tensor().dim() <= 2 && (scales.tensor().numel() == 1 || scales.shape().at(-1) == 1),
                 NarrowFormat::Int8);
  }
  const int64_t groups = ((columns - 1) / kGroup) + 1;
  const auto is_by_group = [&](const Value& value) { return is_stored(value, at::kBFloat16, {rows, groups, 1}); };
  switch (source.attrs<DecompressAttrs>().bits) {
    case 4:
      return if_it(
          is_stored(values, at::kByte, {rows, groups, kGroup / 2}) && is_by_group(scales) && is_by_group(offsets),
          NarrowFormat::Int4);
    case 8:
      return if_it(is_stored(values, at::kChar, {rows, groups, kGroup}) && is_by_group(scales) && offsets.is_none(),
                   NarrowFormat::Int8);
    default:
      return is_stored(values, at::kHalf, {rows, columns})
                 ? NarrowFormat::F16
                 : if_it(is_stored(values, at::kBFloat16, {rows, columns}), NarrowFormat::Bf16);
  }
}

// Calls `move(place, bytes, count)` for each unit of a contiguous tensor, which fills these of each group's. The
// count is 1 at the end of a row of an odd number of bytes, and otherwise 2.
void for_units(const NarrowMatrix& matrix, Range units, const at::Tensor& tensor, const auto& move) {
  const int64_t row_bytes = static_cast<int64_t>(tensor.nbytes()) / matrix.outputs;
  const int64_t group_stride = units_of_group(matrix.format) * matrix.width;
  for (int64_t output = 0; output < matrix.outputs; ++output) {
    std::byte* row = static_cast<std::byte*>(tensor.data_ptr()) + (output * row_bytes);
    for (int64_t done = 0, group = matrix.start_of(output); done < row_bytes; group += group_stride) {
      int64_t unit = units.begin;
      for (; unit < units.end && done + 1 < row_bytes; ++unit, done += 2)
        move(group + (unit * matrix.width), row + done, 2);
      if (unit < units.end && done < row_bytes) move(group + (unit * matrix.width), row + done++, 1);
    }
  }
}

}  // namespace

bool NarrowWeight::can_hold(const Expr& source) { return format_of(source).has_value(); }

NarrowWeight::NarrowWeight(const Expr& source, bool is_multiplied, Slab& slab)
    : matrix_{format_of(source).value_or(NarrowFormat::Bf16), source.result()->shape().at(0),
              source.result()->shape().at(1), is_multiplied ? kernels::panel_width() : 1} {
  auto* packed = static_cast<uint16_t*>(slab.take(matrix_.unit_count() * sizeof(uint16_t)));
  matrix_.units = packed;
  const auto pack = [&](const at::Tensor& tensor, Range units) {
    for_units(matrix_, units, tensor.contiguous(), [&](int64_t place, const std::byte* bytes, size_t count) {
      std::memcpy(packed + place, bytes, count);
    });
  };
  const auto take = [&](const at::Tensor& tensor, Range units) {
    pack(tensor, units);
    operands_.emplace_back(tensor.sizes().vec(), tensor.scalar_type(), units);
  };

  // The scale and the offset come first in a group, and follow the values among the operands.
  const int64_t parameters =
      matrix_.format == NarrowFormat::Int4 ? 2 : static_cast<int64_t>(matrix_.format == NarrowFormat::Int8);
  take(source.operand(0)->tensor(), {parameters, units_of_group(matrix_.format)});
  if (source.op() == Op::Dequantize) {
    pack(at::empty({matrix_.outputs, matrix_.groups()}, at::kBFloat16).fill_(1), {0, 1});
    row_scales_ =
        source.operand(1)->tensor().flatten().expand({matrix_.outputs}).clone(at::MemoryFormat::Contiguous);
    matrix_.scales = row_scales_.const_data_ptr<float>();
  } else {
    for (int64_t i = 0; i < parameters; ++i) take(source.operand(1 + i)->tensor(), {i, i + 1});
  }
}

at::Tensor NarrowWeight::operand(size_t slot) const {
  const auto& [sizes, dtype, units] = operands_.at(slot);
  at::Tensor tensor = at::empty(sizes, dtype);
  for_units(matrix_, units, tensor, [&](int64_t place, std::byte* bytes, size_t count) {
    std::memcpy(bytes, matrix_.units + place, count);
  });
  return tensor;
}

at::Tensor NarrowWeight::floats() const {
  at::Tensor tensor = at::empty({matrix_.outputs, matrix_.inputs}, at::kFloat);
  for (int64_t output = 0; output < matrix_.outputs; ++output)
    kernels::widen_row(matrix_, output, tensor.mutable_data_ptr<float>() + (output * matrix_.inputs));
  return tensor;
}

}  // namespace tracefold::runtime
