// Chooses the steps for a series of convolutions and pools.
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>
#include <tracefold/runtime/lower/stage.h>

namespace tracefold::runtime {
namespace {

// Arithmetic can run as a pointwise convolution loads its input if its other operands are the same for all pixels.
std::optional<Stage> take_with_prologue(Builder& builder, Parts& parts) {
  Parts ahead = parts;
  std::optional<Arithmetic> arithmetic = Arithmetic::take(builder, ahead);
  if (!arithmetic || ahead.reader() == nullptr || ahead.reader()->operand(0) != &ahead.result())
    return std::nullopt;
  std::vector<View>& operands = arithmetic->operands;
  const auto is_per_image = [](const View& view) {
    return view.rank() == 4 && view.strides[1] <= 1 && view.has_strides({view.strides[0], view.strides[1], 0, 0});
  };
  if (arithmetic->formula.kind == kernels::Formula::Kind::Product && !is_per_image(operands[1]))
    std::swap(operands[0], operands[1]);
  if (!std::all_of(operands.begin() + 1, operands.end(), is_per_image) ||
      !std::ranges::all_of(operands, &View::is_float))
    return std::nullopt;
  std::optional<Stage> stage = Stage::take(builder, ahead, operands.front().sizes);
  if (!stage || !stage->is_pointwise()) return std::nullopt;
  for (View& operand : std::span(operands).subspan(1)) {
    operand.sizes.resize(2);
    operand.strides.resize(2);
  }
  stage->prologue = std::move(arithmetic);
  parts = ahead;
  return stage;
}

// Bands pay when the value between two stages would not stay in the second-level cache, while the weights do.
bool continues_band(const std::vector<Stage>& stages, const Stage& next) {
  constexpr int64_t kLeastFloatsBetween = 64 << 10;
  constexpr int64_t kMostWeights = 24 << 10;
  const auto weights = [](const Stage& stage) {
    return stage.kind == Stage::Kind::Pool ? 0 : stage.expr->operand(1)->tensor().numel();
  };
  int64_t total = weights(next);
  for (const Stage& stage : stages) total += weights(stage);
  return stages.size() < kMostStages && (next.kind != Stage::Kind::Dense || next.is_pointwise()) &&
         next.in.height > 1 && total <= kMostWeights && next.in.pixels() * next.in.channels >= kLeastFloatsBetween;
}

}  // namespace

bool lower_convolutions(Builder& builder, Parts& parts) {
  std::optional<Stage> first = take_with_prologue(builder, parts);
  std::optional<View> x;
  if (first && first->prologue) {
    x = first->prologue->operands.front();
  } else if (const Op op = parts.next()->op(); op == Op::Conv || op == Op::MaxPool || op == Op::AvgPool) {
    x = builder.float_view(*parts.next()->operand(0));
    if (x) first = Stage::take(builder, parts, x->sizes);
  }
  if (!first || !x) return false;

  std::vector<Stage> stages{*first};
  for (Parts ahead = parts; ahead.reader() != nullptr && ahead.reader()->operand(0) == &ahead.result();
       parts = ahead) {
    const std::optional<Stage> next = Stage::take(builder, ahead, stages.back().sizes);
    if (!next || !continues_band(stages, *next)) break;
    stages.push_back(*next);
  }
  for (Stage& stage : stages) stage.arrange_addend(builder);
  const View out = stages.back().allocate_result(builder, parts.result());
  const Stage& head = stages.front();
  if (stages.size() == 1 && add_winograd_step(builder, head, head.in.as_batch(*x), out)) return true;
  const View in = head.load_input(builder, *x);
  if (stages.size() == 1 && head.kind == Stage::Kind::Dense) {
    head.product(builder, in.strides.front()).add_step(builder, head.name(), in, head.epilogue, out);
  } else {
    add_banded_step(builder, stages, in, out);
  }
  return true;
}

}  // namespace tracefold::runtime
