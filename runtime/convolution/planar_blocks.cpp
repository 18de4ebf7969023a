#include <tracefold/runtime/convolution/planar_blocks.h>

namespace tracefold::runtime {

using kernels::ceil_div;
using kernels::Point;
using kernels::Range;
using kernels::Rows;
using kernels::Sweep;
using kernels::volume_of;

PlanarBlocks::PlanarBlocks(const Convolution& convolution)
    : shape_(convolution.shape()), in_(convolution.in), out_(convolution.out), sizes_(convolution.out) {
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    Sweep& sweep = shape_.sweeps.at(axis);
    if (shape_.is_transposed) sweep.pad_begin = sweep.reach() - 1 - sweep.pad_begin;
    overlaps_.at(axis) = (sweep.reach() - 1) / sweep.stride;
    phases_.at(axis) = axis == 2 ? sweep.stride : std::min(sweep.stride, sweep.reach());
  }
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    while (is_better_halved(axis)) sizes_.at(axis) = ceil_div(sizes_.at(axis), 2);
    counts_.at(axis) = ceil_div(out_.at(axis), sizes_.at(axis));
  }
}

double PlanarBlocks::copied_size() const {
  double size = real(shape_.inputs);
  for (size_t axis = 0; axis < sizes_.size(); ++axis) size *= real(phases_.at(axis)) * real(extent(axis));
  return size;
}

int64_t PlanarBlocks::vectors_of_slice() const {
  return joins_lines() ? ceil_div(sizes_[1] * sizes_[2], kernels::lanes())
                       : sizes_[1] * ceil_div(sizes_[2], kernels::lanes());
}

// A block should fit in the cache, and be little enough work for threads to share. But it must fill its tiles, and
// repeat little of its neighbours' copying. Its lines of results follow each other without gaps.
bool PlanarBlocks::is_better_halved(size_t axis) const {
  constexpr double kMostProducts = 4 << 20;
  constexpr double kProductsToHideCopy = 256;  // For each element.
  constexpr int64_t kLeastVectors = 16;
  if (sizes_.at(axis) == 1 || (axis == 2 && sizes_[1] > 1)) return false;
  const auto leaves = [&](int64_t vectors) { return axis == 0 || vectors_of_slice() >= 2 * vectors; };
  const double products = real(volume_of(sizes_)) * real(shape_.outputs * shape_.depth());
  if (sizes_.at(axis) < 4 * overlaps_.at(axis))
    return products > std::max(kMostProducts, kProductsToHideCopy * copied_size()) && leaves(4 * kLeastVectors);
  return (products > kMostProducts || 8 * copied_size() > kernels::kLevel2Floats) && leaves(kLeastVectors);
}

// Each few outputs pass over the block. If its windows hardly overlap, the second-level cache sets the pace.
double PlanarBlocks::cycles_to_fetch() const {
  constexpr double kCyclesOfElement = 0.3;
  const double read = std::min(copied_size(), real(volume_of(sizes_)) * real(shape_.depth()));
  if (read * sizeof(float) <= kernels::kLevel1Bytes) return 0;
  return kCyclesOfElement * read * real(ceil_div(shape_.outputs, kernels::kPlanarTileOutputs));
}

double PlanarBlocks::estimate_cycles() const {
  constexpr double kCyclesOfTerm = 6;     // For a tile.
  constexpr double kCyclesOfTile = 25;    // Apart from its terms.
  constexpr double kCyclesOfCall = 30;    // Of a kernel.
  constexpr double kCyclesOfLine = 8;     // To copy one, apart from its elements.
  constexpr double kCyclesToCopy = 0.25;  // An element. To sort it takes as many again.
  int64_t tiles = 0;
  for (int64_t left = shape_.outputs; left > 0; left -= kernels::kPlanarTileOutputs) {
    const auto outputs = static_cast<int>(std::min<int64_t>(left, kernels::kPlanarTileOutputs));
    tiles += ceil_div(vectors_of_slice(), kernels::planar_tile_vectors(outputs));
  }
  const double of_slice =
      (2 * kCyclesOfCall) + (real(tiles) * (kCyclesOfTile + (kCyclesOfTerm * real(shape_.depth()))));
  const double of_element =
      (kCyclesToCopy * (phases_[2] > 1 ? 2 : 1)) + (kCyclesOfLine / real(extent(2) * phases_[2]));
  const double doublings_beyond_cache = std::max(std::log2(2 * copied_size() / kernels::kLevel2Floats), 0.0);
  const double to_multiply = std::max(real(sizes_[0]) * of_slice, cycles_to_fetch());
  return real(count()) * (to_multiply + (copied_size() * of_element * (1 + doublings_beyond_cache)));
}

std::vector<int64_t> PlanarBlocks::offsets_of_terms() const {
  const auto [depth, height, width] = shape_.taps();
  const kernels::Volumes sorted{.sizes = {extent(0), extent(1), extent(2)}};
  std::vector<int64_t> offsets;
  for (int64_t term = 0; term < shape_.depth(); ++term) {
    Point place{term / width / height % depth, term / width % height, term % width};
    Point phase{};
    for (size_t axis = 0; axis < place.size(); ++axis) {
      const Sweep& sweep = shape_.sweeps.at(axis);
      const int64_t distance = place.at(axis) * sweep.dilation;
      std::tie(place.at(axis), phase.at(axis)) = std::pair(distance / sweep.stride, distance % sweep.stride);
    }
    const int64_t input = term / width / height / depth;
    offsets.push_back(sorted.pixel_at(volume_for((phase[2] * shape_.inputs) + input, phase), place));
  }
  return offsets;
}

// Calls `visit(source, phase, place)` for the slices or the lines of a block's input that are no padding.
void PlanarBlocks::for_sources(size_t axis, const Point& first, const auto& visit) const {
  for (int64_t place = 0; place < extent(axis); ++place) {
    const int64_t start = shape_.sweeps.at(axis).first(first.at(axis) + place);
    const int64_t end = std::min(phases_.at(axis), in_.at(axis) - start);
    for (int64_t phase = std::max<int64_t>(-start, 0); phase < end; ++phase) visit(start + phase, phase, place);
  }
}

// In the order in which they lie in memory.
void PlanarBlocks::copy_lines(const float* planes, const Point& first, float* scratch) const {
  const kernels::Volumes from{.sizes = in_};
  const kernels::Volumes to{.sizes = {extent(0), extent(1), extent(2) * phases_[2]}};
  const int64_t start = shape_.sweeps[2].first(first[2]);
  const Range pixels{std::max<int64_t>(start, 0), std::min(start + to.sizes[2], in_[2])};
  for (int64_t input = 0; input < shape_.inputs && pixels.size() > 0; ++input) {
    for_sources(0, first, [&](int64_t slice, int64_t z_phase, int64_t z) {
      const float* read = planes + from.pixel_at(input, {slice, 0, pixels.begin});
      float* written = scratch + to.pixel_at(volume_for(input, {z_phase, 0, 0}), {z, 0, pixels.begin - start});
      for_sources(1, first, [&](int64_t line, int64_t phase, int64_t y) {
        std::copy_n(read + (line * in_[2]), pixels.size(), written + to.pixel_at(phase, {0, y, 0}));
      });
    });
  }
}

const float* PlanarBlocks::lay_out(const float* planes, const Point& first, float* scratch) const {
  const int64_t floats = copied_floats();
  bool is_padded = false;
  for (size_t axis = 0; axis < first.size(); ++axis) {
    const Sweep& sweep = shape_.sweeps.at(axis);
    const int64_t last = sweep.first(first.at(axis) + extent(axis) - 1) + phases_.at(axis) - 1;
    is_padded = is_padded || sweep.first(first.at(axis)) < 0 || last >= in_.at(axis);
  }
  std::fill(scratch + (is_padded ? 0 : floats), scratch + floats + kernels::lanes(), 0.0F);
  copy_lines(planes, first, scratch);
  if (phases_[2] == 1) return scratch;
  float* sorted = scratch + floats + kernels::lanes();
  kernels::copy({scratch, 1}, phases_[2], {sorted, floats / phases_[2]}, phases_[2], floats / phases_[2]);
  std::fill_n(sorted + floats, kernels::lanes(), 0.0F);
  return sorted;
}

void PlanarBlocks::run(int64_t number, const float* planes, const kernels::PlanarFilter& filter,
                       const kernels::Output& out, float* scratch) const {
  const Point first{number / counts_[2] / counts_[1] * sizes_[0], number / counts_[2] % counts_[1] * sizes_[1],
                    number % counts_[2] * sizes_[2]};
  const float* in = lay_out(planes, first, scratch);
  int64_t lines = std::min(sizes_[1], out_[1] - first[1]);
  int64_t width = std::min(sizes_[2], out_[2] - first[2]);
  if (joins_lines()) width *= std::exchange(lines, 1);
  for (int64_t z = 0; z < std::min(sizes_[0], out_[0] - first[0]); ++z) {
    const kernels::Output here =
        out.from(0, kernels::Volumes{.sizes = out_}.pixel_at(0, {first[0] + z, first[1], first[2]}));
    const Rows<float> results = here.out.floats();
    kernels::convolve_lines(
        filter,
        {{in + (z * extent(1) * extent(2)), extent(2)}, {results.data, out_[2]}, results.stride, lines, width});
    kernels::finish(here.epilogue(), results, shape_.outputs, lines * width);
  }
}

}  // namespace tracefold::runtime
