#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/elementwise/arithmetic.h>
#include <tracefold/runtime/plan/walk.h>

namespace tracefold::runtime {
namespace {

// It goes around the holes that all operands have, apart from constants that are the same in each row.
bool bind_around_holes(Binder& binder, const kernels::Formula& formula, const Arithmetic::Operands& operands,
                       const Value& result) {
  Arithmetic::Operands varying;
  std::ranges::copy_if(operands, std::back_inserter(varying), [](const View& view) {
    const int64_t count = view.without_repeats().numel();
    return !view.is_constant() || (count > 1 && (view.strides.back() != 1 || count > view.sizes.back()));
  });
  for (const View& view : varying) {
    if (view.encoding.has_bytes()) fill_holes(binder, view);
  }
  const std::optional<Holes> holes = varying.empty() ? std::nullopt : common_holes(binder, varying);
  if (!holes) return false;

  const Dims& sizes = operands.front().sizes;
  c10::SmallVector<std::pair<Matrix, bool>, 3> matrices;  // And whether a row is one number.
  for (const View& view : operands)
    matrices.emplace_back(Matrix::at(view, holes->matrix.rows, sizes.back(), view.strides[view.rank() - 2]),
                          view.strides.back() != 1);
  const Matrix out = as_matrix(binder, binder.allocate_result(result, sizes, row_major(std::ssize(sizes))));
  const auto count = static_cast<double>(out.rows * out.columns);
  binder.add_step({"elementwise", count}, Tasks(binder.threads_for(count / 2), {out.rows}),
                  [=, &formula](const Frame& frame, const Task& task) {
                    for (const kernels::Range run : written_runs(frame, holes, task.rows)) {
                      std::array<kernels::Operand, 3> rows;
                      for (size_t i = 0; i < matrices.size(); ++i)
                        rows.at(i) = {frame.floats(matrices[i].first).from(run.begin), matrices[i].second};
                      kernels::apply(formula, rows, frame.floats(out).from(run.begin), run.size(), out.columns);
                    }
                  });
  leave_holes(binder, out, *holes);
  return true;
}

bool bind_elementwise(Binder& binder, const Arithmetic& arithmetic, const Value& result) {
  const Arithmetic::Operands operands = arithmetic.operands(binder);
  if (operands.empty()) return false;
  if (binder.has_holes() && bind_around_holes(binder, arithmetic.formula(), operands, result)) return true;
  const Dims order = common_order(operands);
  const View out = binder.allocate_result(result, operands.front().sizes, order, binder.encoding_for(result));
  const Walk::Views views = aligned_with(binder, out, order, operands);
  const Walk walk(views);
  const auto count = static_cast<double>(out.numel());
  const bool has_bytes = std::ranges::any_of(views, [](const View& view) { return view.encoding.has_bytes(); });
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

TRACEFOLD_REGISTER_LOWERING(elementwise,
                            .ops = {Op::Add,       Op::Sub,   Op::WeightedSum, Op::Mul,         Op::Div,
                                    Op::BatchNorm, Op::Prelu, Op::Clamp,       Op::LeakyRelu,   Op::Sigmoid,
                                    Op::Tanh,      Op::Mish,  Op::Hardswish,   Op::Hardsigmoid, Op::Silu,
                                    Op::Gelu,      Op::Min,   Op::Max,         Op::Pow,         Op::Sqrt,
                                    Op::Rsqrt},
                            .aten = "abs", .keeps_holes = true);

}  // namespace
}  // namespace tracefold::runtime
