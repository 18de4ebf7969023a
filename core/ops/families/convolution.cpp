// Convolution in 1 to 3 dimensions, plain or transposed.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/promotion.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

// Facts

Dim conv_extent(Dim size, Dim kernel, const ConvAttrs& attrs, size_t axis) {
  if (!is_number(kernel)) return kUnknownDim;
  const int64_t stride = attrs.stride[axis];
  const int64_t lost = (attrs.dilation[axis] * (kernel - 1)) - attrs.pad_begin[axis] - attrs.pad_end[axis];
  if (attrs.transposed) return kUnknownDim;
  if (is_number(size)) return size > lost ? ((size - lost - 1) / stride) + 1 : kUnknownDim;
  return stride == 1 && lost == 0 ? size : kUnknownDim;
}

Facts conv_facts(const Expr& expr) {
  const auto& attrs = expr.attrs<ConvAttrs>();
  const int64_t spatial_rank = std::ssize(attrs.stride);
  const Shape& weight = input(expr, 1).shape;
  Shape shape = with_min_rank(input(expr).shape, spatial_rank + (attrs.batch_optional ? 1 : 2));
  shape.open = shape.open && shape.min_rank() < spatial_rank + 2;

  Dim channels = weight.at(attrs.transposed ? 1 : 0);
  if (attrs.transposed) channels = is_number(channels) ? channels * attrs.groups : kUnknownDim;
  const int64_t channel_index = shape.min_rank() - spatial_rank - 1;
  shape.dims[channel_index] = channels;
  for (int64_t axis = 0; axis < spatial_rank; ++axis) {
    Dim& dim = shape.dims[channel_index + 1 + axis];
    dim = conv_extent(dim, weight.at(axis - spatial_rank), attrs, axis);
  }
  return {.dtype = common_dtype(expr), .shape = shape};
}

// From ATen

Value* make_conv(Call& call, ConvAttrs attrs) {
  if (attrs.pad_end.empty()) attrs.pad_end = attrs.pad_begin;
  if (!attrs.transposed) attrs.output_padding.assign(attrs.stride.size(), 0);
  call.require(all_at_least(attrs.stride, 1) && all_at_least(attrs.dilation, 1) &&
               all_at_least(attrs.pad_begin, 0) && attrs.groups > 0);
  return call.make(Op::Conv, {call[0], call[1], call.tensor_or_none(2)}, std::move(attrs));
}

size_t spatial_rank(Call& call) {
  const auto rank = call[1]->shape().rank();
  const int64_t spatial = rank ? *rank - 2 : std::ssize(call.integers(3));
  call.require(spatial >= (rank ? 1 : 2) && spatial <= 3);
  return std::clamp<int64_t>(spatial, 1, 3);
}

Value* import_convolution(Call& call) {
  const size_t rank = spatial_rank(call);
  return make_conv(call, {call.integers(3, rank),
                          call.integers(4, rank),
                          {},
                          call.integers(5, rank),
                          call.integers(7, rank),
                          call.integer(8),
                          call.flag(6)});
}

Value* import_convolution_with_mode(Call& call) {
  const size_t rank = spatial_rank(call);
  ConvAttrs attrs{call.integers(3, rank), Ints(rank), Ints(rank), call.integers(5, rank), {},
                  call.integer(6),        false,      true};
  if (call.text(4) == "valid") return make_conv(call, attrs);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim kernel = call[1]->shape().at(static_cast<int64_t>(axis) + 2);
    call.require(kernel > 0 && attrs.stride[axis] == 1);
    const int64_t total = attrs.dilation[axis] * (kernel - 1);
    attrs.pad_begin[axis] = total / 2;
    attrs.pad_end[axis] = total - (total / 2);
  }
  return make_conv(call, attrs);
}

template <size_t kRank>
Value* import_conv(Call& call) {
  return make_conv(call, {call.integers(3, kRank),
                          call.integers(4, kRank),
                          {},
                          call.integers(5, kRank),
                          {},
                          call.integer(6),
                          false,
                          true});
}

template <size_t kRank>
Value* import_conv_transpose(Call& call) {
  return make_conv(call, {call.integers(3, kRank),
                          call.integers(4, kRank),
                          {},
                          call.integers(7, kRank),
                          call.integers(5, kRank),
                          call.integer(6),
                          true,
                          true});
}

// To ATen

Value* spell_conv(Speller& speller) {
  const auto& conv = speller.attrs<ConvAttrs>();
  const size_t rank = conv.stride.size();
  Value* input = speller[0];
  Ints padding(rank);
  Ints uneven;
  for (size_t axis = rank; axis-- > 0;) {
    padding[axis] = std::min(conv.pad_begin[axis], conv.pad_end[axis]);
    uneven.insert(uneven.end(), {conv.pad_begin[axis] - padding[axis], conv.pad_end[axis] - padding[axis]});
  }
  if (conv.pad_begin != conv.pad_end) input = speller.call("aten::constant_pad_nd", {input, uneven});
  if (!conv.batch_optional) {
    return speller.call("aten::convolution", {input, speller[1], speller[2], conv.stride, padding, conv.dilation,
                                              conv.transposed, conv.output_padding, conv.groups});
  }
  if (!conv.transposed) {
    return speller.call(fmt::format("aten::conv{}d", rank),
                        {input, speller[1], speller[2], conv.stride, padding, conv.dilation, conv.groups});
  }
  return speller.call(
      fmt::format("aten::conv_transpose{}d{}", rank, rank == 1 ? "" : ".input"),
      {input, speller[1], speller[2], conv.stride, padding, conv.output_padding, conv.groups, conv.dilation});
}

}  // namespace

Family convolution_ops() {
  return {
      {.info = {Op::Conv, "conv", 3, ConvAttrs{}, conv_facts, Layer},
       .spellings = {{"_convolution _convolution.deprecated convolution", import_convolution},
                     {"_convolution_mode conv1d.padding conv2d.padding conv3d.padding",
                      import_convolution_with_mode},
                     {"conv1d", import_conv<1>},
                     {"conv2d", import_conv<2>},
                     {"conv3d", import_conv<3>},
                     {"conv_transpose1d", import_conv_transpose<1>},
                     {"conv_transpose2d.input", import_conv_transpose<2>},
                     {"conv_transpose3d.input", import_conv_transpose<3>}},
       .spell_out = spell_conv},
  };
}

}  // namespace tracefold::rules
