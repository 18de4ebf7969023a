// Each row of the left operand has its zeros in other places, so a tile is one row by up to 8 vectors, and every
// multiply-add loads its weights. That is fast enough only from the first-level cache. So a slice of the panels is
// at most 64 deep, and all rows pass over it, each with a word that marks its elements that are not zero. The terms
// that remain are summed in the order of the whole product, which therefore gives the same numbers.
#include <tracefold/runtime/kernels/matrix/sparse_gemm.h>

#include <tracefold/runtime/kernels/fast_paths.h>
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/sparse_gemm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

void multiply_floats(const Product& product);

namespace {

constexpr int kMostVectors = 8;
constexpr int64_t kLeastRows = 8;  // With fewer, the time goes to fetching the weights.
constexpr int64_t kWordBits = 64;
constexpr int64_t kMostWords = 8192;

// How a product is cut: its columns into strips of whole panels, and each segment into slices.
struct Cuts {
  Cuts(int64_t length, int64_t all_columns)
      // The whole product sums a panel of one vector in another order, so that is left to it.
      : columns(all_columns % kPanelWidth > kLanes ? all_columns : all_columns / kPanelWidth * kPanelWidth),
        vectors(ceil_div(columns, kLanes)),
        strips(ceil_div(vectors, kMostVectors)),
        slices(ceil_div(length, kWordBits)) {}

  Range strip(int64_t index) const { return Range{0, columns}.part(index, strips, kPanelWidth); }

  int64_t columns;
  int64_t vectors;
  int64_t strips;
  int64_t slices;  // Of a segment.
};

// A model of one row and one slice, in the time of one vector's multiply-add.
double relative_time_for(double density, int64_t rows, int64_t length, int64_t columns) {
  constexpr double kMargin = HWY_ARCH_X86 ? 1.05 : 1.5;  // Some of Arm's cores load less than they multiply.
  const Cuts cuts(length, columns);
  if (rows < kLeastRows || cuts.columns == 0) return std::numeric_limits<double>::infinity();
  const double cycle = cpu().splits_vectors ? 1 : 2;
  const double vectors = static_cast<double>(cuts.vectors) / static_cast<double>(cuts.strips);
  const double depth = static_cast<double>(length) / static_cast<double>(cuts.slices);
  const double term = std::max(vectors + 1, 4.5 * cycle);  // Its loads, or the latency of its sums.
  const double ends = (32 * cycle) + (6 * vectors);        // A missed branch, and the sums' way to memory and back.
  return kMargin * ((density * depth * term) + ends) / (depth * vectors);
}

// A bit for each of up to 64 floats that is not zero. NaN is not.
HWY_INLINE uint64_t mark(const float* x, int64_t count) {
  uint64_t zeros = 0;
  const auto add = [&](int64_t i, auto access) TRACEFOLD_INLINE {
    zeros |= hn::BitsFromMask(Tag(), hn::Eq(access.get(x + i), splat(0))) << i;
  };
  if (count >= kWordBits) {
    TRACEFOLD_UNROLL for (int64_t i = 0; i < kWordBits; i += kLanes) add(i, Whole());
    return ~zeros;
  }
  for_vectors(count, add);
  return ~zeros & ((uint64_t{1} << count) - 1);
}

// Judges from a few rows, so that a product without zeros loses no time.
bool looks_sparse(const RowBlock& a, int64_t columns) {
  constexpr int64_t kSamples = 4;
  constexpr double kDoubt = 1.05;
  if (a.rows() < kLeastRows) return false;
  const int64_t count = std::min(a.length, kWordBits);
  int64_t found = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const auto* start = a.find<float>(a.rows() * ((2 * i) + 1) / (2 * kSamples), std::ssize(a.segments) / 2);
    found += std::popcount(mark(start + ((a.length - count) * i / (kSamples - 1)), count));
    if (i == 0 && found == count) return false;
  }
  const double density = static_cast<double>(found) / static_cast<double>(kSamples * count);
  return relative_time_for(density, a.rows(), a.length, columns) < kDoubt;
}

// Fills in [segment][slice][row], and returns the share of the elements that are marked.
double mark_all(const RowBlock a, uint64_t* marks) {
  int64_t found = 0;
  for (int64_t row = 0; row < a.rows(); ++row) {
    uint64_t* word = marks++;
    for (int64_t segment = 0; segment < std::ssize(a.segments); ++segment) {
      const auto* start = a.find<float>(row, segment);
      for (int64_t k = 0; k < a.length; k += kWordBits, word += a.rows()) {
        *word = start == a.padding ? 0 : mark(start + k, a.length - k);
        found += std::popcount(*word);
      }
    }
  }
  return static_cast<double>(found) / static_cast<double>(a.rows() * std::ssize(a.segments) * a.length);
}

// Some columns of the result, and what makes them.
struct Strip {
  int64_t columns;
  Rows<const float> panels;
  const float* bias;
  const QuickEpilogue* epilogue;
  Rows<const float> addend;
  Rows<float> out;
};

struct Slice {
  Segment start;
  const uint64_t* marks;
  int64_t next_row;  // Of the panels, where the slice after it starts.
  bool is_first;
  bool is_last;
};

// A slice of a strip's panels, of which only the last can be narrow.
template <int kVectors>
class SliceWeights {
 public:
  HWY_INLINE SliceWeights(int64_t rows, Rows<const float> all, const Slice& slice)
      : share_(round_up(ceil_div(kWordBits * kPanelWidth, rows), kLineFloats)) {
    TRACEFOLD_UNROLL for (int p = 0; p < kPanels; ++p) {
      current_[p] = all[p] + (slice.start.panel_row * width_of(p));
      next_[p] = slice.is_last ? all[kPanels + p] : all[p] + (slice.next_row * width_of(p));
    }
  }

  // Each row fetches its share of the next slice.
  HWY_INLINE void fetch_ahead(int64_t row) const {
    for (int64_t i = row * share_; i < std::min((row + 1) * share_, kWordBits * kPanelWidth); i += kLineFloats) {
      TRACEFOLD_UNROLL for (const float* panel : next_) __builtin_prefetch(panel + i, 0, 2);
    }
  }

  HWY_INLINE void add_term(Vec (&sums)[kVectors], Vec factor, uint64_t k) const {
    const float* weights = nullptr;
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (v % kPanelVectors == 0) {
        weights = current_[v / kPanelVectors] + (k * width_of(v / kPanelVectors));
        asm("" : "+r"(weights));  // With an index, each load would be an instruction of its own on Intel's cores.
      }
      sums[v] = hn::MulAdd(factor, load(weights + (v % kPanelVectors * kLanes)), sums[v]);
    }
  }

 private:
  static constexpr int kPanels = ceil_div(kVectors, kPanelVectors);
  static constexpr int64_t width_of(int panel) {
    return std::min(kPanelVectors, kVectors - (panel * kPanelVectors)) * kLanes;
  }

  const float* current_[kPanels];
  const float* next_[kPanels];
  int64_t share_;
};

// `last` is the access to the last vector of a row.
template <int kVectors>
HWY_INLINE void multiply_rows(const std::span<const void* const> starts, const Strip strip, const Slice slice,
                              auto last) {
  constexpr int64_t kRowsAhead = 2;
  const SliceWeights<kVectors> weights(std::ssize(starts), strip.panels, slice);
  for (int64_t row = 0; row < std::ssize(starts); ++row) {
    weights.fetch_ahead(row);
    uint64_t bits = slice.marks[row];
    if (bits == 0 && !slice.is_first && !slice.is_last) continue;

    Vec sums[kVectors];
    const auto for_sums = [&](const float* start, const auto& body) TRACEFOLD_INLINE {
      TRACEFOLD_UNROLL for (int v = 0; v + 1 < kVectors; ++v) body(sums[v], Whole::get(start + (v * kLanes)));
      body(sums[kVectors - 1], last.get(start + ((kVectors - 1) * kLanes)));
    };
    float* out = strip.out[row];
    for_sums(slice.is_first ? strip.bias : out, [](Vec& sum, Vec so_far) TRACEFOLD_INLINE { sum = so_far; });
    const bool adds = slice.is_last && strip.addend.data != nullptr;
    for (int64_t i = 0; adds && i < kVectors * kLanes; i += kLineFloats)
      __builtin_prefetch(strip.addend[row + kRowsAhead] + i, 0, 2);

    for (const float* x = static_cast<const float*>(starts[row]) + slice.start.offset; bits != 0;
         bits &= bits - 1) {
      const uint64_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(bits);
      weights.add_term(sums, splat(x[k]), k);
    }

    if (adds)
      for_sums(strip.addend[row], [](Vec& sum, Vec addend) TRACEFOLD_INLINE { sum = hn::Add(sum, addend); });
    if (slice.is_last) {
      const QuickActivation activation = strip.epilogue->activation();
      TRACEFOLD_UNROLL for (Vec& sum : sums) sum = activation(sum);
    }
    TRACEFOLD_UNROLL for (int v = 0; v + 1 < kVectors; ++v) store(sums[v], out + (v * kLanes));
    last.put(sums[kVectors - 1], out + ((kVectors - 1) * kLanes));
  }
}

template <int kVectors>
HWY_NOINLINE void multiply_slice(const RowBlock& a, const Strip& strip, const Slice& slice) {
  if (strip.columns == kVectors * kLanes) return multiply_rows<kVectors>(a.starts, strip, slice, Whole());
  multiply_rows<kVectors>(a.starts, strip, slice, Part{static_cast<size_t>(strip.columns) % kLanes});
}

void multiply_strip(const RowBlock& a, const Strip& strip, const uint64_t* marks) {
  static constexpr auto kByVectors = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
    return std::array{multiply_slice<kIndices + 1>...};
  }(std::make_integer_sequence<int, kMostVectors>());
  for (size_t i = 0; i < a.segments.size(); ++i) {
    const auto [offset, panel_row] = a.segments[i];
    const int64_t after = a.segments[std::min(i + 1, a.segments.size() - 1)].panel_row;
    for (int64_t k = 0; k < a.length; k += kWordBits, marks += a.rows()) {
      const bool ends_segment = k + kWordBits >= a.length;
      kByVectors[ceil_div(strip.columns, kLanes) - 1](a, strip,
                                                      {{a.shift + offset + k, panel_row + k},
                                                       marks,
                                                       ends_segment ? after : panel_row + k + kWordBits,
                                                       i == 0 && k == 0,
                                                       ends_segment && i + 1 == a.segments.size()});
    }
  }
}

// Returns how many columns it has done.
int64_t multiply_marked(const Product& product) {
  const auto& [a, right, out, scratch, upcoming] = product;
  const Cuts cuts(a.length, right.columns);
  uint64_t marks[kMostWords];
  if (a.rows() * std::ssize(a.segments) * cuts.slices > kMostWords ||
      relative_time_for(mark_all(a, marks), a.rows(), a.length, right.columns) >= 1)
    return 0;

  note_taken(FastPath::SkipsZeros);
  const Epilogue epilogue = out.epilogue();
  const QuickEpilogue quick(epilogue);
  for (int64_t index = 0; index < cuts.strips; ++index) {
    const auto [first, end] = cuts.strip(index);
    multiply_strip(a,
                   {end - first,
                    {right.at<float>(first), right.rows * kPanelWidth},
                    out.bias + first,
                    &quick,
                    quick.addend().from(0, first),
                    out.out.floats().from(0, first)},
                   marks);
  }
  quick.finish_stored(out.out.floats(), 0, a.rows(), cuts.columns);
  return cuts.columns;
}

void multiply_sparse(const Product& product) {
  const Panels& right = product.right;
  const bool may_gain = product.out.bias != nullptr && looks_sparse(product.left, right.columns);
  const int64_t done = may_gain ? multiply_marked(product) : 0;
  if (done == 0) return multiply_floats(product);
  const Panels rest{reinterpret_cast<const std::byte*>(right.at<float>(done)), right.rows, right.columns - done};
  if (rest.columns > 0) multiply_floats({product.left, rest, product.out.from(0, done)});
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Zero times an infinity is NaN.
TRACEFOLD_MICRO_KERNEL(floats_without_zeros, .needs_finite_weights = true, .panel_width = kPanelWidth,
                       .last_width_step = kLanes, .rate = 1.2 * kLanes, .error = 1e-6, .multiply = multiply_sparse)

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(relative_time_for);

double relative_time_of_sparse(double density, int64_t rows, int64_t length, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(relative_time_for)(density, rows, length, columns);
}

}  // namespace tracefold::kernels
#endif
