// Attention of a few queries over a paged cache, which is read once, where it lies.
//
// A page holds its keys transposed, so both products are tiles of a matrix product with a row for each query: first
// a lane for each key, and after the softmax a lane for each channel of the values. The queries of a tile are the
// heads that share these keys, and in a prompt its successive tokens. Pages lie far apart, where no hardware
// prefetcher follows, so the first product fetches the next keys and its own values.
#include <tracefold/runtime/kernels/paged_attention.h>

#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/paged_attention.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/activations-inl.h>
#include <tracefold/runtime/kernels/halves-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kTokens = PagedHead::kTokens;
constexpr auto kAlways = [](auto... /*place*/) TRACEFOLD_INLINE { return true; };

// Turns the scores of the keys that a query sees into weights. The row has room for one more.
void weigh(const PagedHead& head, const PagedQuery& query, Range keys, float* row) {
  float* seen = row + (query.seen.begin - keys.begin);
  const int64_t count = query.seen.size();
  for_vectors(count, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    const Vec score = hn::Mul(access.get(seen + i), splat(head.scale));
    access.put(head.cap > 0 ? hn::Mul(tanh(hn::Div(score, splat(head.cap))), splat(head.cap)) : score, seen + i);
  });
  if (query.sink != nullptr) seen[count] = *query.sink;
  softmax({seen}, {.drops_tiny_weights = true}, {seen}, 1, count + (query.sink != nullptr ? 1 : 0));
}

template <class Number, int kRows>
class PagedTile {
 public:
  PagedTile(const PagedHead& head, const PagedQuery* queries, float* scratch)
      : head_(&head), queries_(queries), transposed_(scratch), seen_(queries[0].seen), common_(seen_) {
    for (int r = 0; r < kRows; ++r) {
      seen_ = {std::min(seen_.begin, queries[r].seen.begin), std::max(seen_.end, queries[r].seen.end)};
      common_ = {std::max(common_.begin, queries[r].seen.begin), std::min(common_.end, queries[r].seen.end)};
      for (int64_t k = 0; k < head.width; ++k) scratch[(k * kRows) + r] = queries[r].query[k];
    }
    keys_ = {seen_.begin / kTokens * kTokens, seen_.end};
    scores_ = {scratch + (kRows * head.width), round_up(keys_.size(), kPanelWidth) + 1};
  }

  void run() const {
    for (int64_t first = keys_.begin; first < keys_.end; first += kPanelWidth) score(first);
    for (int r = 0; r < kRows; ++r) weigh(*head_, queries_[r], keys_, scores_[r]);
    int64_t done = 0;
    for (; done + kPanelWidth <= head_->value_width; done += kPanelWidth) gather<kPanelVectors>(done, Whole());
    for (; done < head_->value_width; done += kLanes)
      gather<1>(done, Part{static_cast<size_t>(std::min(kLanes, head_->value_width - done))});
  }

 private:
  using Element = std::conditional_t<std::is_same_v<Number, float>, float, uint16_t>;

  HWY_INLINE static Vec widen(const Element* from, auto access) {
    if constexpr (std::is_same_v<Number, float>) {
      return access.get(from);
    } else {
      return load_halves<Number>(from, access);
    }
  }

  // Past the last key it gives the last page again.
  HWY_INLINE const Element* page_of(const void* in_first_page, int64_t key) const {
    return static_cast<const Element*>(in_first_page) +
           (head_->pages[std::min(key, keys_.end - 1) / kTokens] * head_->page_stride);
  }

  template <int kVectors>
  HWY_INLINE static void add_terms(Vec (&sums)[kRows][kVectors], const auto& left, const auto& right,
                                   const auto& takes) {
    Vec vectors[kVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) vectors[v] = right(v);
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      if (!takes(r)) continue;
      const Vec factor = splat(left(r));
      TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], factor, vectors[v]);
    }
  }

  template <int kVectors>
  HWY_INLINE static void for_sums(Vec (&sums)[kRows][kVectors], const auto& body) {
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) body(sums[r][v], r, v * kLanes);
    }
  }

  HWY_NOINLINE void score(int64_t first) const {
    constexpr int kPages = ceil_div(kPanelWidth, kTokens);
    const Element* keys[kPages];
    const Element* fetched[2 * kPages];
    TRACEFOLD_UNROLL for (int p = 0; p < kPages; ++p) {
      const int64_t key = first + (p * kTokens);
      keys[p] = page_of(head_->keys, key) + (key % kTokens);
      fetched[p] = page_of(head_->keys, key + (kPages * kTokens));
      fetched[kPages + p] = page_of(head_->values, key);
    }
    Vec sums[kRows][kPanelVectors];
    for_sums(sums, [](Vec& sum, int, int64_t) TRACEFOLD_INLINE { sum = splat(0); });
    const float* queries = transposed_;
    for (int64_t k = 0, end = head_->width * kTokens; k < end; k += kTokens, queries += kRows) {
      TRACEFOLD_UNROLL for (const Element* page : fetched) __builtin_prefetch(page + k);
      add_terms(
          sums, [&](int r) TRACEFOLD_INLINE { return queries[r]; },
          [&](int v)
              TRACEFOLD_INLINE { return widen(keys[v * kLanes / kTokens] + k + (v * kLanes % kTokens), Whole()); },
          kAlways);
    }
    const Rows<float> scores = scores_.from(0, first - keys_.begin);
    for_sums(sums, [&](Vec sum, int r, int64_t i) TRACEFOLD_INLINE { store(sum, scores[r] + i); });
  }

  template <int kVectors>
  HWY_NOINLINE void gather(int64_t column, auto access) const {
    Vec sums[kRows][kVectors];
    for_sums(sums, [](Vec& sum, int, int64_t) TRACEFOLD_INLINE { sum = splat(0); });
    const int64_t stride = head_->value_width;
    const auto add_keys = [&](Range some, const auto& sees) TRACEFOLD_INLINE {
      Rows<const float> weights = scores_.from(0, some.begin - keys_.begin);
      for (int64_t key = some.begin; key < some.end;) {
        const Element* values = page_of(head_->values, key) + (key % kTokens * stride) + column;
        for (const int64_t end = std::min(some.end, round_up(key + 1, kTokens)); key < end;
             ++key, ++weights.data, values += stride) {
          add_terms(
              sums, [&](int r) TRACEFOLD_INLINE { return *weights[r]; },
              [&](int v) TRACEFOLD_INLINE { return widen(values + (v * kLanes), access); },
              [&](int r) TRACEFOLD_INLINE { return sees(r, key); });
        }
      }
    };
    // A weight of zero would not do: a later token's NaN must not reach pages that other conversations share.
    const auto sees = [&](int r, int64_t key)
                          TRACEFOLD_INLINE { return key >= queries_[r].seen.begin && key < queries_[r].seen.end; };
    add_keys({seen_.begin, common_.begin}, sees);
    add_keys(common_, kAlways);
    add_keys({std::max(common_.begin, common_.end), seen_.end}, sees);
    for_sums(sums,
             [&](Vec sum, int r, int64_t i) TRACEFOLD_INLINE { access.put(sum, queries_[r].out + column + i); });
  }

  const PagedHead* head_;
  const PagedQuery* queries_;
  const float* transposed_;  // [width][query]
  Range seen_;               // By any query.
  Range common_;             // By all. It may end before it begins.
  Range keys_;               // As `seen_`, from the start of a page.
  Rows<float> scores_;       // [query][key]
};

template <class Number, int kRows = kTileRows>
void attend_paged(const PagedHead& head, std::span<const PagedQuery> queries, float* scratch) {
  if constexpr (kRows > 1) {
    if (queries.size() < kRows) return attend_paged<Number, kRows - 1>(head, queries, scratch);
  }
  PagedTile<Number, kRows>(head, queries.data(), scratch).run();
}

void attend_paged_for(const PagedHead& head, std::span<const PagedQuery> queries, float* scratch) {
  if (head.format == Format::F16) return attend_paged<hwy::float16_t>(head, queries, scratch);
  if (head.format == Format::Bf16) return attend_paged<hwy::bfloat16_t>(head, queries, scratch);
  attend_paged<float>(head, queries, scratch);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(attend_paged_for);

void attend(const PagedHead& head, std::span<const PagedQuery> queries, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attend_paged_for)(head, queries, scratch);
}

}  // namespace tracefold::kernels
#endif
