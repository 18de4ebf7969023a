#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_table.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/context.h>
#include <tracefold/runtime/convolution/choice.h>
#include <tracefold/runtime/kernels/matrix/sparse_gemm.h>
#include <tracefold/runtime/plan/recorder.h>

#include "support/expect.h"
#include "support/tensors.h"

#include <gtest/gtest.h>

#include <future>

namespace tracefold::runtime {
namespace {

constexpr std::string_view kNetwork = R"(
  graph(%x: tensor) {
    %a = relu(conv(%x, random[32, 32, 3, 3], pad_begin=[1, 1], pad_end=[1, 1]))
    %b = concat(conv(%a, random[16, 32, 1, 1]), conv(%a, random[16, 32, 1, 1]), axis=1)
    return conv(aten::cumsum(conv(%b, random[32, 32, 1, 1]), 2), random[32, 1, 3, 3], groups=32)
  })";

c10::IValue expected(const at::Tensor& x) { return Interpreter(parse(kNetwork)).run({x}).front(); }

size_t count_steps(const RuntimeConfig& config, std::string_view kernel) {
  const Recorder recorder;
  Context(parse(kNetwork), config).run({noise({1, 32, 24, 24}).contiguous(at::MemoryFormat::ChannelsLast)});
  return std::ranges::count_if(recorder.steps,
                               [&](const StepRecord& step) { return step.kernel.starts_with(kernel); });
}

TEST(Program, ServesMoreShapesThanItKeepsPlansFor) {
  const Context program(parse(kNetwork), {.max_plans = 2});
  for (const int64_t size : {5, 20, 9, 5, 20}) {
    const at::Tensor x = noise({size % 3, 32, size, size + 1});
    expect_close(program.run({x}).front(), expected(x));
  }
}

TEST(Program, TakesAnyStrides) {
  const Context program(parse(kNetwork), {});
  const at::Tensor x = noise({2, 32, 8, 8});
  for (const at::Tensor& view : {x, x.contiguous(at::MemoryFormat::ChannelsLast), x.transpose(2, 3),
                                 x.slice(3, 1, 8, 2), x.narrow(1, 3, 1).expand_as(x)}) {
    expect_close(program.run({view}).front(), expected(view));
  }
}

TEST(Program, MultipliesZerosByWeightsThatAreNotFinite) {
  for (const float odd : {NAN, INFINITY}) {
    const at::Tensor weight = noise({128, 128, 1, 1});
    weight.view(-1)[200] = odd;
    const at::Tensor zeros = noise({1, 128, 8, 8}).zero_();
    for (const std::string stride : {"[1, 1]", "[2, 2]"}) {
      const std::string text =
          "graph(%x: tensor) { return conv(%x, f32[128, 128, 1, 1]#0, stride=" + stride + ") }";
      const at::Tensor y = Context(parse(text, std::array{weight}), {}).run({zeros}).front().toTensor();
      EXPECT_TRUE(y.select(1, 1).isnan().all().item<bool>());
      EXPECT_EQ(y.nan_to_num().count_nonzero().item<int64_t>(), 0);
    }
  }
}

TEST(Program, ChoosesTheDirectMethodWhereAReluLeavesItLessToDo) {
  const auto uses_winograd = [](const std::string& activation) {
    const Recorder recorder;
    Context(parse("graph(%x: tensor) { return conv(" + activation +
                  "(conv(%x, random[256, 4, 1, 1])), random[256, 256, 3, 3], stride=[2, 2]) }"),
            {})
        .run({noise({1, 4, 27, 27})});
    return std::ranges::any_of(recorder.steps,
                               [](const StepRecord& step) { return step.kernel.starts_with("winograd"); });
  };
  EXPECT_TRUE(uses_winograd("tanh"));
  EXPECT_EQ(uses_winograd("relu"), kernels::relative_time_of_sparse(0.5, 169, 256, 256) >= 1);
}

TEST(Program, DoesNotReuseTheMemoryOfAResult) {
  const Context program(parse(kNetwork), {});
  const c10::IValue first = program.run({noise({1, 32, 6, 6}, 1)}).front();
  program.run({noise({1, 32, 6, 6}, 2)});
  expect_close(first, expected(noise({1, 32, 6, 6}, 1)));
}

TEST(Program, GivesAtensErrorForAWrongInputAndGoesOn) {
  const Context program(parse(kNetwork), {});
  expect_error([&] { program.run({noise({1, 31, 6, 6})}); }, "to have 32 channels");
  expect_error([&] { program.run({noise({1, 32, 6, 6}).to(at::kDouble)}); }, "type");
  expect_close(program.run({noise({1, 32, 6, 6})}).front(), expected(noise({1, 32, 6, 6})));
}

TEST(Program, GivesConcurrentCallersTheBitsOfASingleOne) {
  const Context program(parse(kNetwork), {.max_plans = 3});
  const auto call_all = [&] {
    Stack results;
    for (int64_t size = 4; size < 20; ++size) results.push_back(program.run({noise({1, 32, size, 9})}).front());
    return c10::ivalue::Tuple::create(results);
  };
  std::array<std::future<c10::IValue>, 4> callers;
  for (auto& caller : callers) caller = std::async(std::launch::async, [&] { return c10::IValue(call_all()); });
  const c10::IValue alone = call_all();
  for (auto& caller : callers) expect_close(caller.get(), alone, 0);
}

TEST(Program, UnpacksItsWeightsExactly) {
  const GraphText original = print(parse(kNetwork));
  const Context context(parse(kNetwork), {});
  const GraphText unpacked = context.printed().front();
  ASSERT_EQ(unpacked.text, original.text);
  for (size_t i = 0; i < original.tensors.size(); ++i)
    expect_close(context.weights().placeholders().original(unpacked.tensors[i]), original.tensors[i], 0);
}

TEST(Program, KeepsAWeightThatMoreThanALayerReads) {
  const Graph graph = parse(R"(
    graph(%x: f32[3, 2]) {
      %stored = dequantize(i8[2, 2]{1, -2, 3, 4}, f32[]{0.5})
      %plain = random[2, 2]
      %inside = fused(%x, %plain) (%a, %b) { return matmul(%a, %b) }
      return linear(%x, %stored), %stored, linear(%x, %plain), %inside
    })");
  expect_close(c10::ivalue::Tuple::create(Context(clone(graph), {}).run(inputs_for(graph, 1))),
               c10::ivalue::Tuple::create(Interpreter(graph).run(inputs_for(graph, 1))));
}

TEST(Program, UsesWinogradOnlyIfAllowed) {
  EXPECT_EQ(count_steps({}, "winograd"), 1);
  EXPECT_EQ(count_steps({.winograd = false}, "winograd"), 0);
}

TEST(Program, CopiesNothingForAConcat) {
  prefer_method(ConvolutionMethod::ChannelsLast);
  EXPECT_EQ(count_steps({}, "copy"), 2) << "one for cumsum, one for the result";
  prefer_method(std::nullopt);
}

TEST(Program, ReusesTheArena) {
  const Recorder recorder;
  Context(parse("graph(%x: tensor) { return tanh(silu(gelu(mish(tanh(silu(%x)))))) }"), {}).run({noise({1024})});
  EXPECT_EQ(recorder.arena_bytes, sizeof(float) * 2 * 1024);
}

std::vector<std::string> kernels_of(const Context& program, const Stack& inputs) {
  const Recorder recorder;
  program.run(inputs);
  std::vector<std::string> names;
  for (const StepRecord& step : recorder.steps) names.push_back(step.kernel);
  return names;
}

TEST(Program, GoesOnFromAShapeThatDependsOnDataWithoutRunningAStepTwice) {
  constexpr std::string_view kText = R"(
    graph(%x: f32[?, 8], %count: f32[1] !written) {
      %first: f32[1] !written = aten::add_.Scalar(%count, 1)
      %y = linear(%x, random[8, 8])
      %kept = aten::masked_select(%y, aten::gt.Scalar(%y, 0))
      %second: f32[1] !written = aten::add_.Scalar(%count, 10)
      return tanh(%kept), relu(%y)
    })";
  const Context program(parse(kText), {});
  const at::Tensor count = noise({1}).zero_();
  for (const uint64_t seed : {1, 2, 2, 3}) {
    const at::Tensor x = noise({5, 8}, seed);
    expect_close(c10::ivalue::Tuple::create(program.run({x, count})),
                 c10::ivalue::Tuple::create(Interpreter(parse(kText)).run({x, noise({1})})));
  }
  EXPECT_EQ(count.item<float>(), 44);
  EXPECT_EQ(program.plan_counts().made, 3);
  EXPECT_EQ(program.fallbacks(), 0);
}

TEST(Program, RunsTheStepsBeforeAViewThatTurnsOutToCopy) {
  const Graph graph =
      parse("graph(%x: f32[3, 4]) { return aten::reshape_as(transpose(tanh(%x), first=1, second=0), random[12]) }");
  expect_close(Context(clone(graph), {}).run({noise({3, 4})}).front(), noise({3, 4}).tanh().t().ravel());
}

TEST(Program, GivesTheErrorOfTheFirstOpThatFails) {
  const Context program(parse(R"(
    graph(%x: f32[?], %ids: i64[1]) {
      return aten::embedding(random[2, 4], %ids), aten::arange.start_step(size(%x), 0, 1)
    })"),
                        {});
  const at::Tensor ids = noise({1}).to(at::kLong);
  expect_error([&] { program.run({noise({3}), ids.fill_(1)}); }, "inconsistent with step sign");
  expect_error([&] { program.run({noise({3}), ids.fill_(2)}); }, "out of range");
}

TEST(Program, CopiesNothingToRejoinThePiecesOfASplit) {
  for (const auto& [operands, copies] : {std::pair("%a, %b, %c", 0), {"%c, %a, %b", 0}, {"%b, %a, %c", 2}}) {
    const Graph graph = parse(fmt::format(R"(
      graph(%x: f32[1, 8, 5, 5]) {{
        %a, %b = split(conv(%x, random[32, 8, 1, 1]), axis=1, chunks=2)
        %c = conv(%b, random[16, 16, 1, 1])
        return conv(concat({}, axis=1), random[1, 48, 1, 1])
      }})",
                                          operands));
    const Context program(clone(graph), {});
    const Stack inputs{noise({1, 8, 5, 5}).contiguous(at::MemoryFormat::ChannelsLast)};
    expect_close(program.run(inputs).front(), Interpreter(graph).run(inputs).front());
    EXPECT_EQ(std::ranges::count(kernels_of(program, inputs), "copy"), copies) << operands;
  }
}

TEST(Program, CopiesACacheThatStartsEmptyOnlyIntoItsResult) {
  const Graph graph = parse(R"(
    graph(%past: f32[2, 5, 8], %new: f32[2, 1, 8]) {
      return concat(concat(f32[0]{}, %past, axis=1), %new, axis=1)
    })");
  const Context program(clone(graph), {});
  const Stack inputs{noise({2, 5, 8}), noise({2, 1, 8})};
  expect_close(program.run(inputs).front(), Interpreter(graph).run(inputs).front());
  EXPECT_EQ(std::ranges::count(kernels_of(program, inputs), "copy"), 2);
}

TEST(Program, ReturnsNoInputForAConcatWithAnEmptyTensor) {
  const Context program(parse("graph(%x: f32[2, 5]) { return own(concat(f32[0]{}, %x, axis=1)) }"), {});
  const at::Tensor x = noise({2, 5});
  const at::Tensor result = program.run({x}).front().toTensor();
  expect_close(result, x);
  EXPECT_FALSE(result.is_alias_of(x));
}

TEST(Program, CopiesWhatAWriteWouldChange) {
  for (const std::string_view copy : {"clone(%state)", "concat(f32[0]{}, %state)"}) {
    const Context program(parse(fmt::format(R"(
      graph(%state: f32[4] !written) {{
        %before = {}
        %after: f32[4] !written = aten::zero_(%state)
        return relu(%before)
      }})",
                                            copy)),
                          {});
    for (int call = 0; call < 2; ++call) expect_close(program.run({noise({4})}).front(), noise({4}).relu());
  }
}

TEST(Program, ComputesFromShapesOnceIfTheLimitAllows) {
  constexpr std::string_view kText = "graph(%x: f32[?]) { return add(%x, aten::arange(size(%x), 6)) }";
  for (const int64_t limit : {1 << 20, 1 << 10}) {
    const Context program(parse(kText), {.max_plans = 16, .max_arena_bytes = limit});
    program.run({noise({1000})});
    EXPECT_EQ(std::ranges::count(kernels_of(program, {noise({1000})}), "aten::arange"), limit < 4000 ? 1 : 0);
    EXPECT_EQ(program.kept_bytes() >= 4000, limit >= 4000);
  }
}

TEST(Program, UnpacksAWeightOnlyForAnInputThatNoKernelCanRead) {
  const Graph graph = parse("graph(%x: tensor) { return linear(%x, random[5, 4], random[5]) }");
  const Context program(clone(graph), {});
  EXPECT_EQ(program.run({noise({0, 4})}).front().toTensor().sizes(), (Ints{0, 5}));
  expect_error([&] { program.run({noise({2, 3})}); }, "cannot be multiplied");
  EXPECT_EQ(program.fallbacks(), 0);
  const at::Tensor negated = noise({2, 4})._neg_view();
  expect_close(program.run({negated}).front(), Interpreter(graph).run({negated}).front());
  EXPECT_EQ(program.fallbacks(), 1);
}

TEST(Program, TakesFewerPartsIfTheWholeDoesNotFitTheCall) {
  const Context program(parse(R"(
    graph(%x: f32[3, 4], %y: tensor) { return fused(%x, %y) (%a, %b) { return relu(add(linear(%a, random[4, 4]), %b)) } })"),
                        {});
  using Names = std::vector<std::string>;
  EXPECT_EQ(kernels_of(program, {noise({3, 4}), noise({3, 4})}), (Names{"allocate", "gemm"}));
  EXPECT_EQ(kernels_of(program, {noise({3, 4}), noise({4})}), (Names{"gemm", "allocate", "elementwise"}));
}

TEST(Context, PacksAWeightOnceForAllItsPrograms) {
  const std::array weight{noise({64, 64})};
  std::vector<Graph> graphs;
  for (int copy = 0; copy < 2; ++copy)
    graphs.push_back(parse("graph(%x: tensor) { return linear(%x, f32[64, 64]#0) }", weight));
  const Context context(std::move(graphs), {});
  EXPECT_LT(context.weights().packed_bytes(), 2 * weight[0].nbytes());
  expect_close(context.run({noise({2, 64})}, 1).front(), noise({2, 64}).matmul(weight[0].t()));
}

TEST(Lowerings, EveryAtenNameIsAnOp) {
  EXPECT_FALSE(names_with_lowerings().empty());
  for (const std::string& name : names_with_lowerings()) EXPECT_EQ(op_of_call(name), Op::Opaque) << name;
  for (const OpDefinition& definition : op_definitions()) {
    for (const std::string& name : qualified_names(definition.calls))
      EXPECT_EQ(Callee::get(name)->op(), definition.info.op) << name;
  }
  for (const std::string& name : names_with_lowerings()) EXPECT_NE(Callee::find(name), nullptr) << name;
}

}  // namespace
}  // namespace tracefold::runtime
