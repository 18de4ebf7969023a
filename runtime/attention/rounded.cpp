// Attention as two products on the matrix engine, with a head's keys and its values as their weights. Rounding
// those pays only for many queries. A block of queries goes through both products while its scores are in cache.
#include <tracefold/runtime/attention/rounded.h>

#include <tracefold/runtime/matrix/arithmetic.h>
#include <tracefold/runtime/matrix/batches.h>

namespace tracefold::runtime {
namespace {

using kernels::Cells;
using kernels::MicroKernel;
using kernels::Range;
using kernels::round_up;
using kernels::Rows;
using kernels::StandIn;

int64_t in_whole_lines(int64_t floats) { return round_up(floats, kernels::kCacheLine / sizeof(float)); }

// A head's matrix as the weight of a product. Its floats and its rounded form lie in scratch memory.
class HeadWeight {
 public:
  HeadWeight(View matrices, const MicroKernel& stand_in, bool meets_peaks)
      : matrices_(std::move(matrices)),
        layout_{matrices_.sizes.back(), matrices_.sizes[matrices_.rank() - 2], sizeof(float),
                kernels::panel_width(), kernels::lanes()},
        stand_in_(&stand_in),
        meets_peaks_(meets_peaks) {}

  int64_t floats() const { return panel_floats() + in_whole_lines(StandIn::bytes(*stand_in_, layout_) / 4); }
  // What so many rows need to meet it.
  int64_t row_floats(int64_t rows) const {
    const kernels::Preparation& preparation = *stand_in_->preparation;
    return in_whole_lines(rows * preparation.row_floats(preparation.units(layout_.units)));
  }

  // The plain kernel takes a matrix that cannot be rounded. `is_rounded` is then cleared.
  MatrixDriver load(const Frame& frame, int64_t index, float* memory, bool& is_rounded) const {
    pack_matrix(frame, matrices_, index, {0, layout_.columns}, memory);
    const auto* panels = reinterpret_cast<const std::byte*>(memory);
    StandIn stand_in =
        StandIn::round(*stand_in_, layout_, panels, reinterpret_cast<std::byte*>(memory + panel_floats()));
    stand_in.may_be_peaked = meets_peaks_;
    is_rounded = is_rounded && !stand_in.is_refused;
    return {*plain_, {layout_, panels, layout_.units}, stand_in};
  }

 private:
  int64_t panel_floats() const { return in_whole_lines(layout_.bytes() / 4); }

  View matrices_;
  kernels::PanelLayout layout_;
  const MicroKernel* plain_ = &plain_float_kernel();
  const MicroKernel* stand_in_;
  bool meets_peaks_;
};

class RoundedAttention {
 public:
  RoundedAttention(const Attention& attention, View out, const MicroKernel& kernel)
      : attention_(attention),
        out_(std::move(out)),
        keys_(transposed(attention.keys), kernel, /*meets_peaks=*/false),
        values_(attention.values, kernel, /*meets_peaks=*/true),
        score_stride_(in_whole_lines(attention.key_count()) |
                      16),  // NOLINT(*-signed-bitwise): an odd count of lines.
        block_(std::clamp<int64_t>(kernels::kLevel2Floats / 4 / score_stride_ / kLeastBlock, 1, 2) * kLeastBlock),
        unit_(kernel.tile_rows) {}

  int64_t scratch_floats() const {
    return keys_.floats() + values_.floats() + (block_ * score_stride_) +
           std::max(keys_.row_floats(block_), values_.row_floats(block_));
  }

  // The rows count the queries of all heads.
  void run(const Frame& frame, Range rows, float* scratch) const {
    std::optional<Head> head;
    for_each_matrix(rows, attention_.query_count(), [&](int64_t number, Range queries) {
      const std::pair sources(attention_.serving(attention_.keys, number),
                              attention_.serving(attention_.values, number));
      if (!head || head->sources != sources) {
        bool is_finite = true;
        const MatrixDriver keys = keys_.load(frame, sources.first, scratch, is_finite);
        const MatrixDriver values = values_.load(frame, sources.second, scratch + keys_.floats(), is_finite);
        head = {sources, keys, values, is_finite};
      }
      const int64_t blocks = kernels::ceil_div(queries.size(), block_ / unit_ * unit_);
      for (int64_t i = 0; i < blocks; ++i)
        attend(frame, *head, number, queries.part(i, blocks, unit_), scratch + keys_.floats() + values_.floats());
    });
  }

 private:
  static constexpr int64_t kLeastBlock = 32;

  struct Head {
    std::pair<int64_t, int64_t> sources;
    MatrixDriver keys;
    MatrixDriver values;
    bool is_finite;  // Only then are the keys left out that come after all which a query sees.
  };

  void attend(const Frame& frame, const Head& head, int64_t number, Range queries, float* scratch) const {
    const Rows<float> scores{scratch, score_stride_};
    const Rows<float> masks = attention_.mask ? matrix_of(frame, *attention_.mask, number) : Rows<float>();
    std::array<int64_t, 2 * kLeastBlock> ends{};
    for (int64_t row = 0; row < queries.size(); ++row) {
      const int64_t query = queries.begin + row;
      ends.at(row) = attention_.seen_by(query, head.is_finite ? masks.from(query).data : nullptr).end;
    }
    const int64_t keys = head.is_finite ? std::ranges::max(ends) : attention_.key_count();

    kernels::RowTable table;
    const Cells all = Cells::of(matrix_of(frame, attention_.queries, number));
    head.keys.multiply(kernels::rows_of(all, attention_.queries.sizes.back(), queries, table),
                       {0, std::min(round_up(keys, kernels::panel_width()), attention_.key_count())},
                       {.out = Cells::of(scores)}, scores[block_]);
    for (int64_t row = 0; row < queries.size(); ++row) {
      kernels::softmax(scores.from(row),
                       {attention_.scale, masks.from(queries.begin + row), attention_.zeroes_masked_rows, true},
                       scores.from(row), 1, ends.at(row));
      std::fill(scores[row] + ends.at(row), scores[row] + keys, 0);
    }
    head.values.multiply(kernels::rows_of(Cells::of(scores), keys, {0, queries.size()}, table),
                         {0, out_.sizes.back()},
                         {.out = Cells::of(matrix_of(frame, out_, number).from(queries.begin))}, scores[block_]);
  }

  Attention attention_;
  View out_;
  HeadWeight keys_;
  HeadWeight values_;
  int64_t score_stride_;
  int64_t block_;  // Of queries.
  int64_t unit_;
};

// The kernel must not depend on the threads, which may share a head, and then each round it.
const MicroKernel* choose_kernel(const Attention& attention) {
  constexpr double kCyclesToRound = 20;   // One vector of keys or of values.
  constexpr double kCyclesOfSoftmax = 3;  // For one vector of scores, more than where it is fused.
  const MicroKernel& plain = plain_float_kernel();
  const int64_t keys = attention.key_count();
  const int64_t queries = attention.query_count();
  const int64_t width = attention.queries.sizes.back();
  const int64_t value_width = attention.values.sizes.back();
  const double vectors = static_cast<double>(keys) / static_cast<double>(kernels::lanes());
  double gain = -vectors * ((kCyclesToRound * static_cast<double>(width + value_width)) +
                            (kCyclesOfSoftmax * static_cast<double>(queries)));
  const MicroKernel* kernel = nullptr;
  for (const kernels::ProductSizes& sizes :
       {kernels::ProductSizes{queries, keys, value_width}, kernels::ProductSizes{queries, width, keys}}) {
    const kernels::Cost cost{kernels::Cost::of(plain, sizes).arithmetic};
    const kernels::Choice choice = choose_stand_in(plain, sizes, cost, most_noise(attention.precision));
    gain += cost.cycles() - choice.cycles;
    kernel = choice.stand_in;
  }
  return gain > 0 ? kernel : nullptr;
}

}  // namespace

bool add_rounded_step(Binder& binder, const Attention& attention, const View& out, const Work& work) {
  const MicroKernel* kernel = is_reduced(attention.precision) ? choose_kernel(attention) : nullptr;
  if (kernel == nullptr) return false;
  const RoundedAttention rounded(attention, out, *kernel);
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(4 * kernels::lanes())),
                    {out.numel() / out.sizes.back()});
  const Matrix scratch = binder.allocate_scratch(tasks, rounded.scratch_floats());
  binder.add_step(in_arithmetic(work, *kernel), tasks, [rounded, scratch](const Frame& frame, const Task& task) {
    rounded.run(frame, task.rows, frame.floats(scratch)[task.index]);
  });
  return true;
}

}  // namespace tracefold::runtime
