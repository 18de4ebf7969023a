// The matrix product behind linear layers and convolutions.
//
// A panel stays in cache while all tiles of a block pass over it; one that is too deep for that goes in slices,
// with the sums kept in the result meanwhile. A tile at the border of a convolution reads zeros for the taps that
// miss the input, and leaves out those that miss it from all its rows. The order in which a sum is made depends
// only on the panel, whichever way is taken.
#include <tracefold/runtime/kernels/matrix/windows.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/float_gemm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/matrix/tiles-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostDepth = 512;  // Of a slice.
constexpr int64_t kMostSmallWeights = 32 << 10;
constexpr int64_t kMostSliceSegments = kMostLocatedTaps;

// The left operands. Each is a series of segments of one length, which lie at offsets from a row's start.

class PatchRows {
 public:
  PatchRows(const Patches& a, Range rows) : a_(&a) { a.find_starts(rows, starts_); }

  void shift_to(int64_t offset) { shift_ = offset; }

  int64_t segments() const { return std::ssize(a_->segment_offsets); }
  int64_t length() const { return a_->segment_length; }
  int64_t offset(int64_t segment) const { return shift_ + a_->segment_offsets[segment]; }
  int64_t panel_row(int64_t segment) const { return segment * length(); }
  int64_t panel_rows() const { return segments() * length(); }
  static int64_t tiles_of_route(int64_t /*row*/, int64_t /*height*/, int64_t most) { return most; }
  Indirection route(Range rows, int64_t /*first_segment*/, std::span<const SliceSegment> legs) const {
    return {legs, starts_ + rows.begin};
  }

 private:
  const Patches* a_;
  int64_t shift_ = 0;
  const float* starts_[kMostGemmRows];
};

class NeighbourhoodRows {
 public:
  NeighbourhoodRows(const Neighbourhoods& a, Range rows) : a_(&a) {
    locate(a, rows, locations_);
    for (int64_t row = rows.size(), inside = 0; row-- > 0;) {
      inside_[row] = inside = locations_[row].outside == 0 ? inside + 1 : 0;
      starts_[row] = inside > 0 ? a.in.pixels.data + locations_[row].offset : nullptr;
    }
  }

  void take_group(int64_t group) { first_channel_ = group * length(); }

  int64_t segments() const { return std::ssize(a_->taps); }
  int64_t length() const { return a_->in.channels; }
  int64_t offset(int64_t segment) const { return first_channel_ + a_->offset_of(segment); }
  int64_t panel_row(int64_t segment) const { return a_->taps[segment].row; }
  int64_t panel_rows() const { return a_->panel_rows; }

  // How many tiles from this row on can share a route: those before the next border, or else one.
  int64_t tiles_of_route(int64_t row, int64_t height, int64_t most) const {
    int64_t tiles = 1;
    while (tiles < most && (tiles + 1) * height <= inside_[row]) ++tiles;
    return tiles;
  }

  Indirection route(Range rows, int64_t first_segment, std::span<const SliceSegment> legs) {
    static constexpr float kZeros[kMostDepth] = {};
    if (inside_[rows.begin] >= rows.size()) return {legs, starts_ + rows.begin};

    const std::span<const Location> tile(locations_ + rows.begin, rows.size());
    uint64_t from_all = UINT64_MAX;
    for (const Location& row : tile) from_all &= row.outside;
    size_t count = 0;
    for (size_t i = 0; i < legs.size(); ++i) {
      const uint64_t bit = uint64_t{1} << (first_segment + i);
      if ((from_all & bit) != 0) continue;
      const float** start = border_starts_[count];
      for (const auto& [offset, outside] : tile)
        *start++ = (outside & bit) != 0 ? kZeros : a_->in.pixels.data + (offset + legs[i].offset);
      border_legs_[count++] = {0, legs[i].weights};
    }
    return {{border_legs_, count}, border_starts_[0], kTileRows};
  }

 private:
  const Neighbourhoods* a_;
  int64_t first_channel_ = 0;
  Location locations_[kMostGemmRows];
  const float* starts_[kMostGemmRows];
  int64_t inside_[kMostGemmRows];  // How many rows from each on meet no border.
  SliceSegment border_legs_[kMostSliceSegments];
  const float* border_starts_[kMostSliceSegments][kTileRows];
};

// A block of the result, and what is to be added to it.
struct Block {
  int64_t columns;
  const float* panels;
  const float* bias;
  bool is_first;
  const Epilogue* epilogue;
  Rows<float> out;
  std::span<const float> upcoming;  // What to fetch meanwhile. If it is empty, each slice fetches the next.
};

// Tiles of one height, one under another.
struct Stack {
  int64_t first_row;
  int64_t height;
  int64_t count;
};

// The tiles are of nearly equal height, since a low one cannot hide the latency of its multiply-adds.
std::array<Stack, 2> stacks_of(int64_t rows) {
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int64_t low = rows / tiles;
  const int64_t higher = rows % tiles;
  return {{{0, low + 1, higher}, {higher * (low + 1), low, tiles - higher}}};
}

template <class Left>
HWY_INLINE void multiply_slice(Left& a, const std::array<Stack, 2>& stacks, Slice slice, int64_t first_segment,
                               std::span<const SliceSegment> legs, int64_t column, Rows<float> out) {
  const Rows<const float> addend = slice.epilogue->addend;
  const bool is_plain = std::is_same_v<Left, PatchRows> && legs.size() == 1 && slice.columns == kPanelWidth;
  const auto* of_height =
      is_plain ? kPlainTiles.data() : &kTiles[(ceil_div(slice.columns, kLanes) - 1) * kTileRows];
  for (const auto& [first, height, count] : stacks) {
    for (int64_t row = first, done = 0; done < count;) {
      const int64_t tiles = a.tiles_of_route(row, height, count - done);
      of_height[height - 1](slice, a.route({row, row + height}, first_segment, legs), tiles,
                            addend.from(row, column), out.from(row, column));
      row += tiles * height;
      done += tiles;
    }
  }
}

// The row that is read after this many segments. After all of them, it lies in the next panel.
HWY_INLINE int64_t row_after(const auto& a, int64_t segments) {
  return segments < a.segments() ? a.panel_row(segments) : a.panel_rows() + a.panel_row(0);
}

// The size of nearly equal parts that have at most `most`.
constexpr int64_t even_part(int64_t size, int64_t most) { return ceil_div(size, ceil_div(size, most)); }

bool is_amd() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// On AMD's cores, a wide tile outruns the processor's own prefetching from the second-level cache. On Intel's it
// does so only if its weights have just come from memory.
bool leads_weights(int64_t tiles) { return tiles == 1 || is_amd(); }

// How blocks of one height and depth are cut. A slice is several whole segments, or a part of one. Slices are of
// nearly equal depth, since a short one has no time to fetch a long one.
struct Cuts {
  Cuts(const auto& a, int64_t height)
      : rows(height),
        tiles(ceil_div(height, kTileRows)),
        stacks(stacks_of(height)),
        length(a.length() <= kMostDepth ? a.length() : round_up(even_part(a.length(), kMostDepth), kDepthUnroll)),
        joined(a.segments() == 1 ? 1 : even_part(a.segments(), std::min(kMostDepth / length, kMostSliceSegments))),
        prefetch_step(
            std::min(kCacheLine,
                     ceil_div(kDepthUnroll * std::min<int64_t>(kCacheLine, kPanelWidth * sizeof(float)), tiles))) {}

  int64_t rows;
  int64_t tiles;
  std::array<Stack, 2> stacks;
  int64_t length;
  int64_t joined;
  int64_t prefetch_step;
};

// The next slice, or these columns' share of what is upcoming.
HWY_INLINE Prefetch choose_prefetch(const Block& block, const Cuts& cuts, Range columns, const float* next_slice) {
  if (block.upcoming.empty())
    return {reinterpret_cast<const char*>(next_slice), cuts.joined * cuts.length * kCacheLine, cuts.prefetch_step};
  const auto bytes = static_cast<int64_t>(block.upcoming.size_bytes());
  const int64_t gap = bytes * columns.size() / (block.columns * streams_for(columns.size()));
  return {reinterpret_cast<const char*>(block.upcoming.data()) + (bytes * columns.begin / block.columns), gap,
          std::min(kCacheLine, ceil_div(gap * kDepthUnroll, cuts.length * cuts.tiles))};
}

void multiply_block(auto& a, const Cuts& cuts, const Block& block) {
  static constexpr Epilogue kNothing;
  const Epilogue& in_registers = QuickEpilogue::takes(*block.epilogue) ? *block.epilogue : kNothing;
  const int64_t length = cuts.length;
  const int64_t segments = a.segments();
  SliceSegment legs[kMostSliceSegments];
  for (int64_t column = 0; column < block.columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, block.columns - column);
    const float* bias = block.bias != nullptr ? block.bias + column : nullptr;
    const Rows<const float> panel{block.panels + (column * a.panel_rows()), round_up(width, kLanes)};
    for (int64_t segment = 0; segment < segments; segment += cuts.joined) {
      const int64_t end = std::min(segment + cuts.joined, segments);
      for (int64_t k = 0; k < a.length(); k += length) {
        for (int64_t i = segment; i < end; ++i) legs[i - segment] = {a.offset(i) + k, panel[a.panel_row(i) + k]};
        const bool ends_segments = k + length >= a.length();
        const int64_t next_row = ends_segments ? row_after(a, end) : a.panel_row(segment) + k + length;
        const Slice slice{std::min(length, a.length() - k),
                          block.is_first && segment + k == 0,
                          ends_segments && end == segments ? &in_registers : &kNothing,
                          bias,
                          width,
                          choose_prefetch(block, cuts, {column, column + width}, panel[next_row]),
                          leads_weights(cuts.tiles)};
        multiply_slice(a, cuts.stacks, slice, segment, {legs, legs + (end - segment)}, column, block.out);
      }
    }
  }
  if (&in_registers == &kNothing) finish(*block.epilogue, block.out, cuts.rows, block.columns);
}

template <int kPanels>
void multiply_row_by(const float* x, int64_t depth, const Block& block, int64_t column) {
  constexpr int64_t kFloatsAhead = 4096;
  Vec sums[kPanels][1][kPanelVectors];
  const auto for_sums = [&](const auto& body) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (int i = 0; i < kPanels * kPanelVectors; ++i)
        body(sums[i / kPanelVectors][0][i % kPanelVectors], column + (i * kLanes));
  };
  for_sums([&](Vec& sum, int64_t at)
               TRACEFOLD_INLINE { sum = block.bias != nullptr ? load(block.bias + at) : splat(0); });
  const Rows<const float> panels{block.panels + (column * depth), kPanelWidth * depth};
  for (int64_t k = 0; k < depth; ++k) {
    if constexpr (kPanels == 1) __builtin_prefetch(panels.data + (k * kPanelWidth) + kFloatsAhead, 0, 2);
    TRACEFOLD_UNROLL for (int p = 0; p < kPanels; ++p) accumulate_tile(
        sums[p], [&](int /*row*/) TRACEFOLD_INLINE { return x + k; }, panels[p] + (k * kPanelWidth));
  }
  for_sums([&](Vec sum, int64_t at) TRACEFOLD_INLINE { store(sum, block.out.data + at); });
}

// One row takes several panels, to have enough sums and enough loads in flight, and leaves them to the processor's
// own prefetching. On AMD's cores a wide panel of large weights is faster alone, as one stream that is fetched far
// ahead, on into the next layer's weights. Returns how many columns it has done.
int64_t multiply_row(const float* x, int64_t depth, const Block& block) {
  static constexpr auto kByPanels = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
    return std::array{multiply_row_by<kIndices + 1>...};
  }(std::make_integer_sequence<int, kPanelVectors + 2>());
  const int64_t panels = block.columns / kPanelWidth;
  const bool streams = kPanelVectors == 4 && depth * block.columns > kMostSmallWeights && is_amd();
  for (int64_t done = 0; done < panels;) {
    const int64_t count = streams ? 1 : even_part(panels - done, std::ssize(kByPanels));
    kByPanels[count - 1](x, depth, block, std::exchange(done, done + count) * kPanelWidth);
  }
  if (panels > 0) finish(*block.epilogue, block.out, 1, panels * kPanelWidth);
  return panels * kPanelWidth;
}

// Small weights are in cache after the first block. Then it pays to fetch the next block of the widest operand, if
// that has no gaps.
std::span<const float> find_upcoming(const Patches& a, Range rows, const Block& block) {
  const int64_t depth = a.segment_length;
  if (a.segment_offsets.size() > 1 || depth > kMostDepth || depth * block.columns > kMostSmallWeights) return {};
  if (rows.begin == 0) return a.source_ahead;
  Rows<const float> widest = block.epilogue->addend.data != nullptr ? block.epilogue->addend : block.out;
  if (depth > block.columns) {
    a.find_starts({rows.begin, rows.begin + 1}, &widest.data);
    widest.stride = a.pixel_step;
  }
  if (widest.stride != std::max(depth, block.columns)) return {};
  return {widest[rows.size()], widest[2 * rows.size()]};
}

void gemm_for(const Patches& a, Range rows, const float* panels, int64_t columns, const float* bias,
              const Epilogue& epilogue, Rows<float> out) {
  PatchRows left(a, rows);
  Block whole{columns, panels, bias, true, &epilogue, out};
  if (rows.size() > 1 || left.segments() > 1) {
    whole.upcoming = find_upcoming(a, rows, whole);
    return multiply_block(left, Cuts(left, rows.size()), whole);
  }
  const int64_t done = multiply_row(*left.route({0, 1}, 0, {}).starts + left.offset(0), left.length(), whole);
  const Epilogue rest = epilogue.from(0, done);
  if (done == columns) return;
  multiply_block(left, Cuts(left, 1),
                 {columns - done, panels + (done * left.length()), bias != nullptr ? bias + done : nullptr, true,
                  &rest, out.from(0, done)});
}

void gemm_series_for(const Patches& a, int64_t rows, const float* panels, int64_t columns, Rows<float> out,
                     std::span<const Shifts> series) {
  const Epilogue nothing;
  PatchRows left(a, {0, rows});
  const Cuts cuts(left, rows);
  for (const Shifts& shifts : series) {
    left.shift_to(shifts.left);
    multiply_block(left, cuts, {columns, panels + shifts.panels, nullptr, true, &nothing, out.from(0, shifts.out)});
  }
}

void convolve_for(const Neighbourhoods& a, Range rows, const float* panels, int64_t columns, const float* bias,
                  const Epilogue& epilogue, Rows<float> out) {
  const int64_t padded = round_up(columns, kLanes);
  for_tap_runs(a, [&](const Neighbourhoods& some, bool is_first, bool is_last) {
    NeighbourhoodRows left(some, rows);
    const Cuts cuts(left, rows.size());
    for (int64_t group = 0; group < a.groups; ++group) {
      const Epilogue due = is_last ? epilogue.from(0, group * columns) : Epilogue();
      left.take_group(group);
      multiply_block(left, cuts,
                     {columns, panels + (group * padded * a.panel_rows), bias + (group * padded), is_first, &due,
                      out.from(0, group * columns)});
    }
  });
}

int64_t panel_width_for() { return kPanelWidth; }

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(gemm_for);
HWY_EXPORT(gemm_series_for);
HWY_EXPORT(convolve_for);
HWY_EXPORT(panel_width_for);

void gemm(const Patches& a, Range rows, const float* panels, int64_t columns, const float* bias,
          const Epilogue& epilogue, Rows<float> out) {
  if (rows.size() > 0) HWY_DYNAMIC_DISPATCH(gemm_for)(a, rows, panels, columns, bias, epilogue, out);
}

void gemm_series(const Patches& a, int64_t rows, const float* panels, int64_t columns, Rows<float> out,
                 std::span<const Shifts> series) {
  if (rows > 0) HWY_DYNAMIC_DISPATCH(gemm_series_for)(a, rows, panels, columns, out, series);
}

void gemm(const Neighbourhoods& a, Range rows, const float* panels, int64_t columns, const float* bias,
          const Epilogue& epilogue, Rows<float> out) {
  if (rows.size() > 0) HWY_DYNAMIC_DISPATCH(convolve_for)(a, rows, panels, columns, bias, epilogue, out);
}

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width_for)(); }

}  // namespace tracefold::kernels
#endif
