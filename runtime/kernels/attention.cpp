// Attention for a block of queries, over blocks of keys, with a running softmax (Milakov and Gimelshein, 2018).
//
// Everything is transposed, so that each query has a lane. Keys and values are then broadcast from plain rows, and
// the softmax needs no sums across lanes. A key whose weight is sure to be zero for all the queries adds nothing to
// any sum, so leaving it out changes no bit.
#include <tracefold/runtime/kernels/attention.h>

#include <tracefold/runtime/kernels/targets.h>

#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/attention.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr float kLeastExponent = -100;  // Of two. Lower weights are zero, so that no product is a denormal.

float largest_magnitude_for(const float* x, int64_t count) {
  const hn::RebindToSigned<Tag> words;  // Their order is that of magnitudes, with NaN above infinity.
  auto largest = hn::Zero(words);
  for_vectors(count, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    largest = hn::Max(largest, hn::BitCast(words, hn::Abs(access.get(x + i))));
  });
  return std::bit_cast<float>(hn::ReduceMax(words, largest));
}

// Calls `body(first, height)` for tiles of 6 or 4 rows that cover `count`, and end at `Head::padded_width(count)`.
HWY_INLINE void for_tiles(int64_t count, const auto& body) {
  const int64_t end = Head::padded_width(count);
  int64_t row = 0;
  for (; end - row >= 10 || end - row == 6; row += 6) body(row, std::integral_constant<int, 6>());
  for (; row < end; row += 4) body(row, std::integral_constant<int, 4>());
}

template <int kVectors>
class QueryBlock {
 public:
  QueryBlock(const Head& head, Range some, float* scratch)
      : head_(&head),
        some_(some),
        queries_{scratch, kWidth},
        scores_{queries_[head.width], kWidth},
        results_{scores_[Head::kKeyBlock], kWidth} {
    for_lanes([&](int v) TRACEFOLD_INLINE {
      std::tie(peaks_[v], totals_[v]) = std::pair(splat(kMinusInfinity), splat(0));
    });
  }

  void run(Rows<const float> queries, Rows<float> out) {
    const Head& head = *head_;
    if (some_.size() < kWidth) std::fill_n(queries_.data, head.width * kWidth, 0);
    copy({queries[some_.begin], 1}, queries.stride, queries_, head.width, some_.size());
    std::fill_n(results_.data, Head::padded_width(head.value_width) * kWidth, 0);
    // No score is larger.
    const float reach = 2 * std::abs(head.scale) * static_cast<float>(head.width) * head.key_magnitude *
                        largest_magnitude_for(queries_.data, head.width * kWidth);

    const int64_t seen =
        head.is_causal && std::isfinite(reach) ? std::min(head.key_count, some_.end) : head.key_count;
    for (int64_t first = 0; first < seen; first += Head::kKeyBlock) {
      Range keys{first, std::min(first + Head::kKeyBlock, seen)};
      while (keys.size() > 0 && is_masked(keys.begin, reach)) ++keys.begin;
      while (keys.size() > 0 && is_masked(keys.end - 1, reach)) --keys.end;
      if (keys.size() == 0) continue;
      for_tiles(keys.size(), [&](int64_t row, auto height) TRACEFOLD_INLINE {
        score<height>(head.keys.from(keys.begin + row), scores_.from(row));
      });
      weigh(keys);
      for_tiles(head.value_width, [&](int64_t row, auto height) TRACEFOLD_INLINE {
        gather<height>(head.values.from(keys.begin, row), keys.size(), results_.from(row));
      });
    }
    divide();
    copy({results_.data, 1}, kWidth, out.from(some_.begin), some_.size(), head.value_width);
  }

 private:
  static constexpr int64_t kWidth = kVectors * kLanes;

  HWY_INLINE static void for_lanes(const auto& body) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) body(v);
  }

  // Lanes beyond the queries repeat the first.
  HWY_INLINE Vec mask_of(int64_t key, int v) const {
    const float* row = head_->mask.rows[key];
    if (head_->mask.broadcast) return splat(*row);
    row += some_.begin + (v * kLanes);
    return v + 1 < kVectors ? load(row) : hn::LoadNOr(splat(*row), Tag(), row, some_.size() - (v * kLanes));
  }

  bool is_masked(int64_t key, float reach) const {
    bool is_zero = head_->mask.rows.data != nullptr;
    for (int v = 0; v < kVectors && is_zero; ++v) {
      const Vec most = hn::Add(mask_of(key, v), splat(reach));
      is_zero = hn::AllTrue(Tag(), hn::Or(hn::Eq(most, splat(kMinusInfinity)),
                                          hn::Lt(hn::Sub(most, peaks_[v]), splat(kLeastExponent))));
    }
    return is_zero;
  }

  template <int kRows>
  HWY_NOINLINE void score(Rows<const float> keys, Rows<float> scores) const {
    Vec sums[kRows][kVectors];
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r)
        for_lanes([&](int v) TRACEFOLD_INLINE { sums[r][v] = splat(0); });
    const float* queries = queries_.data;
    HWY_UNROLL(2)
    for (int64_t i = head_->width; i > 0; --i, ++keys.data, queries += kWidth)
      accumulate_tile(sums, [&](int r) TRACEFOLD_INLINE { return keys[r]; }, queries);
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r)
        for_lanes([&](int v) TRACEFOLD_INLINE { store(sums[r][v], scores.data + (r * kWidth) + (v * kLanes)); });
  }

  // Turns the scores into weights that are relative to the largest so far.
  HWY_NOINLINE void weigh(Range keys) {
    const auto for_scores = [scores = scores_.data, keys](const auto& body) TRACEFOLD_INLINE {
      for (int64_t key = keys.begin; key < keys.end; ++key)
        for_lanes([&](int v)
                      TRACEFOLD_INLINE { body(key, v, scores + ((key - keys.begin) * kWidth) + (v * kLanes)); });
    };
    Vec peaks[kVectors];
    for_lanes([&](int v) TRACEFOLD_INLINE { peaks[v] = peaks_[v]; });
    const auto adjust = [&](const auto& formula) TRACEFOLD_INLINE {
      for_scores([&](int64_t key, int v, float* place) TRACEFOLD_INLINE {
        const Vec value = formula(key, v, load(place));
        peaks[v] = at_least(peaks[v], value);
        store(value, place);
      });
    };
    const Vec scale = splat(head_->scale);
    if (head_->mask.rows.data != nullptr) {
      adjust([&](int64_t key, int v, Vec x) TRACEFOLD_INLINE { return hn::MulAdd(x, scale, mask_of(key, v)); });
    } else if (head_->is_causal && keys.end > some_.begin + 1) {
      adjust([&](int64_t key, int v, Vec x) TRACEFOLD_INLINE {
        const auto is_before_key =
            hn::FirstN(Tag(), std::clamp<int64_t>(key - some_.begin - (v * kLanes), 0, kLanes));
        return hn::IfThenElse(is_before_key, splat(kMinusInfinity), hn::Mul(x, scale));
      });
    } else {
      adjust([&](int64_t /*key*/, int /*v*/, Vec x) TRACEFOLD_INLINE { return hn::Mul(x, scale); });
    }

    Vec totals[kVectors];
    const auto weight = [&](Vec x, int v) TRACEFOLD_INLINE {
      const Vec exponent = hn::Mul(hn::Sub(x, peaks[v]), splat(kLog2E));
      return hn::IfThenZeroElse(hn::Lt(exponent, splat(kLeastExponent)), exp2_in_range(exponent));
    };
    for_lanes([&](int v) TRACEFOLD_INLINE {
      const Vec before = std::exchange(peaks_[v], peaks[v]);
      peaks[v] = hn::IfThenZeroElse(hn::Eq(peaks[v], splat(kMinusInfinity)), peaks[v]);
      fading_[v] = weight(before, v);
      totals[v] = splat(0);
    });
    for_scores([&](int64_t /*key*/, int v, float* place) TRACEFOLD_INLINE {
      const Vec value = weight(load(place), v);
      totals[v] = hn::Add(totals[v], value);
      store(value, place);
    });
    for_lanes([&](int v) TRACEFOLD_INLINE { totals_[v] = hn::MulAdd(totals_[v], fading_[v], totals[v]); });
  }

  template <int kRows>
  HWY_NOINLINE void gather(Rows<const float> values, int64_t keys, Rows<float> results) const {
    const auto place = [&](int r, int v) TRACEFOLD_INLINE { return results.data + (r * kWidth) + (v * kLanes); };
    Vec sums[kRows][kVectors];
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r)
        for_lanes([&](int v) TRACEFOLD_INLINE { sums[r][v] = hn::Mul(load(place(r, v)), fading_[v]); });
    const float* weights = scores_.data;
    HWY_UNROLL(2)
    for (; keys > 0; --keys, values.data += values.stride, weights += kWidth)
      accumulate_tile(sums, [&](int r) TRACEFOLD_INLINE { return values.data + r; }, weights);
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r)
        for_lanes([&](int v) TRACEFOLD_INLINE { store(sums[r][v], place(r, v)); });
  }

  void divide() const {
    for_lanes([&](int v) TRACEFOLD_INLINE {
      Vec share = hn::Div(splat(1), totals_[v]);
      if (head_->zeroes_masked_rows) share = hn::IfThenZeroElse(hn::Eq(totals_[v], splat(0)), share);
      for (int64_t row = 0; row < head_->value_width; ++row)
        store(hn::Mul(load(results_[row] + (v * kLanes)), share), results_[row] + (v * kLanes));
    });
  }

  Vec peaks_[kVectors];   // Each query's largest score so far.
  Vec totals_[kVectors];  // The sum of its weights.
  Vec fading_[kVectors];  // By how much the last block of keys has shrunk the weights before it.
  const Head* head_;
  Range some_;
  Rows<float> queries_;  // [width][query]
  Rows<float> scores_;   // [key of the block][query]
  Rows<float> results_;  // [value width][query]
};

template <int kVectors = kPanelVectors>
void attend_with(const Head& head, Rows<const float> queries, Range some, Rows<float> out, float* scratch) {
  if constexpr (kVectors > 1) {
    if (some.size() <= (kVectors - 1) * kLanes) return attend_with<kVectors - 1>(head, queries, some, out, scratch);
  }
  QueryBlock<kVectors>(head, some, scratch).run(queries, out);
}

void attend_for(const Head& head, Rows<const float> queries, Range some, Rows<float> out, float* scratch) {
  attend_with(head, queries, some, out, scratch);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(attend_for);
HWY_EXPORT(largest_magnitude_for);

void attend(const Head& head, Rows<const float> queries, Range some, Rows<float> out, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attend_for)(head, queries, some, out, scratch);
}

float largest_magnitude(const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(largest_magnitude_for)(x, count);
}

}  // namespace tracefold::kernels
#endif
