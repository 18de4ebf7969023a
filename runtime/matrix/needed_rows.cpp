#include <tracefold/runtime/matrix/needed_rows.h>

#include <tracefold/runtime/kernels/attention.h>

#include <cstring>

namespace tracefold::runtime {
namespace {

using kernels::Range;

constexpr int64_t kLeastRows = 5;  // A product takes as long for fewer.

std::optional<View> broadcast_flags(const View* flags, const Dims& sizes) {
  if (flags == nullptr || flags->numel() == 0 || flags->encoding.has_bytes() ||
      broadcast_sizes(flags->sizes, sizes) != sizes)
    return std::nullopt;
  return flags->broadcast_to(sizes);
}

std::optional<View> broadcast_mask(const View* mask, int64_t batch, int64_t keys) {
  if (mask == nullptr || (mask->dtype != at::kBool && mask->dtype != at::kFloat)) return std::nullopt;
  const View distinct = mask->without_repeats();
  const auto size = [&](int64_t axis) { return -axis <= mask->rank() ? distinct.sizes[mask->rank() + axis] : 1; };
  return broadcast_flags(&distinct, {batch, size(-3), size(-2), keys});
}

// A key's weight is zero if its term is far below that of another key. Models write minus infinity, or the least
// float.
bool removes(float term) { return term < -2e30F; }
bool removes(bool is_seen) { return !is_seen; }
bool outweighs_removed(float term) { return term > -1e30F; }
bool outweighs_removed(bool /*is_seen*/) { return true; }

// The last query goes first, since under a causal mask it sees the most.
template <class Term>
void flag_seen_keys(const Term* terms, const View& mask, std::span<uint8_t> flags) {
  const int64_t step = mask.strides[3];
  Range open{0, std::ssize(flags)};
  const Term* last = nullptr;
  for (int64_t number = (mask.sizes[1] * mask.sizes[2]) - 1; number >= 0 && open.size() > 0; --number) {
    const auto [head, query] = std::div(number, mask.sizes[2]);
    const Term* row = terms + (head * mask.strides[1]) + (query * mask.strides[2]);
    const Term* before = std::exchange(last, row);
    if (before != nullptr && step == 1 && std::memcmp(row, before, flags.size() * sizeof(Term)) == 0) continue;
    if (std::ranges::none_of(std::views::iota(int64_t{0}, std::ssize(flags)),
                             [&](int64_t key) { return outweighs_removed(row[key * step]); }))
      return void(std::ranges::fill(flags, 1));
    for (int64_t key = open.begin; key < open.end; ++key) flags[key] |= removes(row[key * step]) ? 0 : 1;
    while (open.size() > 0 && flags[open.begin] != 0) ++open.begin;
    while (open.size() > 0 && flags[open.end - 1] != 0) --open.end;
  }
}

// In any dtype, a number whose bytes are all zero is zero.
void flag_weighted_rows(const uint8_t* bytes, int64_t width, int64_t step, std::span<uint8_t> flags) {
  for (uint8_t& flag : flags) {
    flag |= std::ranges::count(std::span(bytes, width), 0) < width ? 1 : 0;
    bytes += step * width;
  }
}

bool are_alike(const Expr& a, const Expr& b) {
  return a.attrs() == b.attrs() &&
         std::ranges::equal(std::span(a.operands()).subspan(1), std::span(b.operands()).subspan(1));
}

struct Source {
  Matrix matrix;
  std::optional<Holes> holes;

  bool is_tame(const Frame& frame, int64_t row) const {
    return matrix.encoding.has_bytes() || (holes && flags_of(frame, *holes)[row] == 0) ||
           kernels::largest_magnitude(frame.floats(matrix)[row], matrix.columns) < kernels::kMostTame;
  }
};

}  // namespace

std::optional<NeededRows> NeededRows::of(const Binder& binder, const Expr& needed, const Dims& sizes) {
  if (sizes.size() != 2 && sizes.size() != 3) return std::nullopt;
  NeededRows rows;
  rows.hint_ = &needed;
  rows.attrs_ = needed.attrs<NeededAttrs>();
  rows.batch_ = sizes.size() == 3 ? sizes.front() : 1;
  rows.rows_ = sizes[sizes.size() - 2];
  if (rows.rows_ * rows.batch_ < kLeastRows || rows.attrs_.first >= rows.rows_ - rows.attrs_.last)
    return std::nullopt;
  for (int64_t slot = 1; slot < std::ssize(needed.operands()); ++slot) {
    const bool is_mask = slot <= rows.attrs_.masks;
    const View* given = binder.view(*needed.operand(slot));
    std::optional<View> flags = is_mask ? broadcast_mask(given, rows.batch_, rows.rows_)
                                        : broadcast_flags(given, {rows.batch_, rows.rows_});
    if (!flags) return std::nullopt;
    (is_mask ? rows.masks_ : rows.weights_).push_back(*std::move(flags));
  }
  return rows;
}

void NeededRows::flag(const Frame& frame, int64_t entry, std::span<uint8_t> flags) const {
  std::ranges::fill(flags, 0);
  std::ranges::fill(flags.first(attrs_.first), 1);
  std::ranges::fill(flags.last(attrs_.last), 1);
  for (const View& weights : weights_) {
    const auto width = static_cast<int64_t>(c10::elementSize(weights.dtype));
    flag_weighted_rows(static_cast<const uint8_t*>(frame.start(weights)) + (entry * weights.strides[0] * width),
                       width, weights.strides[1], flags);
  }
  for (const View& mask : masks_) {
    if (mask.dtype == at::kBool) {
      flag_seen_keys(static_cast<const bool*>(frame.start(mask)) + (entry * mask.strides[0]), mask, flags);
    } else {
      flag_seen_keys(static_cast<const float*>(frame.start(mask)) + (entry * mask.strides[0]), mask, flags);
    }
  }
}

Holes NeededRows::find_holes(Binder& binder, c10::ArrayRef<View> sources, std::span<const Matrix> matrices) const {
  std::vector<Source> all;
  for (size_t i = 0; i < sources.size(); ++i) all.emplace_back(matrices[i], holes_along_rows(binder, sources[i]));
  const std::optional<Holes>& first = all.front().holes;
  const auto has_first = [&](const Source& source) {
    return source.holes && source.holes->flags.lies_at(first->flags);
  };
  if (first && are_alike(*first->needed, *hint_) && std::ranges::all_of(all, has_first)) return *first;

  Holes holes{.batch = batch_, .flags = binder.allocate({batch_ * rows_}, {0}, at::kByte), .needed = hint_};
  const Tasks tasks(binder.threads_for(static_cast<double>(sources.front().numel()) / 4), {batch_});
  binder.add_step({"needed rows"}, tasks, [needed = *this, all, holes](const Frame& frame, const Task& task) {
    const std::span<uint8_t> flags = flags_of(frame, holes);
    const int64_t count = needed.rows_;
    for (int64_t entry = task.rows.begin; entry < task.rows.end; ++entry)
      needed.flag(frame, entry, flags.subspan(entry * count, count));
    for (int64_t row = task.rows.begin * count; row < task.rows.end * count; ++row) {
      if (flags[row] == 0 &&
          std::ranges::all_of(all, [&](const Source& source) { return source.is_tame(frame, row); }))
        continue;
      flags[row] = 1;
      for (const Source& source : all) {
        if (source.holes) fill_rows(frame, *source.holes, {row, row + 1});
      }
    }
  });
  return holes;
}

}  // namespace tracefold::runtime
