#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/lower/common/arithmetic.h>
#include <tracefold/runtime/plan/walk.h>

namespace tracefold::runtime {
namespace {

int64_t distinct_elements(const View& view) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < view.rank(); ++axis) count *= view.strides[axis] != 0 ? view.sizes[axis] : 1;
  return count;
}

bool bind_elementwise(Binder& binder, const Arithmetic& arithmetic, const Value& result) {
  const Arithmetic::Operands operands = arithmetic.operands(binder);
  if (operands.empty()) return false;
  const View& leader = *std::ranges::max_element(operands, {}, distinct_elements);
  const Dims order = leader.order();
  c10::SmallVector<View, Walk::kMostViews> views{
      binder.allocate_result(result, leader.sizes, order, binder.grid_for(result))};
  for (const View& operand : operands) {
    const bool runs_along = order.empty() || operand.sizes[order.back()] == 1 || operand.strides[order.back()] <= 1;
    views.push_back(runs_along ? operand : as_dense(binder, operand, order));
  }

  const Walk walk(views);
  const auto count = static_cast<double>(leader.numel());
  const bool has_bytes = std::ranges::any_of(views, [](const View& view) { return view.grid.has_bytes(); });
  const auto kernel = [walk, has_bytes, &formula = arithmetic.formula(), used = operands.size()](const Frame& frame,
                                                                                                 const Task& task) {
    walk.run(frame, task, [&](const Walk::Piece& piece) {
      std::array<kernels::CellOperand, 3> cells;
      std::array<kernels::Operand, 3> floats;
      for (size_t i = 0; i < used; ++i) {
        cells.at(i) = {piece.views.at(i + 1), walk.column_stride(i + 1) == 0};
        floats.at(i) = {cells.at(i).cells.floats(), cells.at(i).broadcast};
      }
      if (has_bytes)
        return kernels::apply(formula, std::span(cells).first(used), piece.views[0], piece.rows, piece.columns);
      kernels::apply(formula, floats, piece.views[0].floats(), piece.rows, piece.columns);
    });
  };
  binder.add_step({has_bytes ? "int8 elementwise" : "elementwise", count},
                  walk.split(binder.threads_for(count / 2)), kernel);
  return true;
}

Bind elementwise(Parts& parts, const Shared& /*shared*/) {
  std::optional<Arithmetic> arithmetic = Arithmetic::take(parts);
  if (!arithmetic) return {};
  return [arithmetic = *std::move(arithmetic), &result = parts.result()](Binder& binder) {
    return bind_elementwise(binder, arithmetic, result);
  };
}

TRACEFOLD_REGISTER_LOWERING(elementwise, .ops = {Op::Add, Op::Sub, Op::WeightedSum, Op::Mul, Op::Div, Op::BatchNorm,
                                                 Op::Prelu, Op::Clamp, Op::LeakyRelu, Op::Sigmoid, Op::Tanh,
                                                 Op::Mish, Op::Hardswish, Op::Hardsigmoid, Op::Silu, Op::Gelu});

}  // namespace
}  // namespace tracefold::runtime
