// The matrix product behind linear layers and convolutions.
//
// A panel stays in cache while all tiles of a block pass over it; one that is too deep for that goes in slices,
// with the sums kept in the result meanwhile. A tile at the border of a convolution reads zeros for the taps that
// miss the input, and leaves out those that miss it from all its rows. The order in which a sum is made depends
// only on the panel, whichever way is taken.
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/float_gemm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/matrix/tiles-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostSliceSegments = 64;

// For a tile at a border, the start of each segment of each row.
class BorderTable {
 public:
  Indirection fill(const RowBlock& a, Range rows, int64_t first_segment, std::span<const SliceSegment> segments) {
    // A tile that is short of rows repeats its last.
    uint64_t outside[kTileRows];
    const float* starts[kTileRows];
    uint64_t missed = ~uint64_t{0};
    TRACEFOLD_UNROLL for (int r = 0; r < kTileRows; ++r) {
      const int64_t row = std::min(rows.begin + r, rows.end - 1);
      missed &= outside[r] = a.outside_from(row, first_segment);
      starts[r] = static_cast<const float*>(a.starts[row]);
    }
    const void* padding = a.padding;
    size_t count = 0;
    for (uint64_t left = ~missed & (~uint64_t{0} >> (64 - segments.size())); left != 0; left &= left - 1) {
      const auto i = static_cast<unsigned>(std::countr_zero(left));
      const auto [offset, weights] = segments[i];
      TRACEFOLD_UNROLL for (int r = 0; r < kTileRows; ++r) starts_[count][r] =
          ((outside[r] >> i) & 1U) != 0 ? padding : starts[r] + offset;
      segments_[count++] = {0, weights};
    }
    return {{segments_, count}, starts_[0], kTileRows};
  }

 private:
  SliceSegment segments_[kMostSliceSegments];
  const void* starts_[kMostSliceSegments][kTileRows];
};

HWY_INLINE void multiply_slice(const RowBlock& a, const std::array<Stack, 2>& stacks, Slice slice,
                               int64_t first_segment, std::span<const SliceSegment> segments,
                               Rows<const float> addend, Rows<float> out) {
  const auto* any_tiles = &kTiles[(ceil_div(slice.columns, kLanes) - 1) * kTileRows];
  const auto* clear_tiles = segments.size() == 1 && slice.columns == kPanelWidth ? kPlainTiles.data() : any_tiles;
  BorderTable border;
  for (const auto& [first, height, count] : stacks) {
    for (int64_t row = first, left = count; left > 0;) {
      const int64_t clear = a.clear_rows_from(row);
      const int64_t tiles = clear >= left * height ? left : clear / height;
      if (tiles > 0) {
        clear_tiles[height - 1](slice, {segments, &a.starts[row]}, tiles, addend.from(row), out.from(row));
      } else {
        any_tiles[height - 1](slice, border.fill(a, {row, row + height}, first_segment, segments), 1,
                              addend.from(row), out.from(row));
      }
      row += std::max<int64_t>(tiles, 1) * height;
      left -= std::max<int64_t>(tiles, 1);
    }
  }
}

// The size of nearly equal parts that have at most `most`.
constexpr int64_t even_part(int64_t size, int64_t most) { return ceil_div(size, ceil_div(size, most)); }

// How a block is cut. A slice is several whole segments, or a part of one. Slices are of
// nearly equal depth, since a short one has no time to fetch a long one.
struct Cuts {
  explicit Cuts(const RowBlock& a)
      : tiles(ceil_div(a.rows(), kTileRows)),
        stacks(stacks_of(a.rows())),
        length(a.length <= kMostSliceDepth ? a.length
                                           : round_up(even_part(a.length, kMostSliceDepth), kDepthUnroll)),
        joined(a.segments.size() == 1
                   ? 1
                   : even_part(std::ssize(a.segments), std::min(kMostSliceDepth / length, kMostSliceSegments))),
        prefetch_step(
            std::min(kCacheLine,
                     ceil_div(kDepthUnroll * std::min<int64_t>(kCacheLine, kPanelWidth * sizeof(float)), tiles))) {}

  int64_t tiles;
  std::array<Stack, 2> stacks;
  int64_t length;
  int64_t joined;
  int64_t prefetch_step;
};

// The next slice, or these columns' share of what is upcoming.
HWY_INLINE Prefetch choose_prefetch(const Product& product, const Cuts& cuts, Range columns,
                                    const float* next_slice) {
  if (product.upcoming.empty())
    return {reinterpret_cast<const char*>(next_slice), cuts.joined * cuts.length * kCacheLine, cuts.prefetch_step};
  return prefetch_share(product.upcoming, columns, product.right.columns, columns.size(), cuts.length * cuts.tiles);
}

// After the last segment comes the first of the next panel, and after the last panel whatever follows it.
HWY_INLINE int64_t row_of_segment(const Product& product, int64_t segment, int64_t next_column) {
  const std::span<const Segment> segments = product.left.segments;
  if (segment < std::ssize(segments)) return segments[segment].panel_row;
  return product.right.rows + (next_column < product.right.columns ? segments[0].panel_row : 0);
}

void multiply_block(const Product& product, int64_t first_column) {
  static constexpr Epilogue kNothing;
  const RowBlock& a = product.left;
  const Panels& right = product.right;
  const Cuts cuts(a);
  const Epilogue epilogue = product.out.epilogue();
  const Epilogue& in_registers = QuickEpilogue::takes(epilogue) ? epilogue : kNothing;
  const Rows<float> out = product.out.out.floats();
  // Any core's own prefetching falls behind if the weights have just come from memory.
  const bool leads_weights = cuts.tiles == 1 || cpu().needs_prefetches;
  const int64_t count = std::ssize(a.segments);
  SliceSegment segments[kMostSliceSegments];
  for (int64_t column = first_column; column < right.columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, right.columns - column);
    const float* bias = product.out.from(0, column).bias;
    const Rows<const float> panel{right.at<float>(column), round_up(width, kLanes)};
    for (int64_t first = 0; first < count; first += cuts.joined) {
      const int64_t end = std::min(first + cuts.joined, count);
      const int64_t row_after = row_of_segment(product, end, column + width);
      for (int64_t k = 0; k < a.length; k += cuts.length) {
        for (int64_t i = first; i < end; ++i)
          segments[i - first] = {a.offset(i) + k, panel[a.segments[i].panel_row + k]};
        const bool ends_segments = k + cuts.length >= a.length;
        const int64_t next_row = ends_segments ? row_after : a.segments[first].panel_row + k + cuts.length;
        const Slice slice{std::min(cuts.length, a.length - k),
                          first + k == 0,
                          ends_segments && end == count ? &in_registers : &kNothing,
                          bias,
                          width,
                          choose_prefetch(product, cuts, {column, column + width}, panel[next_row]),
                          leads_weights};
        multiply_slice(a, cuts.stacks, slice, first, {segments, segments + (end - first)},
                       slice.epilogue->addend.from(0, column), out.from(0, column));
      }
    }
  }
  if (&in_registers == &kNothing)
    finish(epilogue.from(0, first_column), out.from(0, first_column), a.rows(), right.columns - first_column);
}

template <int kPanels>
void multiply_row_by(const float* x, const Product& product, int64_t column) {
  constexpr int64_t kFloatsAhead = 4096;
  const int64_t depth = product.right.rows;
  const float* bias = product.out.bias;
  float* out = product.out.out.floats().data;
  Vec sums[kPanels][1][kPanelVectors];
  const auto for_sums = [&](const auto& body) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (int i = 0; i < kPanels * kPanelVectors; ++i)
        body(sums[i / kPanelVectors][0][i % kPanelVectors], column + (i * kLanes));
  };
  for_sums([&](Vec& sum, int64_t at) TRACEFOLD_INLINE { sum = bias != nullptr ? load(bias + at) : splat(0); });
  const Rows<const float> panels{product.right.at<float>(column), kPanelWidth * depth};
  for (int64_t k = 0; k < depth; ++k) {
    if constexpr (kPanels == 1) __builtin_prefetch(panels.data + (k * kPanelWidth) + kFloatsAhead, 0, 2);
    TRACEFOLD_UNROLL for (int p = 0; p < kPanels; ++p) accumulate_tile(
        sums[p], [&](int /*row*/) TRACEFOLD_INLINE { return x + k; }, panels[p] + (k * kPanelWidth));
  }
  for_sums([&](Vec sum, int64_t at) TRACEFOLD_INLINE { store(sum, out + at); });
}

// One row takes several panels, to have enough sums and enough loads in flight, and leaves them to the core's own
// prefetching. Where that is weak, a wide panel of large weights is faster alone, as one stream that is fetched far
// ahead, on into the next layer's weights. Returns how many columns it has done.
int64_t multiply_row(const Product& product) {
  constexpr int64_t kMostSmallWeights = 32 << 10;
  static constexpr auto kByPanels = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
    return std::array{multiply_row_by<kIndices + 1>...};
  }(std::make_integer_sequence<int, kPanelVectors + 2>());
  const Panels& right = product.right;
  const int64_t panels = right.columns / kPanelWidth;
  const bool streams =
      kPanelVectors == 4 && right.rows * right.columns > kMostSmallWeights && cpu().needs_prefetches;
  const auto* x = product.left.find<float>(0, 0);
  for (int64_t done = 0; done < panels;) {
    const int64_t count = streams ? 1 : even_part(panels - done, std::ssize(kByPanels));
    kByPanels[count - 1](x, product, std::exchange(done, done + count) * kPanelWidth);
  }
  if (panels > 0) finish(product.out.epilogue(), product.out.out.floats(), 1, panels * kPanelWidth);
  return panels * kPanelWidth;
}

// One tile of a matrix with short sums, as of a low-rank adapter, takes less time than to find its slices. Returns
// how many columns it has done.
int64_t multiply_short_tile(const Product& product) {
  static constexpr Epilogue kNothing;
  const RowBlock& a = product.left;
  const Rows<float> out = product.out.out.floats();
  const int64_t columns = product.right.columns / kPanelWidth * kPanelWidth;
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const SliceSegment segment{a.offset(0), product.right.at<float>(column)};
    Slice slice{a.length,    true,
                &kNothing,   product.out.bias != nullptr ? product.out.bias + column : nullptr,
                kPanelWidth, {reinterpret_cast<const char*>(segment.weights), 0, 0},
                false};
    kPlainTiles[a.rows() - 1](slice, {{&segment, 1}, a.starts.data()}, 1, {}, out.from(0, column));
  }
  if (columns > 0) finish(product.out.epilogue(), out, a.rows(), columns);
  return columns;
}

}  // namespace

// The sparse product leaves columns to it too.
void multiply_floats(const Product& product) {  // NOLINT(misc-use-internal-linkage)
  const RowBlock& a = product.left;
  constexpr int64_t kMostShortSum = 8;
  const bool is_matrix = a.length == product.right.rows && a.clear == nullptr;
  int64_t done = 0;
  if (is_matrix && a.rows() == 1) {
    done = multiply_row(product);
  } else if (is_matrix && a.rows() <= kTileRows && a.length <= kMostShortSum) {
    done = multiply_short_tile(product);
  }
  if (done < product.right.columns) multiply_block(product, done);
}

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

TRACEFOLD_MICRO_KERNEL(floats, .panel_width = kPanelWidth, .last_width_step = kLanes, .rate = kLanes, .error = 1e-6,
                       .multiply = multiply_floats)
