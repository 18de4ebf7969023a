#include <tracefold/runtime/matrix/product.h>

#include <tracefold/runtime/kernels/caches.h>
#include <tracefold/runtime/kernels/matrix/sparse_gemm.h>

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

const float* padded_vector(const Value& vector, int64_t count, const Weights& weights) {
  return weights.derived<float>(
      vector, fmt::format("padded from {}", count), kernels::round_up(count, kernels::lanes()), [&](float* floats) {
        if (vector.is_constant_tensor())
          std::copy_n(vector.tensor().contiguous().const_data_ptr<float>(), count, floats);
      });
}

const float* zeros_for(const Expr& conv, const Weights& weights) {
  const auto& attrs = conv.attrs<ConvAttrs>();
  const Value& weight = *conv.operand(1);
  const int64_t channels = attrs.transposed ? weight.tensor().size(0) : weight.tensor().size(1) * attrs.groups;
  return weights.derived<float>(weight, fmt::format("{} zeros", channels),
                                kernels::round_up(channels, kernels::lanes()), [](float* /*zeros*/) {});
}

PackedLayer::PackedLayer(const Expr& expr, const Weights& weights)
    : expr_(&expr),
      weights_(&weights),
      outputs_(expr.operand(1)->tensor().size(0)),
      inputs_(expr.operand(1)->tensor().size(1)),
      weight_count_(expr.operand(1)->tensor().numel()),
      panels_(weights.integers(expr) == nullptr ? weights.packed(expr) : nullptr),
      bias_(padded_vector(*expr.operand(2), outputs_, weights)) {}

Product::Product(const PackedLayer& layer, PatchLayout<float> patches, std::shared_ptr<const Prologue> prologue)
    : bias_(layer.bias()),
      may_skip_zeros_(layer.weights().is_finite(layer.expr())),
      patches_(std::move(patches)),
      driver_(kFloatKernel, layer.panels(), patches_.depth(), layer.outputs()),
      prologue_(std::move(prologue)) {}

void Product::load_block(const Frame& frame, kernels::Rows<const float> in, Range pixels, float* block) const {
  const int64_t depth = driver_.depth();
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
  driver_.run(operands.rows, columns, [&](Range rows, const void* panels) {
    const int64_t done = rows.begin - operands.rows.begin;
    kernels::Patches patches = patches_.at(operands.in);
    if (prologue_ != nullptr) {
      const int64_t first = operands.first_pixel + done;
      const kernels::Rows<const float> source{operands.in + (rows.begin * patches.pixel_step), patches.pixel_step};
      load_block(frame, source, {first, first + rows.size()}, operands.scratch);
      patches = {operands.scratch, driver_.depth(), driver_.depth()};
      if (done > 0) patches.source_ahead = {source[rows.size()], source[2 * rows.size()]};
      rows = {0, rows.size()};
    }
    kernels::choose_gemm<kernels::Patches>(may_skip_zeros_)(
        patches, rows, static_cast<const float*>(panels), columns.size(), bias_ + columns.begin,
        operands.epilogue.from(done, columns.begin), operands.out.from(done, columns.begin));
  });
}

void Product::add_step(Binder& binder, std::string name, const Matrix& in, const Epilogue& epilogue,
                       const Matrix& out) const {
  const Tasks tasks = driver_.split_in_pieces(binder, out.rows, /*keeps_rows_whole=*/prologue_ != nullptr);
  const Matrix scratch = prologue_ != nullptr ? binder.allocate_scratch(tasks, scratch_floats()) : Matrix();
  binder.add_step(driver_.work(std::move(name), out.rows), tasks,
                  [product = *this, in, epilogue, out, scratch](const Frame& frame, const Task& task) {
                    const int64_t first = task.rows.begin;
                    product.compute(frame,
                                    {frame.floats(in).data, task.rows, first, epilogue.at(frame).from(first),
                                     frame.floats(out).from(first), frame.floats(scratch)[task.index]},
                                    task.columns);
                  });
}

// Short runs make up a block together, and take turns at a few panels while those are in the cache.
void Product::compute_runs(const Frame& frame, const Operands& whole, std::span<const Range> runs,
                           Range columns) const {
  const int64_t panel = kernels::panel_width();
  const int64_t shared_width = std::max(kLevel2Floats / 8 / driver_.depth() / panel, int64_t{1}) * panel;
  while (!runs.empty()) {
    size_t count = 1;
    for (int64_t rows = runs.front().size();
         count < runs.size() && rows + runs[count].size() <= driver_.block_rows();)
      rows += runs[count++].size();
    const int64_t width = count == 1 ? columns.size() : shared_width;
    for (int64_t column = columns.begin; column < columns.end; column += width) {
      for (const Range run : runs.first(count))
        compute(frame, {whole.in, run, run.begin, whole.epilogue.from(run.begin), whole.out.from(run.begin)},
                {column, std::min(column + width, columns.end)});
    }
    runs = runs.subspan(count);
  }
}

void Product::add_step_for_flagged(Binder& binder, const View& flags, const Matrix& in, const Epilogue& epilogue,
                                   const Matrix& out) const {
  binder.add_step(driver_.work("gemm of needed rows", out.rows), driver_.split(binder, out.rows),
                  [product = *this, flags, in, epilogue, out](const Frame& frame, const Task& task) {
                    const std::span bytes(static_cast<const uint8_t*>(frame.start(flags)), out.rows);
                    const Operands whole{
                        .in = frame.floats(in).data, .epilogue = epilogue.at(frame), .out = frame.floats(out)};
                    product.compute_runs(frame, whole, flagged_runs(bytes, task.rows), task.columns);
                  });
}

}  // namespace tracefold::runtime
