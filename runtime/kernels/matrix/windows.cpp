#include <tracefold/runtime/kernels/matrix/windows.h>

namespace tracefold::kernels {
namespace {

// Tells which taps miss the volume along one axis.
class Border {
 public:
  Border(const Neighbourhoods& a, size_t axis) : a_(&a), axis_(axis), clear_{0, INT64_MAX} {
    for (const Tap& tap : a.taps)
      clear_ = {std::max(clear_.begin, -tap.shift[axis]), std::min(clear_.end, a.in.sizes[axis] - tap.shift[axis])};
  }

  uint64_t outside(int64_t place) const {
    if (place >= clear_.begin && place < clear_.end) return 0;
    uint64_t bits = 0;
    for (size_t tap = 0; tap < a_->taps.size(); ++tap)
      bits |= static_cast<uint64_t>(!a_->in.spans(axis_, place + a_->taps[tap].shift[axis_])) << tap;
    return bits;
  }

 private:
  const Neighbourhoods* a_;
  size_t axis_;
  Range clear_;  // The places from which none does.
};

}  // namespace

void locate(const Neighbourhoods& a, Range rows, Location* locations) {
  const std::array borders{Border(a, 0), Border(a, 1), Border(a, 2)};
  const auto [depth, height, width] = a.counts;
  const int64_t first_tap = a.in.pixel_at(0, a.taps.front().shift);
  for (int64_t line = rows.begin / width; line * width < rows.end; ++line) {
    const Point place{line / height % depth * a.strides[0], line % height * a.strides[1], 0};
    const int64_t start = a.in.pixel_at(line / height / depth, place) + first_tap;
    const uint64_t outside = borders[0].outside(place[0]) | borders[1].outside(place[1]);
    const int64_t end = std::min(width, rows.end - (line * width));
    for (int64_t x = std::max<int64_t>(rows.begin - (line * width), 0); x < end; ++x)
      *locations++ = {(start + (x * a.strides[2])) * a.in.pixels.stride,
                      outside | borders[2].outside(x * a.strides[2])};
  }
}

}  // namespace tracefold::kernels
