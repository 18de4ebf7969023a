#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/elementwise/arithmetic.h>
#include <tracefold/runtime/plan/walk.h>

namespace tracefold::runtime {
namespace {

bool bind_elementwise(Binder& binder, const Arithmetic& arithmetic, const Value& result) {
  const Arithmetic::Operands operands = arithmetic.operands(binder);
  if (operands.empty()) return false;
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
                            .aten = "abs");

}  // namespace
}  // namespace tracefold::runtime
