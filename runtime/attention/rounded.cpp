#include <tracefold/runtime/attention/rounded.h>

#include <tracefold/runtime/matrix/arithmetic.h>
#include <tracefold/runtime/matrix/batches.h>

namespace tracefold::runtime {
namespace {

using kernels::Cells;
using kernels::kLineFloats;
using kernels::MicroKernel;
using kernels::ProductSizes;
using kernels::Range;
using kernels::round_up;
using kernels::Rows;
using kernels::StandIn;

constexpr int64_t kLeastBlock = 32;

int64_t floats_of_panels(const kernels::PanelLayout& layout) { return round_up(layout.bytes() / 4, kLineFloats); }

// In cycles, for a head with so many keys. Any more queries than keys may be padding.
double gain_for(const Attention& attention, const MicroKernel& plain, int64_t keys) {
  constexpr double kCyclesToRound = 20;   // One vector of keys or of values.
  constexpr double kCyclesOfSoftmax = 3;  // For one vector of scores, more than where it is fused.
  const int64_t queries = std::min(attention.query_count(), keys);
  const int64_t width = attention.queries.sizes.back();
  const int64_t value_width = attention.values.sizes.back();
  const double vectors = static_cast<double>(keys) / static_cast<double>(kernels::lanes());
  double gain = -vectors * ((kCyclesToRound * static_cast<double>(width + value_width)) +
                            (kCyclesOfSoftmax * static_cast<double>(queries)));
  for (const ProductSizes& sizes : {ProductSizes{queries, keys, value_width}, ProductSizes{queries, width, keys}}) {
    const kernels::Cost cost{kernels::Cost::of(plain, sizes).arithmetic};
    gain += cost.cycles() - choose_stand_in(plain, sizes, cost, most_noise(attention.precision)).cycles;
  }
  return gain;
}

}  // namespace

std::optional<RoundedAttention> RoundedAttention::of(const Attention& attention, const View& out) {
  constexpr int64_t kUsualCount = 384;
  constexpr int64_t kMostLeastKeys = 2048;
  if (!is_reduced(attention.precision)) return std::nullopt;
  const MicroKernel& plain = plain_float_kernel();
  const ProductSizes usual{kUsualCount, attention.queries.sizes.back(), kUsualCount};
  const MicroKernel* kernel =
      choose_stand_in(plain, usual, {kernels::Cost::of(plain, usual).arithmetic}, most_noise(attention.precision))
          .stand_in;
  const int64_t most = kernel != nullptr ? std::min(attention.key_count(), kMostLeastKeys) : 0;
  for (int64_t keys = 2 * kLeastBlock; keys <= most; keys += 2 * kLeastBlock) {
    if (gain_for(attention, plain, keys) > 0) return RoundedAttention(attention, out, *kernel, keys);
  }
  return std::nullopt;
}

RoundedAttention::RoundedAttention(Attention attention, View out, const MicroKernel& kernel, int64_t least_keys)
    : attention_(std::move(attention)),
      out_(std::move(out)),
      plain_(&plain_float_kernel()),
      kernel_(&kernel),
      least_keys_(least_keys),
      score_stride_(round_up(attention_.key_count(), 2 * kLineFloats) + kLineFloats),
      block_(std::clamp<int64_t>(kernels::kLevel2Floats / 4 / score_stride_ / kLeastBlock, 1, 2) * kLeastBlock),
      key_floats_(floats_of_weight(attention_.queries.sizes.back(), attention_.key_count())),
      value_floats_(floats_of_weight(attention_.key_count(), out_.sizes.back())) {}

// Its floats, and then its rounded form.
int64_t RoundedAttention::floats_of_weight(int64_t depth, int64_t columns) const {
  const kernels::PanelLayout layout = float_panels(*plain_, depth, columns);
  return floats_of_panels(layout) + round_up(StandIn::bytes(*kernel_, layout) / 4, kLineFloats);
}

int64_t RoundedAttention::scratch_floats() const {
  const kernels::Preparation& preparation = *kernel_->preparation;
  const int64_t deepest = std::max(attention_.key_count(), attention_.queries.sizes.back());
  return key_floats_ + value_floats_ +
         (block_ * (score_stride_ + preparation.row_floats(preparation.units(deepest))));
}

// The plain kernel takes a matrix that cannot be rounded. `is_rounded` is then cleared.
MatrixDriver RoundedAttention::load(const Frame& frame, const View& matrices, int64_t index, float* memory,
                                    bool meets_peaks, bool& is_rounded) const {
  const kernels::PanelLayout layout =
      float_panels(*plain_, matrices.sizes[matrices.rank() - 2], matrices.sizes.back());
  pack_matrix(matrix_of(frame, matrices, index), matrices.strides.back(), layout, memory);
  const auto* panels = reinterpret_cast<const std::byte*>(memory);
  StandIn stand_in =
      StandIn::round(*kernel_, layout, panels, reinterpret_cast<std::byte*>(memory + floats_of_panels(layout)));
  stand_in.may_be_peaked = meets_peaks;
  is_rounded = is_rounded && !stand_in.is_refused;
  return {*plain_, {.layout = layout, .panels = panels, .depth = layout.units, .is_in_scratch = true}, stand_in};
}

void RoundedAttention::run(const Frame& frame, int64_t head, Range queries, Range keys, float* scratch,
                           Loaded& loaded) const {
  const auto cropped = [&](const View& view) { return view.narrowed(view.rank() - 2, keys.begin, keys.size()); };
  const View key_rows = cropped(attention_.keys);
  const View value_rows = cropped(attention_.values);
  const int64_t key_index = attention_.serving(key_rows, head);
  const int64_t value_index = attention_.serving(value_rows, head);
  const std::pair<const float*, const float*> sources(matrix_of(frame, key_rows, key_index).data,
                                                      matrix_of(frame, value_rows, value_index).data);
  if (loaded.sources != sources || loaded.count != keys.size()) {
    loaded = {.sources = sources, .count = keys.size(), .is_finite = true};
    loaded.drivers = {
        load(frame, transposed(key_rows), key_index, scratch, /*meets_peaks=*/false, loaded.is_finite),
        load(frame, value_rows, value_index, scratch + key_floats_, /*meets_peaks=*/true, loaded.is_finite)};
  }
  const int64_t unit = kernel_->tile_rows;
  const int64_t blocks = kernels::ceil_div(queries.size(), block_ / unit * unit);
  for (int64_t i = 0; i < blocks; ++i)
    attend(frame, loaded, head, queries.part(i, blocks, unit), keys, scratch + key_floats_ + value_floats_);
}

void RoundedAttention::attend(const Frame& frame, const Loaded& loaded, int64_t head, Range queries, Range keys,
                              float* scratch) const {
  const Rows<float> scores{scratch, score_stride_};
  const Rows<float> masks = attention_.mask ? matrix_of(frame, *attention_.mask, head) : Rows<float>();
  std::array<int64_t, 2 * kLeastBlock> counts{};
  for (int64_t row = 0; row < queries.size(); ++row) {
    const int64_t query = queries.begin + row;
    counts.at(row) =
        attention_.seen_by(query, loaded.is_finite ? masks.from(query).data : nullptr, keys).end - keys.begin;
  }
  const int64_t most = loaded.is_finite ? std::ranges::max(counts) : keys.size();

  kernels::RowTable table;
  const Cells all = Cells::of(matrix_of(frame, attention_.queries, head));
  loaded.drivers.front().multiply(kernels::rows_of(all, attention_.queries.sizes.back(), queries, table),
                                  {0, std::min(round_up(most, kernels::panel_width()), keys.size())},
                                  {.out = Cells::of(scores)}, scores[block_]);
  for (int64_t row = 0; row < queries.size(); ++row) {
    kernels::softmax(
        scores.from(row),
        {attention_.scale, masks.from(queries.begin + row, keys.begin), attention_.zeroes_masked_rows, true},
        scores.from(row), 1, counts.at(row));
    std::fill(scores[row] + counts.at(row), scores[row] + most, 0);
  }
  loaded.drivers.back().multiply(
      kernels::rows_of(Cells::of(scores), most, {0, queries.size()}, table), {0, out_.sizes.back()},
      {.out = Cells::of(matrix_of(frame, out_, head).from(queries.begin))}, scores[block_]);
}

}  // namespace tracefold::runtime
