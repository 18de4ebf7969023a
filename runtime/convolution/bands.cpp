// Each task owns some rows of the last stage's result, and works down them a band at a time. Every earlier stage
// keeps just the rows that one band needs, in a ring, so no row is computed twice except at the border between two
// tasks.
#include <tracefold/runtime/convolution/bands.h>

#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::Image;
using kernels::Range;

class Bands {
 public:
  Bands(Binder& binder, std::span<const Stage> stages, const View& x, Matrix out)
      : out_(std::move(out)), band_(stages.size() == 1 ? stages.back().out.height : 1) {
    for (const Stage& stage : stages) add(binder, stage, x);
    const auto& direct = links_.front().direct;
    in_ = direct ? direct->input() : as_pixels(binder, x);
    // The highest band whose rings fit well in the second-level cache.
    constexpr int64_t kMostRingFloats = kernels::kLevel2Floats * 3 / 8;
    while (band_ < stages.back().out.height && lay_out_rings(band_ + 1) <= kMostRingFloats) ++band_;
    ring_floats_ = lay_out_rings(band_);
  }

  int64_t scratch_floats() const {
    int64_t most = 0;
    for (const Link& link : links_) {
      if (link.product) most = std::max(most, link.product->scratch_floats(link.stage.out.pixels()));
      if (link.direct) most = std::max(most, link.direct->scratch_floats());
    }
    return ring_floats_ + most;
  }

  // It has the arithmetic of the dense stage that does most.
  Work work() const {
    Work all;
    double most = 0;
    for (const Link& link : links_) {
      Work part = link.stage.work();
      if (link.product) part = link.product->driver().described(part);
      if (link.direct) part = link.direct->driver().described(part);
      all.kernel += (all.kernel.empty() ? "" : " + ") + part.kernel;
      all.flops += part.flops;
      all.is_product = all.is_product || part.is_product;
      if (!part.why_slow.empty()) all.why_slow = part.why_slow;
      if (link.stage.kind == Stage::Kind::Dense && part.flops > most)
        std::tie(most, all.arithmetic) = std::pair(part.flops, part.arithmetic);
    }
    return all;
  }

  // Only a stage that is alone, and works on each channel by itself, may be given some of the channels.
  void run(const Frame& frame, const Task& task, float* scratch) const {
    for_each_matrix(task.rows, links_.back().stage.out.height,
                    [&](int64_t image, Range rows) { run_image(frame, image, rows, task.columns, scratch); });
  }

 private:
  struct Link {
    Stage stage;
    std::optional<Product> product;
    std::optional<Direct> direct;
    kernels::DepthwiseWeights weights{};
    int64_t ring_rows = 0;
    int64_t ring_offset = 0;
  };

  void add(Binder& binder, const Stage& stage, const View& x) {
    Link& link = links_.emplace_back(stage);
    if (stage.is_pointwise()) {
      link.product.emplace(stage.layer, kernels::Encoding(), stage.out.pixels(), stage.prologue);
    } else if (stage.kind == Stage::Kind::Dense) {
      link.direct.emplace(binder, stage.convolution(), x, Direct::Use::Band);
    } else if (stage.kind == Stage::Kind::Depthwise) {
      link.weights = {stage.layer.panels(), stage.layer.bias(), static_cast<const float*>(stage.layer.padding())};
    }
  }

  int64_t lay_out_rings(int64_t rows) {
    int64_t floats = 0;
    for (size_t i = links_.size() - 1; i-- > 0;) {
      const kernels::Sweep& sweep = links_[i + 1].stage.window.y;
      const Extent& extent = links_[i].stage.out;
      rows = links_[i].ring_rows = std::min(extent.height, ((rows - 1) * sweep.stride) + sweep.reach());
      links_[i].ring_offset = std::exchange(
          floats, floats + kernels::round_up(rows * extent.width * extent.channels, kernels::kLineFloats));
    }
    return floats;
  }

  void run_image(const Frame& frame, int64_t image, Range rows, Range channels, float* scratch) const {
    const size_t count = links_.size();
    std::array<Image, kMostStages + 1> images{links_.front().stage.in.image(frame.floats(in_), image)};
    for (size_t i = 0; i + 1 < count; ++i) {
      const Extent& extent = links_[i].stage.out;
      images.at(i + 1) = {scratch + links_[i].ring_offset,
                          extent.height,
                          extent.width,
                          extent.channels,
                          extent.channels,
                          links_[i].ring_rows};
    }
    images.at(count) = links_.back().stage.out.image(frame.floats(out_), image);
    if (count == 1 && links_.front().stage.kind != Stage::Kind::Dense)
      return compute_window(frame, links_.front(), image, images[0], images[1], rows, channels);

    std::array<Range, kMostStages> due{};
    for (int64_t y = rows.begin; y < rows.end; y += band_) {
      due.at(count - 1) = {y, std::min(y + band_, rows.end)};
      for (size_t i = count - 1; i-- > 0;) {
        const kernels::Sweep& sweep = links_[i + 1].stage.window.y;
        const int64_t done = due.at(i).end;
        const Range reader = due.at(i + 1);
        const int64_t end = reader.size() > 0 ? std::clamp(sweep.first(reader.end - 1) + sweep.reach(), done,
                                                           images.at(i + 1).height)
                                              : done;
        due.at(i) = {std::clamp(sweep.first(reader.begin), done, end), end};
      }
      for (size_t i = 0; i < count; ++i)
        compute(frame, links_[i], image, images.at(i), images.at(i + 1), due.at(i), scratch + ring_floats_);
    }
  }

  static void compute_window(const Frame& frame, const Link& link, int64_t image, Image in, Image out, Range rows,
                             Range channels) {
    const Stage& stage = link.stage;
    for (Image* part : {&in, &out})
      std::tie(part->data, part->channels) = std::pair(part->data + channels.begin, channels.size());
    if (stage.kind == Stage::Kind::Pool) return kernels::pool(in, stage.window, pooling_of(*stage.expr), out, rows);
    const auto [taps, bias, zeros] = link.weights;
    kernels::depthwise(
        in, stage.window,
        {taps + (channels.begin * stage.window.y.taps * stage.window.x.taps), bias + channels.begin, zeros},
        stage.epilogue.at(frame).from(image * out.height * out.width, channels.begin), out, rows);
  }

  static void compute(const Frame& frame, const Link& link, int64_t image, const Image& in, const Image& out,
                      Range rows, float* scratch) {
    const Stage& stage = link.stage;
    if (stage.kind != Stage::Kind::Dense)
      return compute_window(frame, link, image, in, out, rows, {0, out.channels});
    const kernels::Output whole = stage.destination({}).at(frame);
    // A product needs its rows side by side, so it stops where a ring wraps.
    for (int64_t y = rows.begin; y < rows.end;) {
      const int64_t in_row = link.product ? y % in.held_rows : 0;
      const int64_t count = std::min(
          {rows.end - y, out.held_rows - (y % out.held_rows), link.product ? in.held_rows - in_row : out.height});
      const int64_t first = ((image * out.height) + y) * out.width;
      kernels::Output here = whole.from(first);
      here.out = kernels::Cells::of(out.row(y));
      const Range pixels{in_row * out.width, (in_row + count) * out.width};
      if (link.direct)
        link.direct->compute(frame, {first, first + pixels.size()}, {0, out.channels}, here, scratch);
      if (link.product)
        link.product->compute(frame, {{in.data, in.pixel_stride}, pixels, first, here, scratch}, {0, out.channels});
      y += count;
    }
  }

  static kernels::Pooling pooling_of(const Expr& pool) {
    if (pool.op() == Op::MaxPool) return kernels::Pooling::Max;
    return pool.attrs<PoolAttrs>().count_padding ? kernels::Pooling::AverageWithPadding : kernels::Pooling::Average;
  }

  Matrix in_;
  Matrix out_;
  std::vector<Link> links_;
  int64_t band_;
  int64_t ring_floats_ = 0;
};

}  // namespace

void add_banded_step(Binder& binder, std::span<const Stage> stages, const View& x, const Matrix& out) {
  constexpr int64_t kChannelUnit = 16;
  Bands bands(binder, stages, x, out);
  Work work = bands.work();
  const Extent& extent = stages.back().out;
  const Tasks tasks = Tasks::by_rows(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                                     extent.images * extent.height,
                                     {extent.channels, stages.size() == 1 ? kChannelUnit : extent.channels});
  const Matrix scratch = binder.allocate_scratch(tasks, bands.scratch_floats());
  binder.add_step(std::move(work), tasks,
                  [bands = std::move(bands), scratch](const Frame& frame, const Task& task) {
                    bands.run(frame, task, frame.floats(scratch)[task.index]);
                  });
}

}  // namespace tracefold::runtime
