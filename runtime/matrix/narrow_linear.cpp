// A linear layer on floats, whose weight is held in fewer bits.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>
#include <tracefold/runtime/elementwise/epilogue.h>
#include <tracefold/runtime/weights/narrow_weight.h>

namespace tracefold::runtime {
namespace {

Tasks tasks_for(const Binder& binder, const kernels::NarrowMatrix& weight, int64_t rows) {
  constexpr int64_t kLeastRowsOfCost = 4;  // With fewer, reading the weights takes the time.
  const auto products = static_cast<double>(std::max(rows, kLeastRowsOfCost) * weight.outputs * weight.inputs);
  return {binder.threads_for(products / static_cast<double>(2 * kernels::lanes())),
          {rows, kLeastRowsOfCost},
          {weight.outputs, weight.width},
          kCostOfLoad};
}

bool bind_narrow_linear(Binder& binder, const Expr& layer, const kernels::NarrowMatrix& weight, Epilogue epilogue,
                        const Value& result) {
  const View* x = binder.floats(*layer.operand(0));
  const auto bias = Parameter::of(binder, *layer.operand(2), weight.outputs);
  if (x == nullptr || x->rank() == 0 || x->sizes.back() != weight.inputs || !bias) return false;
  Dims sizes = x->sizes;
  sizes.back() = weight.outputs;
  if (!epilogue.fits(binder, sizes)) return false;

  if (epilogue.addend != nullptr)
    epilogue.addend_rows = as_matrix(binder, as_floats(binder, *binder.view(*epilogue.addend)));
  const Matrix in = as_matrix(binder, as_floats(binder, *x));
  const Matrix out = as_matrix(binder, binder.allocate_result(result, sizes, row_major(x->rank())));
  const Tasks tasks = tasks_for(binder, weight, in.rows);
  const Matrix scratch = binder.allocate_scratch(tasks, kernels::narrow_scratch_floats(weight, tasks.most_rows()));
  constexpr std::array kNames{"bf16 weights", "f16 weights", "int8 weights", "int4 weights"};
  binder.add_step({kNames.at(static_cast<size_t>(weight.format)),
                   2.0 * static_cast<double>(in.rows * weight.outputs * weight.inputs), true},
                  tasks, [in, out, scratch, epilogue, &weight, bias = *bias](const Frame& frame, const Task& task) {
                    const int64_t first = task.rows.begin;
                    kernels::narrow_gemm(frame.floats(in).from(first), task.rows.size(), weight, task.columns,
                                         bias.at(frame), epilogue.at(frame).from(first),
                                         frame.floats(out).from(first), frame.floats(scratch)[task.index]);
                  });
  return true;
}

Bind narrow_linear(Parts& parts, const Shared& shared) {
  const Expr& layer = parts.advance();
  const NarrowWeight* weight = shared.weights.narrow(*layer.operand(1));
  if (weight == nullptr) return {};
  const Epilogue epilogue = Epilogue::take(parts);
  return [&layer, weight, epilogue, &result = parts.result()](Binder& binder) {
    return bind_narrow_linear(binder, layer, weight->matrix(), epilogue, result);
  };
}

TRACEFOLD_REGISTER_LOWERING(narrow_linear, .ops = {Op::Linear});

}  // namespace
}  // namespace tracefold::runtime
