#include <tracefold/runtime/weights/packed_weight.h>

#include <tracefold/runtime/kernels/matrix/compressed.h>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

namespace tracefold::runtime {
namespace {

using kernels::Format;

bool has_scales(Format format) { return format == Format::I8InGroups || format == Format::I4InGroups; }

// The place of one part in the bytes of the columns, as [column, run, element]. A run is a segment or a group, and
// may end in padding. The scale and the offset come first in a group.
at::Tensor place_of_part(const WeightLayout& layout, const at::Tensor& bytes, size_t slot, const at::Tensor& part) {
  const int64_t columns = layout.panels.columns;
  if (!has_scales(layout.format)) {
    const int64_t length = layout.segment_length > 0 ? layout.segment_length : part.numel() / columns;
    return bytes.view(part.scalar_type()).view({columns, part.numel() / columns / length, -1}).slice(2, 0, length);
  }
  const at::Tensor units = bytes.view({columns, -1, 2 * units_of_group(layout.format)});
  const int64_t before_values = layout.format == Format::I4InGroups ? 2 : 1;
  const int64_t start = 2 * (slot > 0 ? static_cast<int64_t>(slot) - 1 : before_values);
  return units.slice(2, start, slot > 0 ? start + 2 : INT64_MAX).view(part.scalar_type());
}

}  // namespace

WeightLayout WeightLayout::of(const kernels::MicroKernel& kernel, int64_t columns, int64_t column_bytes) {
  return {kernel.weight,
          {columns, kernels::ceil_div(column_bytes, kernel.unit_bytes), kernel.unit_bytes, kernel.panel_width,
           kernel.last_width_step}};
}

PackedWeight PackedWeight::of(const WeightLayout& layout, std::span<const at::Tensor> parts, Slab& slab) {
  const kernels::PanelLayout& panels = layout.panels;
  const at::Tensor& values = parts.front();
  if (!has_scales(layout.format) && std::cmp_equal(values.nbytes(), panels.columns * panels.column_bytes()))
    return of_columns(layout, in_column_order(values, layout.transposed_groups), slab);

  const at::Tensor bytes = at::empty({panels.columns, panels.column_bytes()}, at::kByte).zero_();
  // Bytes that have one scale for their whole column get 1 for each group.
  if (has_scales(layout.format) && parts.size() == 1)
    place_of_part(layout, bytes, 1, at::empty({}, at::kBFloat16)).fill_(1);
  for (size_t slot = 0; slot < parts.size(); ++slot) {
    const at::Tensor place = place_of_part(layout, bytes, slot, parts[slot]);
    const at::Tensor part =
        has_scales(layout.format) ? parts[slot] : in_column_order(parts[slot], layout.transposed_groups);
    place.copy_(
        padded_to(part.reshape({panels.columns, -1}), place.numel() / panels.columns).reshape(place.sizes()));
  }
  return of_columns(layout, bytes, slab);
}

PackedWeight PackedWeight::of_columns(const WeightLayout& layout, const at::Tensor& columns, Slab& slab) {
  TORCH_INTERNAL_ASSERT(std::cmp_equal(columns.nbytes(), layout.panels.columns * layout.panels.column_bytes()));
  const std::shared_ptr<std::byte> panels = slab.take(layout.panels.bytes());
  kernels::pack(layout.panels, static_cast<const std::byte*>(columns.contiguous().const_data_ptr()), panels.get());
  return {layout, panels};
}

at::Tensor PackedWeight::unpack(size_t slot, const at::Tensor& like) const {
  const int64_t columns = layout.panels.columns;
  const at::Tensor bytes = at::empty({columns, layout.panels.column_bytes()}, at::kByte);
  kernels::unpack(layout.panels, panels.get(), static_cast<std::byte*>(bytes.mutable_data_ptr()));
  const at::Tensor elements =
      place_of_part(layout, bytes, slot, like).reshape({columns, -1}).narrow(1, 0, like.numel() / columns);
  at::Tensor part = at::empty(like.sizes(), like.scalar_type());
  const at::Tensor ordered = has_scales(layout.format) ? part : in_column_order(part, layout.transposed_groups);
  ordered.copy_(elements.reshape(ordered.sizes()));
  return part;
}

at::Tensor in_column_order(const at::Tensor& weight, int64_t transposed_groups) {
  const at::Tensor grouped = weight.unflatten(0, {std::max<int64_t>(transposed_groups, 1), -1});
  return grouped.movedim(transposed_groups > 0 ? 1 : 2, -1);
}

at::Tensor padded_to(const at::Tensor& tensor, int64_t size) {
  return tensor.size(-1) == size ? tensor : at::constant_pad_nd(tensor, {0, size - tensor.size(-1)});
}

}  // namespace tracefold::runtime
