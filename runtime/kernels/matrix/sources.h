// Where the left operand of a matrix product comes from. Every source hands a micro-kernel the same thing: a block
// of rows, each a series of segments that are read where they lie.
#pragma once

#include <tracefold/runtime/kernels/cells.h>
#include <tracefold/runtime/kernels/convolution/volumes.h>

#include <vector>

namespace tracefold::kernels {

inline constexpr int64_t kMostBlockRows = 384;

struct Segment {
  int64_t offset = 0;     ///< From a row's start, in elements.
  int64_t panel_row = 0;  ///< The first of the panels' rows that it meets.
};

struct RowBlock {
  std::span<const void* const> starts;  ///< One for each row.
  std::span<const Segment> segments;    ///< At least one.
  int64_t length = 0;                   ///< Of each segment.
  int64_t shift = 0;                    ///< Added to each offset, as for the channels of a later group.
  // These are null unless some window reaches over the border of its image.
  Rows<const uint64_t> outside;    ///< For each row, a bit for each segment that lies outside.
  const int16_t* clear = nullptr;  ///< How many rows from each on have none that does.
  const void* padding = nullptr;   ///< What to read in its place: zeros, for all groups.

  int64_t rows() const { return std::ssize(starts); }
  int64_t depth() const { return length * std::ssize(segments); }
  RowBlock part(Range some) const {
    return {starts.subspan(some.begin, some.size()),         segments, length, shift, outside.from(some.begin),
            clear != nullptr ? clear + some.begin : nullptr, padding};
  }
  int64_t offset(int64_t segment) const { return shift + segments[segment].offset; }
  int64_t clear_rows_from(int64_t row) const { return clear != nullptr ? clear[row] : rows() - row; }
  bool is_outside(int64_t row, size_t segment) const {
    return clear != nullptr && ((outside[row][segment / 64] >> (segment % 64)) & 1U) != 0;
  }
  /// The bits of the 64 segments from this one on, in a block that has them.
  uint64_t outside_from(int64_t row, size_t segment) const {
    const uint64_t* words = outside[row] + (segment / 64);
    const size_t bit = segment % 64;
    const bool has_more = bit > 0 && words + 1 < outside[row + 1];
    return (words[0] >> bit) | (has_more ? words[1] << (64 - bit) : 0);
  }
  /// The segment's elements, or the padding.
  template <class T>
  const T* find(int64_t row, int64_t segment) const {
    return is_outside(row, segment) ? static_cast<const T*>(padding)
                                    : static_cast<const T*>(starts[row]) + offset(segment);
  }
};

/// The memory that a block refers to. It allocates only for windows of more than 64 taps.
struct RowTable {
  RowTable() {}  // NOLINT(modernize-use-equals-default,*-member-init): either would fill it with zeros.

  std::array<const void*, kMostBlockRows> starts;
  std::array<int16_t, kMostBlockRows> clear;
  std::array<uint64_t, kMostBlockRows> outside;
  std::vector<uint64_t> more_outside;
};

/// These rows of a matrix.
RowBlock rows_of(const Cells& matrix, int64_t length, Range rows, RowTable& table);

struct Tap {
  Point shift;
  int64_t panel_row;
};

/// A convolution's input as a matrix, with no padding written out. It has a row for each point of a grid of
/// `counts` over each volume. That row holds, for each tap, `in.channels` elements from the pixel
/// `point * strides + shift` on, or zeros if there is none such.
class Windows {
 public:
  /// Of `in`, only the sizes and the stride count. There is at least one tap.
  Windows(const Volumes& in, const Point& counts, const Point& strides, std::span<const Tap> taps);

  const Point& counts() const { return counts_; }
  std::span<const Segment> segments() const { return segments_; }
  RowBlock locate(const Cells& pixels, const void* padding, Range rows, RowTable& table) const;

 private:
  int64_t words() const { return ceil_div(std::ssize(segments_), 64); }
  void add_borders(size_t axis, std::span<const Tap> taps);
  const uint64_t* taps_outside(size_t axis, int64_t point) const;

  Volumes in_;
  Point counts_;
  Point strides_;
  std::vector<Segment> segments_;
  std::array<Range, 3> clear_;  // Along each axis, the points from which no tap lies outside.
  // A bit for each tap that does. The first row has none, and each axis adds one for each of its other points.
  std::vector<uint64_t> outside_;
  Point first_rows_{};
};

}  // namespace tracefold::kernels
