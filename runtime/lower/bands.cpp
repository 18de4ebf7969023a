// Each task owns some rows of the last stage's result, and works down them a band at a time. Every earlier stage
// keeps just the rows that one band needs, in a ring, so no row is computed twice except at the border between two
// tasks.
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/stage.h>
#include <tracefold/runtime/parallel.h>

#include <fmt/ranges.h>

namespace tracefold::runtime {
namespace {

using kernels::Image;
using kernels::Range;

class Bands {
 public:
  Bands(Builder& builder, const std::vector<Stage>& stages, View in, View out)
      : in_(std::move(in)), out_(std::move(out)), band_(stages.size() == 1 ? stages.back().out.height : 1) {
    for (const Stage& stage : stages) add(builder, stage);
    // The highest band whose rings fit well in the second-level cache.
    constexpr int64_t kMostRingFloats = 48 << 10;
    while (band_ < stages.back().out.height && lay_out_rings(band_ + 1) <= kMostRingFloats) ++band_;
    ring_floats_ = lay_out_rings(band_);
  }

  int64_t scratch_floats() const {
    return ring_floats_ + (links_.front().product ? links_.front().product->scratch_floats() : 0);
  }

  std::vector<View> views() const {
    std::vector<View> all{in_, out_};
    for (const Link& link : links_) {
      all = link.stage.epilogue.with(all);
      if (link.product) std::ranges::copy(link.product->prologue_operands(), std::back_inserter(all));
    }
    return all;
  }

  void run(const Frame& frame, int64_t task, int64_t tasks, float* scratch) const {
    links_.back().stage.out.for_rows_of(task, tasks,
                                        [&](int64_t image, Range rows) { run_image(frame, image, rows, scratch); });
  }

 private:
  struct Link {
    Stage stage;
    std::optional<Product> product;
    kernels::DepthwiseWeights weights{};
    int64_t ring_rows = 0;
    int64_t ring_offset = 0;
  };

  void add(Builder& builder, const Stage& stage) {
    const bool is_first = links_.empty();
    Link& link = links_.emplace_back(stage);
    if (stage.kind == Stage::Kind::Dense)
      link.product = stage.product(builder, is_first ? in_.strides.front() : stage.in.channels);
    if (stage.kind == Stage::Kind::Depthwise)
      link.weights = {builder.weights().packed(*stage.expr), padded_bias(builder, *stage.expr),
                      padded_zeros(builder, *stage.expr, stage.in.channels)};
  }

  int64_t lay_out_rings(int64_t rows) {
    constexpr int64_t kLineFloats = 16;
    int64_t floats = 0;
    for (size_t i = links_.size() - 1; i-- > 0;) {
      const kernels::Sweep& sweep = links_[i + 1].stage.window.y;
      const Extent& extent = links_[i].stage.out;
      rows = links_[i].ring_rows = std::min(extent.height, ((rows - 1) * sweep.stride) + sweep.reach());
      links_[i].ring_offset =
          std::exchange(floats, floats + kernels::round_up(rows * extent.width * extent.channels, kLineFloats));
    }
    return floats;
  }

  void run_image(const Frame& frame, int64_t image, Range rows, float* scratch) const {
    const size_t count = links_.size();
    const Stage& first = links_.front().stage;
    std::array<Image, kMostStages + 1> images{
        (first.kind == Stage::Kind::Dense ? first.padded_input() : first.in).image(rows_of(frame, in_), image)};
    for (size_t i = 0; i + 1 < count; ++i) {
      const Extent& extent = links_[i].stage.out;
      images.at(i + 1) = {scratch + links_[i].ring_offset,
                          extent.height,
                          extent.width,
                          extent.channels,
                          extent.channels,
                          links_[i].ring_rows};
    }
    images.at(count) = links_.back().stage.out.image(rows_of(frame, out_), image);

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

  static void compute(const Frame& frame, const Link& link, int64_t image, const Image& in, const Image& out,
                      Range rows, float* scratch) {
    const Stage& stage = link.stage;
    const int64_t first_pixel = image * out.height * out.width;
    const kernels::Epilogue epilogue = stage.epilogue.at(frame).from(first_pixel);
    if (stage.kind == Stage::Kind::Depthwise)
      return kernels::depthwise(in, stage.window, link.weights, epilogue, out, rows);
    if (!link.product) return kernels::pool(in, stage.window, pooling_of(*stage.expr), out, rows);
    // A product needs its rows side by side, so it stops where a ring wraps.
    for (int64_t y = rows.begin; y < rows.end;) {
      const int64_t in_row = stage.is_pointwise() ? y % in.held_rows : y;
      const int64_t count = std::min({rows.end - y, out.held_rows - (y % out.held_rows), in.held_rows - in_row});
      const Range pixels{in_row * out.width, (in_row + count) * out.width};
      link.product->compute(
          frame,
          {in.data, pixels, first_pixel + (y * out.width), epilogue.from(y * out.width), out.row(y), scratch},
          {0, out.channels});
      y += count;
    }
  }

  static kernels::Pooling pooling_of(const Expr& pool) {
    if (pool.op() == Op::MaxPool) return kernels::Pooling::Max;
    return pool.attrs<PoolAttrs>().count_padding ? kernels::Pooling::AverageWithPadding : kernels::Pooling::Average;
  }

  View in_;
  View out_;
  std::vector<Link> links_;
  int64_t band_;
  int64_t ring_floats_ = 0;
};

}  // namespace

void add_banded_step(Builder& builder, const std::vector<Stage>& stages, const View& in, const View& out) {
  double flops = 0;
  std::vector<std::string> names;
  for (const Stage& stage : stages) {
    flops += stage.flops();
    names.push_back(stage.name());
  }
  const Bands bands(builder, stages, in, out);
  const int64_t tasks = builder.tasks_for(flops / static_cast<double>(kernels::lanes()));
  const View scratch = builder.allocate({tasks, bands.scratch_floats()}, {0, 1});
  std::vector<View> views = bands.views();
  views.push_back(scratch);
  builder.add_step(fmt::to_string(fmt::join(names, " + ")), flops, views, [=](Frame& frame) {
    parallel(tasks, [&](int64_t task) { bands.run(frame, task, tasks, rows_of(frame, scratch)[task]); });
  });
}

}  // namespace tracefold::runtime
