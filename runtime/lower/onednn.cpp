// The convolutions that our kernels leave: grouped, transposed and three-dimensional ones. They get no epilogue
// from oneDNN, whose relu and clip drop NaN.
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>

#include <oneapi/dnnl/dnnl.hpp>

namespace tracefold::runtime {
namespace {

using Desc = dnnl::memory::desc;

constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Desc channels_last_desc(const Ints& sizes) {
  return {sizes, kFloat, dense_strides(sizes, channels_last(std::ssize(sizes)))};
}

// [groups, outputs, inputs, taps...], without the first axis if there is one group.
at::Tensor by_group(const at::Tensor& weight, const ConvAttrs& attrs) {
  const at::Tensor grouped = weight.contiguous().unflatten(0, {attrs.groups, -1});
  const at::Tensor ordered = attrs.transposed ? grouped.transpose(1, 2) : grouped;
  return attrs.groups == 1 ? ordered[0] : ordered;
}

Ints result_sizes(const View& x, const at::Tensor& weight, const ConvAttrs& attrs) {
  Ints sizes{x.sizes[0], attrs.transposed ? weight.size(1) * attrs.groups : weight.size(0)};
  for (size_t i = 0; i < attrs.stride.size(); ++i) {
    const int64_t lost = (attrs.dilation[i] * (weight.sizes()[i + 2] - 1)) - attrs.pad_begin[i] - attrs.pad_end[i];
    const int64_t size = x.sizes[i + 2];
    if (attrs.transposed) {
      sizes.push_back(((size - 1) * attrs.stride[i]) + lost + attrs.output_padding[i] + 1);
    } else {
      sizes.push_back(size > lost ? ((size - lost - 1) / attrs.stride[i]) + 1 : 0);
    }
  }
  return sizes;
}

// Empty if oneDNN has no implementation.
dnnl::primitive_desc describe_convolution(const ConvAttrs& attrs, const Desc& in, const Desc& weight,
                                          const Desc& bias, const Desc& out) {
  dnnl::primitive_attr options;
  options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  Ints gaps = attrs.dilation;
  Ints pad_end = attrs.pad_end;
  for (size_t i = 0; i < gaps.size(); ++i) {
    --gaps[i];
    pad_end[i] -= attrs.output_padding[i];
  }
  constexpr auto kInference = dnnl::prop_kind::forward_inference;
  if (attrs.transposed) {
    return dnnl::deconvolution_forward::primitive_desc(engine(), kInference, dnnl::algorithm::deconvolution_direct,
                                                       in, weight, bias, out, attrs.stride, gaps, attrs.pad_begin,
                                                       pad_end, options, /*allow_empty=*/true);
  }
  return dnnl::convolution_forward::primitive_desc(engine(), kInference, dnnl::algorithm::convolution_direct, in,
                                                   weight, bias, out, attrs.stride, gaps, attrs.pad_begin, pad_end,
                                                   options, /*allow_empty=*/true);
}

dnnl::memory reordered_weight(const Builder& builder, const Value& constant, const at::Tensor& weight,
                              Desc wanted) {
  const std::vector<uint8_t> layout = wanted.get_blob();
  const std::string form = fmt::format("onednn {} {}", weight.strides(), std::string(layout.begin(), layout.end()));
  const float* data =
      builder.weights().derived(constant, form, wanted.get_size() / sizeof(float), [&](float* memory) {
        dnnl::memory from({weight.sizes().vec(), kFloat, weight.strides().vec()}, engine(), weight.data_ptr());
        dnnl::memory to(wanted, engine(), memory);
        dnnl::stream stream(engine());
        dnnl::reorder(from, to).execute(stream, from, to);
        stream.wait();
      });
  return {wanted, engine(),
          const_cast<float*>(data)};  // NOLINT(cppcoreguidelines-pro-type-const-cast): it is only read.
}

}  // namespace

bool lower_with_onednn(Builder& builder, const Expr& expr) {
  const auto& attrs = expr.attrs<ConvAttrs>();
  const Value& constant = *expr.operand(1);
  const int64_t rank = std::ssize(attrs.stride) + 2;
  const auto x = builder.float_view(*expr.operand(0));
  const auto bias = builder.float_view(*expr.operand(2));
  if (packing_of(expr) || !constant.is_constant() || !builder.float_view(constant) || !x || x->rank() != rank ||
      constant.tensor().dim() != rank)
    return false;
  const Ints sizes = result_sizes(*x, constant.tensor(), attrs);
  if (std::ranges::min(sizes) <= 0 ||
      (bias ? bias->sizes != Ints{sizes[1]} || !bias->has_strides({1}) : !expr.operand(2)->is_none()))
    return false;

  const at::Tensor weight = by_group(constant.tensor(), attrs);
  const Desc in_desc = channels_last_desc(x->sizes);
  const Desc out_desc = channels_last_desc(sizes);
  const Desc bias_desc = bias ? Desc({sizes[1]}, kFloat, Ints{1}) : Desc();
  const dnnl::primitive_desc choice = describe_convolution(
      attrs, in_desc, {weight.sizes().vec(), kFloat, dnnl::memory::format_tag::any}, bias_desc, out_desc);
  if (!choice || std::string_view(choice.impl_info_str()).starts_with("ref")) return false;

  const View in = as_dense(builder, *x, channels_last(rank));
  const View out = builder.allocate(sizes, channels_last(rank));
  const Desc scratch_desc = choice.scratchpad_desc();
  const View scratch = builder.allocate({static_cast<int64_t>(scratch_desc.get_size())}, {0}, at::kByte);
  builder.bind(*expr.result(), out);
  const int64_t pixels = (attrs.transposed ? in : out).numel() / constant.tensor().size(0);
  builder.add_step(fmt::format("oneDNN {}", choice.impl_info_str()),
                   2.0 * static_cast<double>(pixels * weight.numel()), {in, out, scratch, bias.value_or(in)},
                   [=, primitive = dnnl::primitive(choice),
                    packed = reordered_weight(builder, constant, weight, choice.weights_desc())](Frame& frame) {
                     dnnl::stream stream(engine());
                     primitive.execute(stream,
                                       {{DNNL_ARG_SRC, {in_desc, engine(), frame[in]}},
                                        {DNNL_ARG_WEIGHTS, packed},
                                        {DNNL_ARG_BIAS, {bias_desc, engine(), bias ? frame[*bias] : nullptr}},
                                        {DNNL_ARG_SCRATCHPAD, {scratch_desc, engine(), frame[scratch]}},
                                        {DNNL_ARG_DST, {out_desc, engine(), frame[out]}}});
                     stream.wait();
                   });
  return true;
}

}  // namespace tracefold::runtime
