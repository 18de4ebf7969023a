#include <tracefold/runtime/attention/crops.h>

#include <tracefold/runtime/kernels/attention.h>
#include <tracefold/runtime/matrix/batches.h>

#include <cstring>

namespace tracefold::runtime {
namespace {

using kernels::Range;

struct Operand {
  View view;
  std::optional<Holes> holes;

  int64_t rows() const { return view.sizes[view.rank() - 2]; }
  bool is_written(const Frame& frame, int64_t entry, int64_t row) const {
    return !holes || flags_of(frame, *holes)[(entry * rows()) + row] != 0;
  }
  void fill(const Frame& frame, int64_t entry, Range some) const {
    if (holes) fill_rows(frame, *holes, {(entry * rows()) + some.begin, (entry * rows()) + some.end});
  }
};

class CropFinder {
 public:
  CropFinder(Binder& binder, const Attention& attention, int64_t heads)
      : attention_(attention),
        heads_(heads),
        queries_(operand_of(binder, attention.queries)),
        keys_(operand_of(binder, attention.keys)),
        values_(operand_of(binder, attention.values)) {}

  const std::optional<Holes>& holes() const { return queries_.holes; }
  bool may_crop() const { return attention_.mask || queries_.holes || keys_.holes || values_.holes; }

  Crop find(const Frame& frame, int64_t entry) const {
    Crop crop{{0, queries_.rows()}, {0, keys_.rows()}};
    Range& queries = crop.queries;
    while (queries.size() > 0 && !queries_.is_written(frame, entry, queries.end - 1)) --queries.end;
    while (queries.size() > 0 && !queries_.is_written(frame, entry, queries.begin)) ++queries.begin;
    queries.begin -= queries.begin % kernels::lanes();
    if (attention_.mask) {
      const Range seen = seen_keys(frame, entry, *attention_.mask, queries);
      if (is_tame_around(frame, entry, keys_, seen) && is_tame_around(frame, entry, values_, seen))
        crop.keys = seen;
    }
    queries_.fill(frame, entry, queries);
    keys_.fill(frame, entry, crop.keys);
    values_.fill(frame, entry, crop.keys);
    return crop;
  }

 private:
  // A result has its rows outside its heads only with four axes.
  static Operand operand_of(Binder& binder, const View& view) {
    if (view.rank() != 4) fill_holes(binder, view);
    return {view, holes_along_rows(binder, view)};
  }

  // The last query goes first, since under a causal mask it sees the most. One for which all terms are minus
  // infinity gives the same with any keys.
  Range seen_keys(const Frame& frame, int64_t entry, const View& mask, Range queries) const {
    const int64_t all = keys_.rows();
    Range seen{all, 0};
    const float* last_head = nullptr;
    for (int64_t head = entry * heads_; head < (entry + 1) * heads_ && seen.size() < all; ++head) {
      const kernels::Rows<float> terms = matrix_of(frame, mask, head);
      if (std::exchange(last_head, terms.data) == terms.data) continue;
      const float* last = nullptr;
      for (int64_t query = queries.end - 1; query >= queries.begin && seen.size() < all; --query) {
        if (!queries_.is_written(frame, entry, query)) continue;
        const float* before = std::exchange(last, terms[query]);
        if ((before != nullptr && std::memcmp(before, last, all * sizeof(float)) == 0) ||
            std::all_of(last, last + all, [](float term) { return term == -kInfinity; }))
          continue;
        const Range own = attention_.seen_by(query, last, {0, all});
        seen = {std::min(seen.begin, own.begin), std::max(seen.end, own.end)};
      }
    }
    return seen.size() > 0 ? seen : Range{0, 1};
  }

  bool is_tame_around(const Frame& frame, int64_t entry, const Operand& operand, Range seen) const {
    const View& view = operand.view;
    const int64_t first = attention_.serving(view, entry * heads_);
    const int64_t last = attention_.serving(view, ((entry + 1) * heads_) - 1);
    for (const Range rows : {Range{0, seen.begin}, Range{seen.end, operand.rows()}}) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t head = first; head <= last && operand.is_written(frame, entry, row); ++head) {
          if (view.strides.back() != 1 || !(kernels::largest_magnitude(matrix_of(frame, view, head)[row],
                                                                       view.sizes.back()) < kernels::kMostTame))
            return false;
        }
      }
    }
    return true;
  }

  Attention attention_;
  int64_t heads_;  // Of an entry.
  Operand queries_;
  Operand keys_;
  Operand values_;
};

}  // namespace

Crops::Crops(Binder& binder, const Attention& attention)
    : whole_{{0, attention.query_count()},
             {0, attention.is_causal ? std::min(attention.query_count(), attention.key_count())
                                     : attention.key_count()}} {
  const View& queries = attention.queries;
  const int64_t entries = queries.rank() > 2 ? queries.sizes.front() : 1;
  heads_of_entry_ = queries.numel() / queries.sizes.back() / attention.query_count() / entries;
  const CropFinder finder(binder, attention, heads_of_entry_);
  if (!finder.may_crop()) return;
  holes_ = finder.holes();
  found_ = binder.allocate({entries, sizeof(Crop)}, {0, 1}, at::kByte);
  binder.add_step({"crop"}, Tasks(binder.threads_for(static_cast<double>(attention.keys.numel()) / 8), {entries}),
                  [finder, found = *found_](const Frame& frame, const Task& task) {
                    for (int64_t entry = task.rows.begin; entry < task.rows.end; ++entry)
                      static_cast<Crop*>(frame.start(found))[entry] = finder.find(frame, entry);
                  });
}

Crop Crops::of(const Frame& frame, int64_t head) const {
  return found_ ? static_cast<const Crop*>(frame.start(*found_))[head / heads_of_entry_] : whole_;
}

}  // namespace tracefold::runtime
