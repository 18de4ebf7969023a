// A product of two batches of matrices, neither of which is a weight. The right one is packed a panel at a time,
// which then stays in cache while the rows of the left one pass over it.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/matrix/batches.h>
#include <tracefold/runtime/matrix/driver.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;

View with_batch(const View& matrices, Dims batch) {
  batch.append(matrices.sizes.end() - 2, matrices.sizes.end());
  return matrices.broadcast_to(batch);
}

MatrixDriver driver_for(const kernels::MicroKernel& kernel, const float* panels, int64_t depth, int64_t columns) {
  return {kernel,
          {{columns, depth, sizeof(float), kernel.panel_width, kernel.last_width_step},
           reinterpret_cast<const std::byte*>(panels),
           depth}};
}

// The task's rows are counted over the batch. The driver is for one panel.
void multiply(const Frame& frame, const Task& task, const View& left, const View& right, const Matrix& out,
              const MatrixDriver& driver, float* panel) {
  const int64_t height = left.sizes[left.rank() - 2];
  for_each_matrix(task.rows, height, [&](int64_t index, Range rows) {
    const kernels::Rows<float> a = matrix_of(frame, left, index);
    if (is_read_in_place(right, height)) {
      const int64_t step = right.strides.back();
      for (int64_t row = rows.begin; row < rows.end; ++row)
        kernels::vector_product(a[row], matrix_of(frame, right, index).from(0, task.columns.begin * step), step,
                                frame.floats(out)[(index * height) + row] + task.columns.begin, left.sizes.back(),
                                task.columns.size());
      return;
    }
    for (int64_t column = task.columns.begin; column < task.columns.end; column += kernels::panel_width()) {
      const Range columns{column, std::min(column + kernels::panel_width(), task.columns.end)};
      pack_matrix(frame, right, index, columns, panel);
      const kernels::Cells results = frame.cells(out).from((index * height) + rows.begin, column);
      driver.run(kernels::Cells::of(a), rows, {0, columns.size()}, {.out = results});
    }
  });
}

bool bind_matmul(Binder& binder, const Expr& expr) {
  constexpr int64_t kLeastColumns = 4;  // With fewer, most lanes would idle for many rows.
  const View* a = binder.floats(*expr.operand(0));
  const View* b = binder.floats(*expr.operand(1));
  if (a == nullptr || b == nullptr || a->rank() < 2 || b->rank() < 2 || a->sizes.back() != b->sizes[b->rank() - 2])
    return false;
  const auto batch = broadcast_sizes(c10::IntArrayRef(a->sizes).slice(0, a->rank() - 2),
                                     c10::IntArrayRef(b->sizes).slice(0, b->rank() - 2));
  if (!batch || (b->sizes.back() < kLeastColumns && a->sizes[a->rank() - 2] > kernels::kMostBlockRows))
    return false;

  View left = as_floats(binder, *a);
  left = with_batch(left.strides.back() == 1 ? left : as_dense(binder, left, row_major(left.rank())), *batch);
  const View right = with_batch(as_floats(binder, *b), *batch);
  Dims sizes = left.sizes;
  sizes.back() = right.sizes.back();
  const Matrix out = as_matrix(binder, binder.allocate_result(*expr.result(), sizes, row_major(left.rank())));

  const kernels::MicroKernel& kernel = plain_float_kernel();
  const int64_t depth = left.sizes.back();
  const MatrixDriver whole = driver_for(kernel, nullptr, depth, out.columns);
  const Tasks tasks = whole.split(binder, out.rows);
  const Matrix scratch = binder.allocate_scratch(tasks, depth * kernel.panel_width);
  binder.add_step(whole.work("matmul", out.rows), tasks,
                  [left, right, out, scratch, depth, &kernel](const Frame& frame, const Task& task) {
                    float* panel = frame.floats(scratch)[task.index];
                    multiply(frame, task, left, right, out, driver_for(kernel, panel, depth, kernel.panel_width),
                             panel);
                  });
  return true;
}

Bind matmul(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_matmul(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(matmul, .ops = {Op::Matmul});

}  // namespace
}  // namespace tracefold::runtime
