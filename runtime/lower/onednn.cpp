// The convolutions that our kernels leave: grouped, transposed and three-dimensional ones. They get no epilogue
// from oneDNN, whose relu and clip drop NaN.
#include <tracefold/runtime/lower/integer_rules.h>
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>
#include <tracefold/runtime/parallel.h>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <oneapi/dnnl/dnnl.hpp>

namespace tracefold::runtime {
namespace {

using Desc = dnnl::memory::desc;

using Type = dnnl::memory::data_type;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

// ONEDNN_MAX_CPU_ISA can keep oneDNN from instructions that the CPU has.
bool may_use(dnnl::cpu_isa instructions) {
  const auto wanted = static_cast<unsigned>(instructions);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

// The cache serves the whole process, so the lowest limit that anyone has asked for holds.
void limit_kernel_cache(const RuntimeConfig& config) {
  if (config.max_onednn_kernels && *config.max_onednn_kernels < dnnl::get_primitive_cache_capacity())
    dnnl::set_primitive_cache_capacity(static_cast<int>(*config.max_onednn_kernels));
}

Desc channels_last_desc(const Ints& sizes, Type type) {
  return {sizes, type, dense_strides(sizes, channels_last(std::ssize(sizes)))};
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
  if (in.get_data_type() == Type::u8) options.set_zero_points_mask(DNNL_ARG_SRC, 0);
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
      builder.weights().derived(constant, form, (wanted.get_size() / sizeof(float)) + 1, [&](float* memory) {
        dnnl::memory from({weight.sizes().vec(), wanted.get_data_type(), weight.strides().vec()}, engine(),
                          weight.data_ptr());
        dnnl::memory to(wanted, engine(), memory);
        dnnl::stream stream(engine());
        dnnl::reorder(from, to).execute(stream, from, to);
        stream.wait();
      });
  return {wanted, engine(),
          const_cast<float*>(data)};  // NOLINT(cppcoreguidelines-pro-type-const-cast): it is only read.
}

// A primitive with its weights, ready to run.
struct Convolution {
  dnnl::primitive_desc choice;
  dnnl::primitive primitive;
  dnnl::memory weight;
  int32_t zero_point = 0;

  void run(void* in, void* bias, void* scratch, void* out) const {
    dnnl::stream stream(engine());
    int32_t zero = zero_point;
    primitive.execute(stream,
                      {{DNNL_ARG_SRC, {choice.src_desc(), engine(), in}},
                       {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, {{{1}, Type::s32, Ints{1}}, engine(), &zero}},
                       {DNNL_ARG_WEIGHTS, weight},
                       {DNNL_ARG_BIAS, {choice.weights_desc(1), engine(), bias}},
                       {DNNL_ARG_SCRATCHPAD, {choice.scratchpad_desc(), engine(), scratch}},
                       {DNNL_ARG_DST, {choice.dst_desc(), engine(), out}}});
    stream.wait();
  }

  // oneDNN takes the zero point off wrongly for some small, padded inputs. An input of zeros shows it.
  bool handles_zero_point() const {
    if (zero_point == 0) return true;
    const auto bytes = [](const Desc& desc, int value) {
      return at::full({static_cast<int64_t>(desc.get_size())}, value, at::kByte);
    };
    const at::Tensor out = bytes(choice.dst_desc(), 1);
    run(bytes(choice.src_desc(), zero_point).data_ptr(), nullptr, bytes(choice.scratchpad_desc(), 0).data_ptr(),
        out.data_ptr());
    return out.max().item<int>() == 0;
  }
};

// Adds a step, if oneDNN has a fast implementation, and returns its result: floats, or 32-bit sums for bytes.
std::optional<View> add_convolution(Builder& builder, const Expr& expr, const View& x, const at::Tensor& weight,
                                    const std::optional<View>& bias) {
  const auto& attrs = expr.attrs<ConvAttrs>();
  const at::Tensor& original = expr.operand(1)->tensor();
  const int64_t rank = std::ssize(attrs.stride) + 2;
  const Ints sizes = result_sizes(x, original, attrs);
  const bool has_bytes = x.grid.has_bytes();
  const Desc in_desc = channels_last_desc(x.sizes, has_bytes ? Type::u8 : Type::f32);
  const Desc out_desc = channels_last_desc(sizes, has_bytes ? Type::s32 : Type::f32);
  const Desc bias_desc = bias ? Desc({sizes[1]}, Type::f32, Ints{1}) : Desc();
  const Desc weight_desc(weight.sizes().vec(), has_bytes ? Type::s8 : Type::f32, dnnl::memory::format_tag::any);
  limit_kernel_cache(builder.config());
  const dnnl::primitive_desc choice = describe_convolution(attrs, in_desc, weight_desc, bias_desc, out_desc);
  if (!choice || std::string_view(choice.impl_info_str()).starts_with("ref")) return std::nullopt;
  const Convolution convolution{choice, dnnl::primitive(choice),
                                reordered_weight(builder, *expr.operand(1), weight, choice.weights_desc()),
                                x.grid.zero_point};
  if (!convolution.handles_zero_point()) return std::nullopt;

  const View in = as_dense(builder, x, channels_last(rank));
  View out = builder.allocate(sizes, channels_last(rank), has_bytes ? at::kInt : at::kFloat);
  const View scratch =
      builder.allocate({static_cast<int64_t>(choice.scratchpad_desc().get_size())}, {0}, at::kByte);
  const int64_t pixels = (attrs.transposed ? in : out).numel() / original.size(0);
  builder.add_step(fmt::format("{}oneDNN {}", has_bytes ? "int8 " : "", choice.impl_info_str()),
                   2.0 * static_cast<double>(pixels * weight.numel()), {in, out, scratch, bias.value_or(in)},
                   [=](Frame& frame) {
                     convolution.run(frame.start(in), bias ? frame.start(*bias) : nullptr, frame.start(scratch),
                                     frame.start(out));
                   });
  return out;
}

// Whether the convolution has constant parameters that fit this input.
bool fits(Builder& builder, const Expr& expr, const View& x) {
  const auto& attrs = expr.attrs<ConvAttrs>();
  const Value& weight = *expr.operand(1);
  const int64_t rank = std::ssize(attrs.stride) + 2;
  if (!weight.is_constant() || !builder.float_view(weight) || x.rank() != rank || weight.tensor().dim() != rank)
    return false;
  const Ints sizes = result_sizes(x, weight.tensor(), attrs);
  const auto bias = builder.float_view(*expr.operand(2));
  return std::ranges::min(sizes) > 0 &&
         (bias ? bias->sizes == Ints{sizes[1]} && bias->has_strides({1}) : expr.operand(2)->is_none());
}

}  // namespace

bool lower_with_onednn(Builder& builder, const Expr& expr) {
  const auto x = builder.float_view(*expr.operand(0));
  if (packing_of(expr) || !x || !fits(builder, expr, *x)) return false;
  const auto out = add_convolution(builder, expr, *x, by_group(expr.operand(1)->tensor(), expr.attrs<ConvAttrs>()),
                                   builder.float_view(*expr.operand(2)));
  if (out) builder.bind(*expr.result(), *out);
  return out.has_value();
}

bool lower_integer_with_onednn(Builder& builder, Parts& parts, const View& x) {
  const Expr& expr = *parts.next();
  if (!fits(builder, expr, x) || !expr.operand(2)->is_constant()) return false;
  const at::Tensor weight = by_group(builder.weights().integers(expr)->values, expr.attrs<ConvAttrs>());
  at::Tensor scales = builder.weights().integers(expr)->scales;
  const int64_t outputs = scales.numel();
  at::Tensor matrix = weight.reshape({outputs, -1});
  if (!kernels::sums_exactly() || !may_use(dnnl::cpu_isa::avx512_core_vnni))
    avoid_saturation(matrix, scales, /*by_neighbours=*/false);
  const std::optional<View> sums = add_convolution(builder, expr, x, matrix.view(weight.sizes()), std::nullopt);
  if (!sums) return false;

  parts.advance();
  Epilogue epilogue = Epilogue::take(builder, parts, sums->sizes, Operands::MayBeBytes);
  if (epilogue.addend) epilogue.addend = as_pixels(builder, *epilogue.addend);
  const View out = as_pixels(builder, builder.allocate_result(parts.result(), sums->sizes, channels_last(x.rank()),
                                                              grid_wanted_for(parts.result())));
  const auto padded = [&](const at::Tensor& vector) { return at::constant_pad_nd(vector, {0, kernels::lanes()}); };
  const at::Tensor bias =
      padded(expr.operand(2)->is_none() ? scales.new_zeros({outputs}) : expr.operand(2)->tensor());
  const std::vector<int32_t> no_sums(bias.numel());  // oneDNN has taken off the zero point.
  const Requantizer requantizer(x.grid, padded(scales).const_data_ptr<float>(), no_sums.data(),
                                bias.const_data_ptr<float>(), epilogue, out);
  builder.add_step("requantize", 0, requantizer.with({*sums}),
                   [=, tasks = builder.tasks_for(static_cast<double>(out.numel()) / 2)](Frame& frame) {
                     const kernels::Rows<const int32_t> totals{static_cast<const int32_t*>(frame.start(*sums)),
                                                               outputs};
                     parallel(tasks, [&](int64_t task) {
                       const kernels::Range rows = kernels::Range{0, out.sizes[0]}.part(task, tasks);
                       kernels::requantize(totals.from(rows.begin), requantizer.at(frame).from(rows.begin),
                                           rows.size(), outputs);
                     });
                   });
  return true;
}

bool has_matrix_units() { return may_use(dnnl::cpu_isa::avx512_core_amx) && kernels::sums_exactly(); }

}  // namespace tracefold::runtime
