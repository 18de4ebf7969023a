#include <tracefold/runtime/kernels/matrix/sources.h>

namespace tracefold::kernels {

RowBlock rows_of(const Cells& matrix, int64_t length, Range rows, RowTable& table) {
  static constexpr Segment kWhole;
  const Rows<const std::byte> bytes{static_cast<const std::byte*>(matrix.data),
                                    matrix.stride * matrix.encoding.element_bytes()};
  for (int64_t row = rows.begin; row < rows.end; ++row) table.starts[row - rows.begin] = bytes[row];
  return {std::span(table.starts).first(rows.size()), {&kWhole, 1}, length};
}

Windows::Windows(const Volumes& in, const Point& counts, const Point& strides, std::vector<Tap> taps)
    : in_(in), counts_(counts), strides_(strides), taps_(std::move(taps)) {
  clear_.fill({0, INT64_MAX});
  segments_.reserve(taps_.size());
  for (const auto& [shift, panel_row] : taps_) {
    segments_.push_back({in.pixel_at(0, shift) * in.pixels.stride, panel_row});
    for (size_t axis = 0; axis < shift.size(); ++axis)
      clear_[axis] = {std::max(clear_[axis].begin, -shift[axis]),
                      std::min(clear_[axis].end, in.sizes[axis] - shift[axis])};
  }
}

uint64_t Windows::taps_outside(size_t axis, int64_t place, int64_t word) const {
  if (place >= clear_[axis].begin && place < clear_[axis].end) return 0;
  uint64_t bits = 0;
  for (size_t tap = word * 64; tap < std::min<size_t>(taps_.size(), (word + 1) * 64); ++tap)
    bits |= static_cast<uint64_t>(!in_.spans(axis, place + taps_[tap].shift[axis])) << (tap % 64);
  return bits;
}

RowBlock Windows::locate(const Cells& pixels, const void* padding, Range rows, RowTable& table) const {
  const int64_t words = ceil_div(std::ssize(taps_), 64);
  if (words > 1) table.more_outside.resize(rows.size() * words);
  const Rows<uint64_t> outside{words > 1 ? table.more_outside.data() : table.outside.data(), words};
  const auto [depth, height, width] = counts_;
  for (int64_t line = rows.begin / width; line * width < rows.end; ++line) {
    const Point place{line / height % depth * strides_[0], line % height * strides_[1], 0};
    const Cells start = pixels.from(in_.pixel_at(line / height / depth, place));
    const int64_t first_row = (line * width) - rows.begin;
    const Range across{std::max<int64_t>(-first_row, 0), std::min(width, rows.size() - first_row)};
    for (int64_t x = across.begin; x < across.end; ++x)
      table.starts[first_row + x] = start.from(x * strides_[2]).data;
    for (int64_t word = 0; word < words; ++word) {
      const uint64_t of_line = taps_outside(0, place[0], word) | taps_outside(1, place[1], word);
      for (int64_t x = across.begin; x < across.end; ++x)
        outside[first_row + x][word] = of_line | taps_outside(2, x * strides_[2], word);
    }
  }

  int16_t clear = 0;
  for (int64_t row = rows.size(); row-- > 0;) {
    const bool is_clear = std::all_of(outside[row], outside[row + 1], std::logical_not());
    table.clear[row] = clear = is_clear ? clear + 1 : 0;
  }
  const std::span starts(table.starts.data(), rows.size());
  if (clear == rows.size()) return {starts, segments_, in_.channels};
  return {starts, segments_, in_.channels, 0, outside, table.clear.data(), padding};
}

}  // namespace tracefold::kernels
