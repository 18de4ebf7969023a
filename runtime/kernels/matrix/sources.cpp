#include <tracefold/runtime/kernels/matrix/sources.h>

namespace tracefold::kernels {

RowBlock rows_of(const Cells& matrix, int64_t length, Range rows, RowTable& table) {
  static constexpr Segment kWhole;
  const Rows<const std::byte> bytes{static_cast<const std::byte*>(matrix.data),
                                    matrix.stride * matrix.encoding.element_bytes()};
  for (int64_t row = rows.begin; row < rows.end; ++row) table.starts[row - rows.begin] = bytes[row];
  return {std::span(table.starts).first(rows.size()), {&kWhole, 1}, length};
}

Windows::Windows(const Volumes& in, const Point& counts, const Point& strides, std::span<const Tap> taps)
    : in_(in), counts_(counts), strides_(strides) {
  segments_.reserve(taps.size());
  for (const auto& [shift, panel_row] : taps)
    segments_.push_back({in.pixel_at(0, shift) * in.pixels.stride, panel_row});
  outside_.resize(words());
  for (size_t axis = 0; axis < counts.size(); ++axis) add_borders(axis, taps);
}

void Windows::add_borders(size_t axis, std::span<const Tap> taps) {
  const auto [least, most] = std::ranges::minmax(taps, {}, [&](const Tap& tap) { return tap.shift[axis]; });
  const auto points_before = [&](int64_t place) {
    return std::min(ceil_div(std::max<int64_t>(place, 0), strides_[axis]), counts_[axis]);
  };
  const int64_t first = points_before(-least.shift[axis]);
  clear_[axis] = {first, std::max(first, points_before(in_.sizes[axis] - most.shift[axis]))};
  first_rows_[axis] = std::ssize(outside_) / words();
  for (const Range border : {Range{0, first}, Range{clear_[axis].end, counts_[axis]}}) {
    for (int64_t point = border.begin; point < border.end; ++point) {
      const auto bits = outside_.insert(outside_.end(), words(), 0);
      for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        if (!in_.spans(axis, (point * strides_[axis]) + taps[tap].shift[axis]))
          bits[tap / 64] |= uint64_t{1} << static_cast<uint64_t>(tap % 64);
      }
    }
  }
}

const uint64_t* Windows::taps_outside(size_t axis, int64_t point) const {
  const Range clear = clear_[axis];
  if (point >= clear.begin && point < clear.end) return outside_.data();
  return &outside_[(first_rows_[axis] + point - (point < clear.begin ? 0 : clear.size())) * words()];
}

RowBlock Windows::locate(const Cells& pixels, const void* padding, Range rows, RowTable& table) const {
  const int64_t words = this->words();
  if (words > 1) table.more_outside.resize(rows.size() * words);
  const Rows<uint64_t> outside{words > 1 ? table.more_outside.data() : table.outside.data(), words};
  const auto [depth, height, width] = counts_;
  const int64_t step = strides_[2] * pixels.stride * pixels.encoding.element_bytes();
  uint64_t any = 0;
  for (int64_t line = rows.begin / width; line * width < rows.end; ++line) {
    const int64_t z = line / height % depth;
    const int64_t y = line % height;
    const auto* start = static_cast<const std::byte*>(
        pixels.from(in_.pixel_at(line / height / depth, {z * strides_[0], y * strides_[1], 0})).data);
    const int64_t first_row = (line * width) - rows.begin;
    const Range across{std::max<int64_t>(-first_row, 0), std::min(width, rows.size() - first_row)};
    for (int64_t x = across.begin; x < across.end; ++x) table.starts[first_row + x] = start + (x * step);
    for (int64_t word = 0; word < words; ++word) {
      const uint64_t of_line = taps_outside(0, z)[word] | taps_outside(1, y)[word];
      any |= of_line;
      for (int64_t x = across.begin; x < across.end; ++x) outside[first_row + x][word] = of_line;
      for (const Range border : {Range{across.begin, std::min(across.end, clear_[2].begin)},
                                 Range{std::max(across.begin, clear_[2].end), across.end}}) {
        for (int64_t x = border.begin; x < border.end; ++x)
          any |= outside[first_row + x][word] |= taps_outside(2, x)[word];
      }
    }
  }

  const std::span starts(table.starts.data(), rows.size());
  if (any == 0) return {starts, segments_, in_.channels};
  int16_t clear = 0;
  for (int64_t row = rows.size(); row-- > 0;) {
    const bool is_clear =
        outside[row][0] == 0 && std::all_of(outside[row] + 1, outside[row + 1], std::logical_not());
    table.clear[row] = clear = is_clear ? clear + 1 : 0;
  }
  return {starts, segments_, in_.channels, 0, outside, table.clear.data(), padding};
}

}  // namespace tracefold::kernels
