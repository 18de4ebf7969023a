#include <tracefold/runtime/matrix/product.h>

#include <tracefold/runtime/matrix/arithmetic.h>

namespace tracefold::runtime {

using kernels::Range;

Product::Product(const PackedLayer& layer, const kernels::Encoding& input, int64_t rows,
                 std::shared_ptr<const Prologue> prologue)
    : Product(layer, input.has_bytes() ? &IntegerProduct::of(layer) : nullptr, input, rows) {
  prologue_ = std::move(prologue);
}

Product::Product(const PackedLayer& layer, const IntegerProduct* integers, const kernels::Encoding& input,
                 int64_t rows)
    : driver_(fastest_driver(layer, integers != nullptr ? integers->driver : layer.driver(), rows)),
      requantizer_(integers != nullptr ? integers->packed.requantizer(input) : Requantizer()) {}

// The driver's own scratch memory follows it.
int64_t Product::prologue_floats() const {
  return prologue_ != nullptr
             ? kernels::round_up(driver_.block_rows() * driver_.weight().depth, kernels::kLineFloats)
             : 0;
}

int64_t Product::scratch_floats(int64_t rows) const { return prologue_floats() + driver_.scratch_floats(rows); }

void Product::load_block(const Frame& frame, kernels::Rows<const float> in, Range pixels, float* block) const {
  const int64_t depth = driver_.weight().depth;
  for (int64_t done = 0; done < pixels.size();) {
    const int64_t image = (pixels.begin + done) / prologue_->rows_of_image;
    const int64_t count = std::min(pixels.end, (image + 1) * prologue_->rows_of_image) - pixels.begin - done;
    std::array<kernels::Operand, 3> operands{{{in.from(done)}}};
    for (size_t i = 0; i < prologue_->operands.size(); ++i) {
      const auto& [matrix, is_one_number] = prologue_->operands[i];
      operands.at(i + 1) = {{frame.floats(matrix)[image], 0}, is_one_number};
    }
    kernels::apply(prologue_->formula, operands, {block + (done * depth), depth}, count, depth);
    done += count;
  }
}

void Product::compute(const Frame& frame, const Operands& operands, Range columns) const {
  const auto& [in, rows, first_pixel, out, scratch] = operands;
  if (prologue_ == nullptr) return driver_.run(in, rows, columns, requantizer_(out), scratch);
  const int64_t depth = driver_.weight().depth;
  kernels::RowTable table;
  driver_.for_blocks(rows, [&](Range block) {
    const int64_t done = block.begin - rows.begin;
    const kernels::Rows<const float> source = in.floats().from(block.begin);
    load_block(frame, source, {first_pixel + done, first_pixel + done + block.size()}, scratch);
    const bool fetches = done > 0 && driver_.has_small_weights(columns);
    const std::span next(source[block.size()],
                         fetches ? std::min(block.size(), rows.end - block.end) * source.stride : 0);
    driver_.multiply(kernels::rows_of({scratch, depth}, depth, {0, block.size()}, table), columns, out.from(done),
                     scratch + prologue_floats(), next);
  });
}

void Product::add_step(Binder& binder, std::string name, const Matrix& in, const Destination& destination) const {
  const Tasks tasks = driver_.split_in_pieces(binder, in.rows, /*keeps_rows_whole=*/prologue_ != nullptr);
  const Matrix scratch = binder.allocate_scratch(tasks, scratch_floats(tasks.most_rows()));
  binder.add_step(driver_.work(std::move(name), in.rows), tasks,
                  [product = *this, in, destination, scratch](const Frame& frame, const Task& task) {
                    const int64_t first = task.rows.begin;
                    product.compute(frame,
                                    {frame.cells(in), task.rows, first, destination.at(frame).from(first),
                                     frame.floats(scratch)[task.index]},
                                    task.columns);
                  });
}

// Their results should stay in the second-level cache, if enough of them do.
int64_t Product::gathered_rows() const {
  constexpr int64_t kStep = 96;  // Whole tiles of any kernel.
  const int64_t fitting = kernels::kLevel2Floats / 2 / driver_.weight().layout.columns / kStep * kStep;
  return std::min(std::max(fitting, kStep), driver_.block_rows());
}

// The runs are one block. Their sums pass through the scratch memory, after the driver's own.
void Product::compute_gathered(const Operands& whole, std::span<const Range> runs, Range columns) const {
  const kernels::Output& out = whole.out;
  kernels::RowTable table;
  std::array<float, kernels::kMostBlockRows> scales{};
  kernels::RowBlock block = kernels::rows_of(whole.in, driver_.weight().depth, {}, table);
  size_t count = 0;
  for (const Range run : runs) {
    for (int64_t row = run.begin; row < run.end; ++row, ++count) {
      table.starts.at(count) = whole.in.from(row).data;
      if (out.row_scales != nullptr) scales.at(count) = out.row_scales[row];
    }
  }
  block.starts = std::span(table.starts).first(count);
  kernels::Rows<float> sums{whole.scratch + driver_.scratch_floats(driver_.block_rows()),
                            driver_.weight().layout.columns};
  driver_.multiply(block, columns,
                   requantizer_({.bias = out.bias,
                                 .row_scales = out.row_scales != nullptr ? scales.data() : nullptr,
                                 .out = kernels::Cells::of(sums)}),
                   whole.scratch);
  for (const Range run : runs) {
    kernels::finish(sums.from(0, columns.begin), out.from(run.begin, columns.begin), run.size(), columns.size());
    sums.data = sums[run.size()];
  }
}

// A long run is computed where it lies. Short ones are packed into blocks, so that they read the weights together.
void Product::compute_runs(const Operands& whole, std::span<const Range> runs, Range columns) const {
  const int64_t most = gathered_rows();
  c10::SmallVector<Range, 32> waiting;
  int64_t room = most;
  for (Range run : runs) {
    if (run.size() >= most || runs.size() == 1) {
      driver_.run(whole.in, run, columns, requantizer_(whole.out.from(run.begin)), whole.scratch);
      continue;
    }
    while (run.size() > 0) {
      const int64_t taken = std::min(room, run.size());
      waiting.push_back({run.begin, run.begin + taken});
      run.begin += taken;
      room -= taken;
      if (room > 0) continue;
      compute_gathered(whole, std::exchange(waiting, {}), columns);
      room = most;
    }
  }
  if (!waiting.empty()) compute_gathered(whole, waiting, columns);
}

void Product::add_step_around(Binder& binder, std::string name, const Holes& holes, const Matrix& in,
                              const Destination& destination) const {
  const Tasks tasks = driver_.split(binder, in.rows);
  const Matrix scratch = binder.allocate_scratch(
      tasks, driver_.scratch_floats(driver_.block_rows()) + (gathered_rows() * destination.out.columns));
  binder.add_step(driver_.work(std::move(name), in.rows), tasks,
                  [product = *this, holes = std::optional(holes), in, destination, scratch](const Frame& frame,
                                                                                            const Task& task) {
                    const Operands whole{.in = frame.cells(in),
                                         .out = destination.at(frame),
                                         .scratch = frame.floats(scratch)[task.index]};
                    product.compute_runs(whole, written_runs(frame, holes, task.rows), task.columns);
                  });
}

}  // namespace tracefold::runtime
