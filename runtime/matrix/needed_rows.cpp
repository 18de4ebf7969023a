#include <tracefold/runtime/matrix/needed_rows.h>

#include <tracefold/runtime/kernels/attention.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;

constexpr int64_t kLeastRun = 4;  // A product takes as long for fewer rows.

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
  for (int64_t number = (mask.sizes[1] * mask.sizes[2]) - 1; number >= 0 && open.size() > 0; --number) {
    const auto [head, query] = std::div(number, mask.sizes[2]);
    const Term* row = terms + (head * mask.strides[1]) + (query * mask.strides[2]);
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

void lengthen_short_runs(std::span<uint8_t> flags) {
  int64_t run = 0;
  for (uint8_t& flag : flags) {
    if (run > 0 && run < kLeastRun) flag = 1;
    run = flag != 0 ? run + 1 : 0;
  }
}

}  // namespace

std::optional<NeededRows> NeededRows::of(const Binder& binder, const Expr& needed, const Dims& sizes) {
  if (sizes.size() != 2 && sizes.size() != 3) return std::nullopt;
  NeededRows rows;
  rows.attrs_ = needed.attrs<NeededAttrs>();
  rows.batch_ = sizes.size() == 3 ? sizes.front() : 1;
  rows.rows_ = sizes[sizes.size() - 2];
  if (rows.rows_ <= kLeastRun || rows.attrs_.first >= rows.rows_ - rows.attrs_.last) return std::nullopt;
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
  lengthen_short_runs(flags);
}

View NeededRows::add_step(Binder& binder, std::vector<Matrix> sources, const Matrix& out) const {
  constexpr float kHuge = 1e9F;
  View all = binder.allocate({out.rows}, {0}, at::kByte);
  const Tasks tasks(binder.threads_for(static_cast<double>(out.rows * out.columns) / 4), {batch_});
  binder.add_step({"needed rows"}, tasks,
                  [needed = *this, sources = std::move(sources), all, out](const Frame& frame, const Task& task) {
                    const std::span flags(static_cast<uint8_t*>(frame.start(all)), out.rows);
                    const int64_t count = needed.rows_;
                    for (int64_t entry = task.rows.begin; entry < task.rows.end; ++entry)
                      needed.flag(frame, entry, flags.subspan(entry * count, count));
                    for (int64_t row = task.rows.begin * count; row < task.rows.end * count; ++row) {
                      const auto is_tame = [&](const Matrix& source) {
                        return source.encoding.has_bytes() ||
                               kernels::largest_magnitude(frame.floats(source)[row], source.columns) < kHuge;
                      };
                      if (flags[row] == 0 && !std::ranges::all_of(sources, is_tame)) flags[row] = 1;
                      if (flags[row] == 0)
                        std::memset(frame.cells(out).from(row).data, out.encoding.zero_point,
                                    out.columns * out.encoding.element_bytes());
                    }
                  });
  return all;
}

}  // namespace tracefold::runtime
