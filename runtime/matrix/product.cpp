#include <tracefold/runtime/matrix/product.h>

#include <tracefold/runtime/matrix/arithmetic.h>

namespace tracefold::runtime {

using kernels::Range;

namespace {

// The runs of flagged rows for a task that has this share of all rows, and so gets that share of the flagged ones.
std::vector<Range> flagged_runs(std::span<const uint8_t> flags, Range share) {
  const int64_t flagged = std::ranges::count(flags, 1);
  const Range mine{flagged * share.begin / std::ssize(flags), flagged * share.end / std::ssize(flags)};
  std::vector<Range> runs;
  for (int64_t row = 0, seen = 0; seen < mine.end; ++row) {
    if (flags[row] == 0 || seen++ < mine.begin) continue;
    if (runs.empty() || runs.back().end < row) runs.push_back({row, row});
    ++runs.back().end;
  }
  return runs;
}

}  // namespace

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
  constexpr int64_t kLineFloats = kernels::kCacheLine / sizeof(float);
  return prologue_ != nullptr ? kernels::round_up(driver_.block_rows() * driver_.weight().depth, kLineFloats) : 0;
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
    const std::span next(source[block.size()],
                         done > 0 && driver_.has_small_weights(columns) ? block.size() * source.stride : 0);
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

// Short runs make up a block together, and take turns at a few panels while those are in the cache.
void Product::compute_runs(const Frame& frame, const Operands& whole, std::span<const Range> runs,
                           Range columns) const {
  const kernels::PanelLayout& layout = driver_.weight().layout;
  const int64_t shared_width =
      std::max<int64_t>(kernels::kLevel2Bytes / 8 / layout.column_bytes() / layout.width, 1) * layout.width;
  while (!runs.empty()) {
    size_t count = 1;
    for (int64_t rows = runs.front().size();
         count < runs.size() && rows + runs[count].size() <= driver_.block_rows();)
      rows += runs[count++].size();
    const int64_t width = count == 1 || driver_.scratch_floats(1) > 0 ? columns.size() : shared_width;
    for (int64_t column = columns.begin; column < columns.end; column += width) {
      for (const Range run : runs.first(count))
        compute(frame, {whole.in, run, run.begin, whole.out.from(run.begin), whole.scratch},
                {column, std::min(column + width, columns.end)});
    }
    runs = runs.subspan(count);
  }
}

void Product::add_step_for_flagged(Binder& binder, std::string name, const View& flags, const Matrix& in,
                                   const Destination& destination) const {
  const Tasks tasks = driver_.split(binder, in.rows);
  const Matrix scratch = binder.allocate_scratch(tasks, scratch_floats(in.rows));
  binder.add_step(driver_.work(std::move(name), in.rows), tasks,
                  [product = *this, flags, in, destination, scratch](const Frame& frame, const Task& task) {
                    const std::span bytes(static_cast<const uint8_t*>(frame.start(flags)), in.rows);
                    const Operands whole{.in = frame.cells(in),
                                         .out = destination.at(frame),
                                         .scratch = frame.floats(scratch)[task.index]};
                    product.compute_runs(frame, whole, flagged_runs(bytes, task.rows), task.columns);
                  });
}

}  // namespace tracefold::runtime
