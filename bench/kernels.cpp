// Each kernel beside oneDNN's, on one thread, channels last, with warm caches. The ratio is oneDNN's time over
// ours.

#include <tracefold/core/text/text.h>
#include <tracefold/runtime/context.h>
#include <tracefold/runtime/plan/recorder.h>

#include "pairs.h"

#include <ATen/Parallel.h>
#include <ATen/ops/rand.h>
#include <fmt/ranges.h>
#include <oneapi/dnnl/dnnl.hpp>

namespace tracefold::bench {
namespace {

using Desc = dnnl::memory::desc;
using Primitives = std::vector<dnnl::primitive_desc>;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

// Tensors of rank 4 are images.
at::Tensor tensor(const Ints& sizes) {
  return at::rand(sizes).contiguous(sizes.size() == 4 ? at::MemoryFormat::ChannelsLast
                                                      : at::MemoryFormat::Contiguous);
}
Desc desc(const Ints& sizes) { return {sizes, dnnl::memory::data_type::f32, tensor(sizes).strides().vec()}; }
Desc any_layout(const Ints& sizes) { return {sizes, dnnl::memory::data_type::f32, dnnl::memory::format_tag::any}; }

// Leaves out the copy into the result's layout, which a model pays only once.
Timed ours(const Ints& sizes, const std::string& body) {
  const auto program = std::make_shared<const runtime::Context>(
      parse(fmt::format("graph(%x: f32[{}]) {{ return {} }}", fmt::join(sizes, ", "), body)), RuntimeConfig());
  return [program, x = tensor(sizes)] {
    const runtime::Recorder recorder;
    program->run({x});
    double milliseconds = 0;
    for (const runtime::StepRecord& step : recorder.steps)
      milliseconds += step.origin != "output" ? step.milliseconds : 0;
    return milliseconds / 1000;
  };
}

Timed theirs(const Primitives& choices) {
  std::vector<std::pair<dnnl::primitive, std::unordered_map<int, dnnl::memory>>> calls;
  for (const dnnl::primitive_desc& choice : choices) {
    auto& arguments = calls.emplace_back(choice, std::unordered_map<int, dnnl::memory>()).second;
    for (const int slot : {DNNL_ARG_SRC, DNNL_ARG_SRC_1, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}) {
      const Desc layout = choice.query_md(dnnl::query::exec_arg_md, slot);
      if (layout.is_zero()) continue;
      const dnnl::memory& memory = arguments[slot] = dnnl::memory(layout, engine());
      std::fill_n(static_cast<float*>(memory.get_data_handle()), layout.get_size() / sizeof(float), 0.5F);
    }
  }
  return [calls, stream = dnnl::stream(engine())] {
    return seconds_for([&] {
      for (const auto& [primitive, arguments] : calls) primitive.execute(stream, arguments);
    });
  };
}

// Each side runs twice in a row, and the second run counts.
void add_pair(const std::string& name, const Ints& sizes, const std::string& body, const Primitives& choices) {
  add(fmt::format("{} of {}", name, fmt::join(sizes, "x")), [=](benchmark::State& state) {
    const auto warm = [](const Timed& timed) { return [=] { return timed(), timed(); }; };
    time_pair(state, warm(ours(sizes, body)), warm(theirs(choices)));
  })->Iterations(200);
}

void add_conv(const std::string& name, int64_t inputs, int64_t side, int64_t outputs, int64_t taps, int64_t stride,
              int64_t groups = 1) {
  const Ints sizes{1, inputs, side, side};
  const Ints padding(2, taps / 2);
  const Ints weight = groups > 1 ? Ints{groups, 1, 1, taps, taps} : Ints{outputs, inputs, taps, taps};
  const Desc out = desc({1, outputs, side / stride, side / stride});
  add_pair(
      fmt::format("{0} {1}x{1}/{2} to {3}", name, taps, stride, outputs), sizes,
      fmt::format("conv(%x, random[{0}, {1}, {2}, {2}], stride=[{3}, {3}], pad_begin={4}, pad_end={4}, groups={5})",
                  outputs, inputs / groups, taps, stride, padding, groups),
      {dnnl::convolution_forward::primitive_desc(engine(), kInference, dnnl::algorithm::convolution_direct,
                                                 desc(sizes), any_layout(weight), out, {stride, stride}, padding,
                                                 padding)});
}

void add_convolutions() {
  add_conv("pointwise", 64, 56, 256, 1, 1);
  add_conv("pointwise", 1024, 14, 256, 1, 1);
  add_conv("pointwise", 144, 56, 24, 1, 1);
  add_conv("stem", 3, 224, 64, 7, 2);
  add_conv("stem", 3, 224, 32, 3, 2);
  add_conv("direct", 128, 28, 256, 3, 2);
  add_conv("winograd", 64, 56, 64, 3, 1);
  add_conv("winograd", 256, 14, 256, 3, 1);
  add_conv("depthwise", 144, 56, 144, 3, 1, 144);
  add_conv("depthwise", 240, 28, 240, 5, 2, 240);
  add_conv("depthwise", 384, 14, 384, 7, 1, 384);
}

void add_others() {
  const Ints image{1, 64, 56, 56};
  const Ints rows{128, 384};
  const Desc heads = desc({12, 128, 32});
  const Desc scores = desc({12, 128, 128});
  const auto softmax = [](const Desc& x) {
    return dnnl::softmax_forward::primitive_desc(engine(), kInference, dnnl::algorithm::softmax_accurate, x, x,
                                                 x.get_ndims() - 1);
  };
  dnnl::post_ops silu;
  silu.append_eltwise(dnnl::algorithm::eltwise_swish, 1, 0);
  dnnl::primitive_attr with_silu;
  with_silu.set_post_ops(silu);

  add_pair("gemm to 1536", rows, "linear(%x, random[1536, 384])",
           {dnnl::matmul::primitive_desc(engine(), desc(rows), any_layout({384, 1536}), desc({128, 1536}))});
  add_pair("max pool 3x3/2", image, "max_pool(%x, kernel=[3, 3], stride=[2, 2], padding=[1, 1])",
           {dnnl::pooling_forward::primitive_desc(engine(), kInference, dnnl::algorithm::pooling_max, desc(image),
                                                  desc({1, 64, 28, 28}), {2, 2}, {3, 3}, {0, 0}, {1, 1}, {1, 1})});
  add_pair("add and silu", image, "fused(%x) (%y) { return silu(add(%y, %y)) }",
           {dnnl::binary::primitive_desc(engine(), dnnl::algorithm::binary_add, desc(image), desc(image),
                                         desc(image), with_silu)});
  add_pair("softmax", rows, "softmax(%x)", {softmax(desc(rows))});
  add_pair("layer norm", rows, "layer_norm(%x, shape=[384])",
           {dnnl::layer_normalization_forward::primitive_desc(engine(), kInference, desc(rows), desc(rows), 1e-5F,
                                                              dnnl::normalization_flags::none)});
  add_pair("attention", heads.get_dims(), "attention(%x, %x, %x)",
           {dnnl::matmul::primitive_desc(engine(), heads, desc({12, 32, 128}), scores), softmax(scores),
            dnnl::matmul::primitive_desc(engine(), scores, heads, heads)});
}

}  // namespace
}  // namespace tracefold::bench

int main(int count, char** words) try {
  benchmark::Initialize(&count, words);
  at::set_num_threads(1);
  tracefold::bench::add_convolutions();
  tracefold::bench::add_others();
  benchmark::RunSpecifiedBenchmarks();
} catch (const dnnl::error& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
