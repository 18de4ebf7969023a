// A product of two batches of matrices, neither of which is a weight. The right one is packed a few panels at a
// time, which then stay in cache while the rows of the left one pass over it.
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

// Each element of a column is a dot product. A few of them would leave most lanes of a tile idle.
bool has_few_columns(const View& right) {
  constexpr int64_t kLeastColumns = 4;
  return right.sizes.back() < kLeastColumns;
}

// As many whole panels as stay in the first-level cache, and at least one.
int64_t columns_at_once(int64_t depth) {
  const int64_t width = kernels::panel_width();
  return std::max<int64_t>(kernels::kLevel1Bytes / 2 / int64_t{sizeof(float)} / depth / width, 1) * width;
}

void multiply_by_columns(kernels::Rows<const float> a, kernels::Rows<const float> b, int64_t column_stride,
                         int64_t depth, Range rows, Range columns, kernels::Rows<float> out, float* scratch) {
  float* sums = scratch + depth;
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    for (int64_t k = 0; k < depth; ++k) scratch[k] = b[k][column * column_stride];
    for (int64_t first = rows.begin; first < rows.end; first += kernels::kMostBlockRows) {
      const int64_t count = std::min(kernels::kMostBlockRows, rows.end - first);
      kernels::vector_product(scratch, {a[first], 1}, a.stride, sums, depth, count);
      for (int64_t row = 0; row < count; ++row) out[first + row][column] = sums[row];
    }
  }
}

// The task's rows are counted over the batch. The driver is for the columns that are packed at once.
void multiply(const Frame& frame, const Task& task, const View& left, const View& right, const Matrix& out,
              const MatrixDriver& driver, float* scratch) {
  const int64_t height = left.sizes[left.rank() - 2];
  const int64_t depth = left.sizes.back();
  const int64_t step = right.strides.back();
  for_each_matrix(task.rows, height, [&](int64_t index, Range rows) {
    const kernels::Rows<float> a = matrix_of(frame, left, index);
    const kernels::Rows<float> results = frame.floats(out).from(index * height);
    if (has_few_columns(right))
      return multiply_by_columns(a, matrix_of(frame, right, index), step, depth, rows, task.columns, results,
                                 scratch);
    if (is_read_in_place(right, height)) {
      for (int64_t row = rows.begin; row < rows.end; ++row)
        kernels::vector_product(a[row], matrix_of(frame, right, index).from(0, task.columns.begin * step), step,
                                results[row] + task.columns.begin, depth, task.columns.size());
      return;
    }
    const int64_t width = driver.weight().layout.columns;
    for (int64_t column = task.columns.begin; column < task.columns.end; column += width) {
      const Range columns{column, std::min(column + width, task.columns.end)};
      pack_matrix(frame, right, index, columns, scratch);
      driver.run(kernels::Cells::of(a), rows, {0, columns.size()},
                 {.out = kernels::Cells::of(results.from(rows.begin, column))});
    }
  });
}

bool bind_matmul(Binder& binder, const Expr& expr) {
  const View* a = binder.floats(*expr.operand(0));
  const View* b = binder.floats(*expr.operand(1));
  if (a == nullptr || b == nullptr || a->rank() < 2 || b->rank() < 2 || a->sizes.back() != b->sizes[b->rank() - 2])
    return false;
  const auto batch = broadcast_sizes(c10::IntArrayRef(a->sizes).slice(0, a->rank() - 2),
                                     c10::IntArrayRef(b->sizes).slice(0, b->rank() - 2));
  if (!batch) return false;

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
  const int64_t width = columns_at_once(depth);
  const Matrix scratch = binder.allocate_scratch(tasks, (depth * width) + kernels::kMostBlockRows);
  binder.add_step(whole.work("matmul", out.rows), tasks,
                  [left, right, out, scratch, depth, width, &kernel](const Frame& frame, const Task& task) {
                    float* panels = frame.floats(scratch)[task.index];
                    multiply(frame, task, left, right, out, driver_for(kernel, panels, depth, width), panels);
                  });
  return true;
}

Bind matmul(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_matmul(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(matmul, .ops = {Op::Matmul});

}  // namespace
}  // namespace tracefold::runtime
