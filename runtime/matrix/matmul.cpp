// A product of two batches of matrices, neither of which is a weight. The right one is packed some panels at a
// time, which then stay in cache while the rows of the left one pass over them.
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

// The tasks' rows are counted over the batch.
class BatchProduct {
 public:
  BatchProduct(View left, View right, Matrix out)
      : left_(std::move(left)),
        right_(std::move(right)),
        out_(std::move(out)),
        kernel_(&plain_float_kernel(kernels::panel_width_for(depth(), out_.columns))),
        is_unpacked_(is_better_unpacked()) {}

  /// For so many of the columns.
  MatrixDriver driver(int64_t columns, const float* panels = nullptr) const {
    return {*kernel_,
            {.layout = float_panels(*kernel_, depth(), columns),
             .panels = reinterpret_cast<const std::byte*>(panels),
             .depth = depth(),
             .is_in_scratch = true}};
  }

  int64_t scratch_floats() const { return is_unpacked_ ? 0 : depth() * columns_at_once(); }

  void run(const Frame& frame, const Task& task, float* scratch) const {
    const int64_t step = right_.strides.back();
    const int64_t width = is_unpacked_ ? out_.columns : columns_at_once();
    void* left = frame.start(left_);
    void* right = frame.start(right_);
    const kernels::Rows<float> out = frame.floats(out_);
    for (int64_t column = task.columns.begin; column < task.columns.end; column += width) {
      const int64_t columns = std::min(width, task.columns.end - column);
      const MatrixDriver driver = this->driver(columns, scratch);
      for_each_matrix(task.rows, height(), [&](int64_t index, Range rows) {
        const kernels::Rows<float> a = matrix_of(left, left_, index).from(rows.begin);
        const kernels::Rows<float> b = matrix_of(right, right_, index).from(0, column * step);
        const kernels::Rows<float> results = out.from((index * height()) + rows.begin, column);
        if (is_times_vector())  // The transpose of the result is a row.
          return kernels::multiply_unpacked({b, {a.data, 1}, a.stride, results, 1, depth(), rows.size()});
        if (is_unpacked_) return kernels::multiply_unpacked({a, b, step, results, rows.size(), depth(), columns});
        pack_matrix(b, step, driver.weight().layout, scratch);
        driver.run(kernels::Cells::of(a), {0, rows.size()}, {0, columns}, {.out = kernels::Cells::of(results)});
      });
    }
  }

 private:
  int64_t height() const { return left_.sizes[left_.rank() - 2]; }
  int64_t depth() const { return left_.sizes.back(); }

  bool has_contiguous_rows() const { return right_.strides.back() == 1; }
  bool is_times_vector() const { return out_.columns == 1 && right_.strides[right_.rank() - 2] == 1; }

  // Packing does not pay for few rows, short sums or a tiny matrix, and it is slow for one that comes from memory.
  bool is_better_unpacked() const {
    constexpr int64_t kMostTinyElements = 256;
    constexpr int64_t kMostShortSum = 4;
    if (is_times_vector()) return true;
    // Long sums with few columns need their terms side by side.
    if (kernel_->is_for_few_columns && depth() > 2 * kMostShortSum) return false;
    if (!has_contiguous_rows()) return has_contiguous_axis(right_) && height() <= kernels::kFewRows;
    const int64_t elements = depth() * out_.columns;
    const int64_t few_rows = (elements > kernels::kLevel2Floats / 4 ? 6 : 2) * kernels::kFewRows;
    return depth() <= kMostShortSum || elements <= kMostTinyElements || height() <= few_rows;
  }

  // As many whole panels as count as a small weight. But memory is slow unless a page of each row is read at once.
  int64_t columns_at_once() const {
    constexpr int64_t kPageFloats = 1024;
    constexpr int64_t kMostFloats = 1 << 20;
    const int64_t width = kernel_->panel_width;
    const int64_t of_row = has_contiguous_rows() ? std::min(kPageFloats, kMostFloats / depth()) : 0;
    const int64_t columns = std::max({kernels::kLevel2Floats / 4 / depth(), of_row, width});
    return std::min(columns / width * width, kernels::round_up(out_.columns, width));
  }

  View left_;
  View right_;
  Matrix out_;
  const kernels::MicroKernel* kernel_;
  bool is_unpacked_;
};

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

  const BatchProduct product(left, right, out);
  const MatrixDriver whole = product.driver(out.columns);
  const Tasks tasks = whole.split(binder, out.rows);
  const Matrix scratch = binder.allocate_scratch(tasks, product.scratch_floats());
  binder.add_step(whole.work("matmul", out.rows), tasks, [product, scratch](const Frame& frame, const Task& task) {
    product.run(frame, task, frame.floats(scratch)[task.index]);
  });
  return true;
}

Bind matmul(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_matmul(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(matmul, .ops = {Op::Matmul});

}  // namespace
}  // namespace tracefold::runtime
