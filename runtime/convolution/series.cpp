// A series of convolutions and pools, with the arithmetic before the first if that is pointwise. A dense
// convolution that stands alone is in dense.cpp.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/convolution/bands.h>
#include <tracefold/runtime/convolution/choice.h>
#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/elementwise/arithmetic.h>

namespace tracefold::runtime {
namespace {

using Stages = c10::SmallVector<Stage, kMostStages>;

struct Series {
  std::optional<Arithmetic> prologue;
  std::vector<Stage> stages;
};

// Arithmetic can run as a pointwise convolution loads its input if its other operands are the same for all pixels.
// Returns that input.
std::optional<View> bind_prologue(const Binder& binder, const Arithmetic& arithmetic, Stage& stage) {
  Arithmetic::Operands operands = arithmetic.operands(binder);
  const auto is_floats = [](const View& view) { return view.rank() == 4 && view.dtype == at::kFloat; };
  const auto is_per_image = [](const View& view) {
    return view.strides[1] <= 1 && view.has_strides({view.strides[0], view.strides[1], 0, 0});
  };
  if (operands.empty() || !std::ranges::all_of(operands, is_floats)) return std::nullopt;
  if (arithmetic.formula().kind == kernels::Formula::Kind::Product && !is_per_image(operands[1]))
    std::swap(operands[0], operands[1]);
  if (!std::all_of(operands.begin() + 1, operands.end(), is_per_image)) return std::nullopt;

  const Dims& sizes = operands.front().sizes;
  Prologue prologue{.formula = arithmetic.formula(), .rows_of_image = sizes[2] * sizes[3]};
  for (const View& operand : std::span(operands).subspan(1))
    prologue.operands.emplace_back(Matrix::at(operand, sizes[0], sizes[1], operand.strides[0]),
                                   operand.strides[1] == 0);
  stage.prologue = std::make_shared<const Prologue>(std::move(prologue));
  return operands.front();
}

void add_stage_step(Binder& binder, const Stage& stage, const View& x, const Matrix& out) {
  if (stage.kind != Stage::Kind::Dense) return add_banded_step(binder, {&stage, 1}, x, out);
  add_direct_step(binder, stage.convolution(), x, stage.destination(out), stage.prologue);
}

// Each task of a band computes the rows at its borders again, so with few rows for each, the stages go one by one.
// The sums are the same either way.
void add_steps(Binder& binder, std::span<const Stage> stages, View x, const Matrix& out) {
  constexpr int64_t kLeastRowsOfTask = 3;
  const Extent& last = stages.back().out;
  if (stages.size() > 1 && last.images * last.height >= kLeastRowsOfTask * binder.threads_for(kInfinity))
    return add_banded_step(binder, stages, x, out);
  for (const Stage& stage : stages.first(stages.size() - 1)) {
    const View next = binder.allocate(stage.out.sizes(), channels_last(4));
    add_stage_step(binder, stage, std::exchange(x, next), as_pixels(binder, next));
  }
  add_stage_step(binder, stages.back(), x, out);
}

bool bind_series(Binder& binder, const Series& series) {
  Stages stages(series.stages.begin(), series.stages.end());
  std::optional<View> x;
  if (series.prologue) {
    x = bind_prologue(binder, *series.prologue, stages.front());
  } else if (const View* input = binder.floats(*stages.front().expr->operand(0))) {
    x = *input;
  }
  if (!x || !stages.front().measure(binder, x->sizes)) return false;
  if (const Stage& only = stages.front();
      stages.size() == 1 && only.kind == Stage::Kind::Depthwise &&
      choose_method(only.convolution(), only.in.as_batch(*x), binder.is_returned(*only.result)) ==
          ConvolutionMethod::Planar)
    return false;
  // Bands pay when the value between two stages would not stay in the second-level cache.
  for (size_t i = 1; i < stages.size(); ++i) {
    const Extent& between = stages[i - 1].out;
    if (between.height == 1 || between.pixels() * between.channels < kernels::kLevel2Floats / 2 ||
        !stages[i].measure(binder, stages[i - 1].sizes) || stages[i].in.sizes() != between.sizes())
      return false;
  }

  for (Stage& stage : stages) stage.arrange_addend(binder);
  const View floats = as_floats(binder, *x);
  const Matrix out = stages.back().allocate_result(binder);
  add_steps(binder, stages, stages.front().in.as_batch(floats), out);
  return true;
}

// The weights of a band must stay in the second-level cache.
bool continues_band(const std::vector<Stage>& stages, const Stage& next) {
  int64_t weights = next.weight_count();
  for (const Stage& stage : stages) weights += stage.weight_count();
  return stages.size() < kMostStages && (next.kind != Stage::Kind::Dense || next.is_pointwise()) &&
         weights <= kernels::kLevel2Floats * 3 / 16;
}

Bind convolutions(Parts& parts, const Shared& shared) {
  Series series{.prologue = Arithmetic::take(parts)};
  if (series.prologue && !parts.flows_on()) return {};
  const std::optional<Stage> first = Stage::take(parts, shared.weights);
  if (!first || (series.prologue && (!first->is_pointwise() || first->spatial_rank != 2))) return {};
  series.stages = {*first};
  for (Parts ahead = parts; ahead.flows_on(); parts = ahead) {
    const std::optional<Stage> next = Stage::take(ahead, shared.weights);
    if (!next || !continues_band(series.stages, *next)) break;
    series.stages.push_back(*next);
  }
  if (series.stages.size() == 1 && first->kind == Stage::Kind::Dense && !series.prologue) return {};
  return [series = std::move(series)](Binder& binder) { return bind_series(binder, series); };
}

TRACEFOLD_REGISTER_LOWERING(convolutions, .ops = {Op::Conv, Op::MaxPool, Op::AvgPool, Op::BatchNorm, Op::Mul});

}  // namespace
}  // namespace tracefold::runtime
