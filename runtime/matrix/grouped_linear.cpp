// The experts of a mixture. Their weights are packed as those of one wide layer, in any format, and each group of
// rows meets its own columns of that. Which experts have rows changes from call to call, so the tasks share out the
// columns of each.
#include <tracefold/core/support/error.h>
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/matrix/arithmetic.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;

class Experts {
 public:
  Experts(const MatrixDriver& driver, Matrix in, View ends, Matrix out)
      : driver_(driver), in_(std::move(in)), ends_(std::move(ends)), out_(std::move(out)) {}

  int64_t scratch_floats() const {
    return driver_.scratch_floats(in_.rows) + (has_whole_panels() ? 0 : driver_.block_rows() * widest());
  }

  void check(const Frame& frame) const {
    for (int64_t group = 0; group < ends_.numel(); ++group) {
      if (const Range rows = rows_of(frame, group); rows.size() < 0 || rows.end > in_.rows)
        fail("the offsets of a grouped product must not fall, and must lie from 0 to its {} rows", in_.rows);
    }
  }

  void run(const Frame& frame, Range columns, float* scratch) const {
    for (int64_t group = 0; group < ends_.numel(); ++group) {
      driver_.for_blocks(rows_of(frame, group), [&](Range block) {
        multiply(frame, block, {(group * out_.columns) + columns.begin, (group * out_.columns) + columns.end},
                 frame.floats(out_).from(block.begin, columns.begin), scratch);
      });
    }
    for (int64_t row = rows_of(frame, ends_.numel() - 1).end; row < out_.rows; ++row)
      std::fill_n(frame.floats(out_)[row] + columns.begin, columns.size(), 0);
  }

 private:
  int64_t width() const { return driver_.weight().layout.width; }
  bool has_whole_panels() const { return out_.columns % width() == 0; }
  int64_t widest() const { return out_.columns + (2 * width()); }

  Range rows_of(const Frame& frame, int64_t group) const {
    const kernels::Rows<const int32_t> ends{static_cast<const int32_t*>(frame.start(ends_)), ends_.strides.front()};
    return {group > 0 ? *ends[group - 1] : 0, *ends[group]};
  }

  // Columns that begin or end inside a panel pass through the scratch memory, with the rest of that panel.
  void multiply(const Frame& frame, Range rows, Range columns, kernels::Rows<float> out, float* scratch) const {
    kernels::RowTable table;
    const kernels::RowBlock left = kernels::rows_of(frame.cells(in_), in_.columns, rows, table);
    if (has_whole_panels()) return driver_.multiply_part(left, columns, {.out = kernels::Cells::of(out)}, scratch);
    const kernels::PanelLayout& layout = driver_.weight().layout;
    const Range panels{layout.panel_of(columns.begin).begin, layout.panel_of(columns.end - 1).end};
    const kernels::Rows<float> sums{scratch + driver_.scratch_floats(in_.rows), widest()};
    driver_.multiply_part(left, panels, {.out = kernels::Cells::of(sums)}, scratch);
    kernels::copy(sums.from(0, columns.begin - panels.begin), 1, out, rows.size(), columns.size());
  }

  MatrixDriver driver_;
  Matrix in_;
  View ends_;
  Matrix out_;
};

bool bind_experts(Binder& binder, const PackedLayer& layer) {
  const Expr& expr = layer.expr();
  const int64_t groups = expr.attrs<GroupedLinearAttrs>().groups;
  const View* x = binder.floats(*expr.operand(0));
  const View* ends = binder.view(*expr.operand(2));
  if (x == nullptr || x->rank() != 2 || x->sizes.back() != layer.shape().inputs || ends == nullptr ||
      ends->dtype != at::kInt || ends->sizes != Dims{groups} || groups < 1 || layer.shape().outputs % groups != 0)
    return false;

  const Matrix in = as_matrix(binder, as_floats(binder, *x));
  const Matrix out =
      as_matrix(binder, binder.allocate_result(*expr.result(), {in.rows, layer.shape().outputs / groups}, {0, 1}));
  const MatrixDriver driver = fastest_driver(layer, layer.driver(), in.rows);
  const Experts experts(driver, in, *ends, out);
  Work work =
      driver.described({"grouped gemm", 2.0 * static_cast<double>(in.rows * in.columns * out.columns), true});
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())), {1},
                    {out.columns, driver.weight().layout.width});
  const Matrix scratch = binder.allocate_scratch(tasks, experts.scratch_floats());
  std::tie(work.tasks, work.balance) = std::pair(tasks.count(), tasks.balance());
  binder.add_step(std::move(work), [experts, tasks, scratch](const Frame& frame) {
    experts.check(frame);
    tasks.run([&](const Task& task) { experts.run(frame, task.columns, frame.floats(scratch)[task.index]); });
  });
  return true;
}

Bind grouped_linear(Parts& parts, const Shared& shared) {
  const std::optional<PackedLayer> layer = PackedLayer::of(parts.advance(), shared.weights);
  if (!layer) return {};
  return [layer = *layer](Binder& binder) { return bind_experts(binder, layer); };
}

TRACEFOLD_REGISTER_LOWERING(grouped_linear, .ops = {Op::GroupedLinear});

}  // namespace
}  // namespace tracefold::runtime
