#include <tracefold/runtime/convolution/direct.h>

#include <tracefold/runtime/convolution/joined_taps.h>
#include <tracefold/runtime/kernels/fast_paths.h>
#include <tracefold/runtime/matrix/arithmetic.h>
#include <tracefold/runtime/plan/layouts.h>

#include <fmt/ranges.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::Point;
using kernels::Range;
using kernels::volume_of;

void for_points(const Point& sizes, const auto& visit) {
  for (int64_t i = 0; i < volume_of(sizes); ++i)
    visit(Point{i / sizes[2] / sizes[1], i / sizes[2] % sizes[1], i % sizes[2]});
}

// A stride may pass over whole lines, which then need not change their layout. The shape loses that stride.
View without_unread_lines(View x, LayerShape& shape) {
  for (int64_t axis = 2; axis + 1 < x.rank() && !shape.is_transposed; ++axis) {
    kernels::Sweep& sweep = shape.sweeps.at(std::ssize(shape.sweeps) - x.rank() + axis);
    if (sweep.taps > 1 || sweep.pad_begin > 0 || sweep.stride == 1) continue;
    note_taken(kernels::FastPath::PassesOverLines);
    x.sizes[axis] = ceil_div(x.sizes[axis], sweep.stride);
    x.strides[axis] *= std::exchange(sweep.stride, 1);
  }
  return x;
}

// Whether it pays to give each pixel its own taps. A kernel that stands in needs all the taps, and that of small
// groups needs the pixels of a tile close together.
bool is_mostly_padding(const Convolution& convolution, int64_t rows_of_phase) {
  constexpr int64_t kLeastRows = 8;
  constexpr int64_t kMostPixels = 64;
  constexpr double kMostShare = 0.6;
  const LayerShape& shape = convolution.shape();
  const int64_t pixels = volume_of(convolution.out);
  return !shape.is_transposed && !shape.has_small_groups() && pixels <= kMostPixels &&
         rows_of_phase >= kLeastRows && !is_reduced(convolution.layer.expr().precision()) &&
         convolution.share_inside() < kMostShare;
}

std::string direct_name(const LayerShape& shape, const View& x) {
  const Point taps = shape.taps();
  return fmt::format("{}{}{}conv {}", x.encoding.has_bytes() ? "int8 " : "", shape.groups > 1 ? "grouped " : "",
                     shape.is_transposed ? "transposed " : "",
                     fmt::join(std::span(taps).last(std::max<size_t>(shape.spatial_rank, 2)), "x"));
}

}  // namespace

Direct::Direct(Binder& binder, const Convolution& convolution, const View& x, Use use)
    : images_(convolution.images), out_sizes_(convolution.out), padding_(convolution.layer.padding(x.encoding)) {
  const IntegerProduct* integers = x.encoding.has_bytes() ? &IntegerProduct::of(convolution.layer) : nullptr;
  MatrixDriver plain = integers != nullptr ? integers->driver : convolution.layer.driver();
  LayerShape shape = integers != nullptr ? integers->shape : convolution.shape();
  // On bytes, the shape may have other groups than the layer.
  const int64_t joinable = integers != nullptr ? shape.joined_taps(x.encoding.format) : joined_taps(convolution);
  const int64_t joined = use == Use::Plain ? 1 : joinable;
  View input = use == Use::Step && !x.has_channels_last() ? without_unread_lines(x, shape) : x;
  if (joined > 1) {
    input = join_taps(binder, input, out_sizes_[2], shape);
    MatrixDriver::Weight weight = plain.weight();
    weight.group_inputs = input.numel() / shape.groups;
    plain = {plain.kernel(), weight};
  }
  in_ = as_pixels(binder, input);

  for (size_t axis = 0; axis < strides_.size(); ++axis)
    (shape.is_transposed ? steps_ : strides_).at(axis) = shape.sweeps.at(axis).stride;
  const int64_t pixels_of_phase = joined > 1 ? out_sizes_[2] : 1;  // Joined taps hold their padding.
  if (use == Use::Step && integers == nullptr && is_mostly_padding(convolution, images_ * pixels_of_phase)) {
    note_taken(kernels::FastPath::GoesByPixel);
    steps_ = {out_sizes_[0], out_sizes_[1], out_sizes_[2] / pixels_of_phase};
  }
  const kernels::Volumes in{{nullptr, in_.stride}, spatial_sizes(input.sizes), shape.inputs};
  for_points(steps_, [&](const Point& first) { add_phase(first, shape, in, plain); });
  for (auto& [first, windows, padding, driver, requantizer] : phases_) {
    const int64_t rows = images_ * volume_of(windows.counts());
    if (use != Use::Plain)
      driver = fastest_driver(convolution.layer, plain, rows, {windows.segments(), in.channels, padding});
    if (integers != nullptr) requantizer = integers->packed.requantizer(in_.encoding, windows.segments());
  }
}

void Direct::add_phase(const Point& first, const LayerShape& shape, const kernels::Volumes& in,
                       const MatrixDriver& plain) {
  Point counts{};
  for (size_t axis = 0; axis < first.size(); ++axis)
    counts.at(axis) = ceil_div(out_sizes_.at(axis) - first.at(axis), steps_.at(axis));
  if (volume_of(counts) == 0) return;

  const int64_t rows_of_tap = plain.weight().layout.units / volume_of(shape.taps());
  std::vector<kernels::Tap> taps;
  int64_t inside = 0;
  for_points(shape.taps(), [&](const Point& tap) {
    Point shift{};
    Point reached{};
    for (size_t axis = 0; axis < shift.size(); ++axis) {
      const kernels::Sweep& sweep = shape.sweeps.at(axis);
      const int64_t reach = tap.at(axis) * sweep.dilation;
      const int64_t distance =
          shape.is_transposed ? first.at(axis) - sweep.first(0) - reach : sweep.first(first.at(axis)) + reach;
      const int64_t step = shape.is_transposed ? sweep.stride : 1;
      shift.at(axis) = distance / step;
      reached.at(axis) = count_inside(shift.at(axis), strides_.at(axis), counts.at(axis), in.sizes.at(axis));
      if (distance % step != 0 || reached.at(axis) == 0) return;
    }
    inside += volume_of(reached);
    taps.push_back({shift, shape.index_of(tap) * rows_of_tap});
  });
  // A tap beyond the input leaves the bias.
  if (taps.empty()) taps.push_back({{in.sizes[0], 0, 0}, 0});
  const double padding = 1 - (real(inside) / real(volume_of(counts) * std::ssize(taps)));
  phases_.emplace_back(first, kernels::Windows(in, counts, strides_, taps), padding, plain);
}

// With several phases, a block of results comes first in the scratch memory.
int64_t Direct::result_floats() const {
  const int64_t floats = driver().block_rows() * driver().weight().layout.columns;
  return volume_of(steps_) > 1 ? kernels::round_up(floats, kernels::kLineFloats) : 0;
}

int64_t Direct::scratch_floats() const {
  int64_t most = 0;
  for (const Phase& phase : phases_)
    most = std::max(most, phase.driver.scratch_floats(images_ * volume_of(phase.windows.counts())));
  return result_floats() + most;
}

void Direct::multiply(const Frame& frame, const Phase& phase, Range rows, Range columns, const kernels::Output& out,
                      float* scratch) const {
  kernels::RowTable table;
  phase.driver.for_blocks(rows, [&](Range block) {
    phase.driver.multiply(phase.windows.locate(frame.cells(in_), padding_, block, table), columns,
                          phase.requantizer(out.from(block.begin - rows.begin)), scratch);
  });
}

// The phases take turns at a block of the input.
void Direct::compute_phases(const Frame& frame, const Task& task, const kernels::Output& out,
                            float* scratch) const {
  const kernels::Rows<float> results{scratch, driver().weight().layout.columns};
  driver().for_blocks(task.rows, [&](Range block) {
    for (const Phase& phase : phases_) {
      const Range rows{block.begin, std::min(block.end, images_ * volume_of(phase.windows.counts()))};
      if (rows.size() <= 0) continue;
      multiply(frame, phase, rows, task.columns, {.bias = out.bias, .out = kernels::Cells::of(results)},
               scratch + result_floats());
      scatter(phase, rows, task.columns, results, out);
    }
  });
}

// A line of results at a time.
void Direct::scatter(const Phase& phase, Range rows, Range columns, kernels::Rows<float> results,
                     const kernels::Output& out) const {
  const auto [depth, height, width] = phase.windows.counts();
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t line = row / width;
    Point place{line / height % depth, line % height, row % width};
    const int64_t count = std::min(rows.end - row, width - place[2]);
    for (size_t axis = 0; axis < place.size(); ++axis)
      place.at(axis) = phase.first.at(axis) + (place.at(axis) * steps_.at(axis));
    kernels::Output here =
        out.from(kernels::Volumes{.sizes = out_sizes_}.pixel_at(line / height / depth, place), columns.begin);
    here.out.stride *= steps_[2];
    here.addend.stride *= steps_[2];
    kernels::finish(results.from(row - rows.begin, columns.begin), here, count, columns.size());
    row += count;
  }
}

void Direct::add_step(Binder& binder, Work work, const Destination& destination) const {
  const Tasks tasks = driver().split_in_pieces(binder, images_ * volume_of(phases_.front().windows.counts()));
  const Matrix scratch = binder.allocate_scratch(tasks, scratch_floats());
  binder.add_step(driver().described(std::move(work)), tasks,
                  [=, direct = *this](const Frame& frame, const Task& task) {
                    const kernels::Output out = destination.at(frame);
                    float* own = frame.floats(scratch)[task.index];
                    if (volume_of(direct.steps_) > 1) return direct.compute_phases(frame, task, out, own);
                    direct.compute(frame, task.rows, task.columns, out.from(task.rows.begin), own);
                  });
}

void add_direct_step(Binder& binder, const Convolution& convolution, const View& x, const Destination& destination,
                     std::shared_ptr<const Prologue> prologue) {
  std::string name = direct_name(convolution.shape(), x);
  if (!convolution.shape().is_pointwise())
    return Direct(binder, convolution, x, Direct::Use::Step)
        .add_step(binder, convolution.work(std::move(name)), destination);
  const Matrix in = as_pixels(binder, x);
  Product(convolution.layer, x.encoding, in.rows, std::move(prologue))
      .add_step(binder, std::move(name), in, destination);
}

}  // namespace tracefold::runtime
