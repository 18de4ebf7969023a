// Each row of the table against a plain loop. A new row needs no new test, unless its weights have a new format.
#include <tracefold/runtime/kernels/matrix/compressed.h>
#include <tracefold/runtime/kernels/matrix/stand_ins.h>

#include "plain.h"

#include <bit>
#include <cstring>

namespace tracefold::kernels {
namespace {

uint16_t bf16(double x) { return std::bit_cast<uint32_t>(static_cast<float>(x)) >> 16U; }

uint16_t f16(double x) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(std::abs(x) * 0x1p-112));
  return (x < 0 ? 0x8000U : 0U) | (bits >> 13U);
}

bool is_compressed(Format format) { return format != Format::F32 && format != Format::I8; }

// A weight that every format holds exactly: eighths from -1 up, or bytes as large as the kernel allows.
class Weight {
 public:
  Weight(const MicroKernel& kernel, int64_t columns, int64_t segments, int64_t length, int64_t bundle)
      : format_(kernel.weight),
        values_(columns, segments * length, format_ == Format::I8 ? -limit(kernel) : 0,
                format_ == Format::I8 ? limit(kernel) : 16),
        offset_(kernel.preparation != nullptr ? 15.0 / 16 : 1),
        length_(length),
        layout_{columns,
                segments * units_of_segment(),
                kernel.unit_bytes,
                kernel.preparation != nullptr ? panel_width() : kernel.panel_width,
                kernel.preparation != nullptr ? lanes() : kernel.last_width_step,
                bundle},
        plain_(columns * layout_.column_bytes()),
        panels_(layout_.bytes()) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t k = 0; k < segments * length; ++k) store(column, k);
    }
    pack(layout_, plain_.data(), panels_.data());
  }

  const PanelLayout& layout() const { return layout_; }
  const std::vector<std::byte>& plain() const { return plain_; }
  const std::byte* panels() const { return panels_.data(); }
  double operator()(int64_t column, int64_t k) const {
    return format_ == Format::I8 ? values_(column, k) : (values_(column, k) / 8) - offset_;
  }

  int64_t units_of_segment() const {
    if (is_compressed(format_)) return ceil_div(length_, kGroup) * units_of_group(format_);
    return format_ == Format::I8 ? ceil_div(length_, 4) : length_;
  }

 private:
  static double limit(const MicroKernel& kernel) {
    return kernel.terms_in_16_bits > 0 ? (128.0 / static_cast<double>(kernel.terms_in_16_bits)) + 1 : 128;
  }

  void store(int64_t column, int64_t k) {
    std::byte* start = &plain_[column * layout_.column_bytes()];
    const auto put = [&](int64_t byte, auto value) { std::memcpy(start + byte, &value, sizeof(value)); };
    const auto steps = static_cast<int>(values_(column, k));
    const int64_t group = k / kGroup * 2 * units_of_group(format_);
    const int64_t place = k % kGroup;
    if (format_ == Format::F32) return put(4 * k, static_cast<float>((*this)(column, k)));
    if (format_ == Format::I8)
      return put((k / length_ * 4 * units_of_segment()) + (k % length_), static_cast<int8_t>(steps));
    if (format_ == Format::Bf16 || format_ == Format::F16)
      return put(2 * k, (format_ == Format::Bf16 ? bf16 : f16)((*this)(column, k)));
    put(group, bf16(0.125));
    if (format_ == Format::I8InGroups) return put(group + 2 + place, static_cast<int8_t>(steps - 8));
    put(group + 2, bf16(-1));
    start[group + 4 + (place % 16)] |= static_cast<std::byte>(steps) << (place / 16 * 4);
  }

  Format format_;
  Table<int32_t> values_;
  double offset_;  // A weight with many zeros cannot be scaled to 16 bits.
  int64_t length_;
  PanelLayout layout_;
  std::vector<std::byte> plain_;
  std::vector<std::byte> panels_;
};

// A convolution of a square image, or with a window of one tap, a matrix of its pixels.
struct Case {
  int64_t side;
  Sweep sweep;
  int64_t inputs;
  int64_t outputs;
  int64_t groups = 1;
  double density = 1;
};

// The plain kernel computes the rows that a stand-in cannot.
void multiply_with(const MicroKernel& kernel, const PanelLayout& layout, Product product) {
  const RowBlock& a = product.left;
  if (kernel.preparation == nullptr) {
    std::vector<float> scratch(kernel.scratch_floats != nullptr ? a.rows() * kernel.scratch_floats(a.length) : 0);
    product.scratch = scratch.data();
    return kernel.multiply(product);
  }
  std::vector<std::byte> rounded(kernel.input == Format::F32 ? StandIn::bytes(kernel, layout) : 0);
  const StandIn stand_in = rounded.empty() ? StandIn{&kernel, layout, product.right.data}
                                           : StandIn::round(kernel, layout, product.right.data, rounded.data());
  ASSERT_FALSE(stand_in.is_refused);
  std::vector<float> scratch(stand_in.scratch_floats(a.rows()), NAN);
  std::array<bool, kMostBlockRows> is_unfit{};
  stand_in.prepare(a, 0, scratch.data(), is_unfit.data());
  stand_in.multiply(a, {0, layout.columns}, product.out, scratch.data());
  EXPECT_LE(std::ranges::count(is_unfit, true), std::ssize(a.segments));  // Those that hold the NaN.
  for (int64_t row = 0; row < a.rows(); ++row) {
    if (is_unfit.at(row))
      choose_micro_kernel(Format::F32, {}).multiply({a.part({row, row + 1}), product.right, product.out.from(row)});
  }
}

template <class Element>
void expect_product(const MicroKernel& kernel, const Case& sizes, Activation first) {
  constexpr bool kHasBytes = std::is_integral_v<Element>;
  const auto& [side, sweep, inputs, outputs, groups, density] = sizes;
  SCOPED_TRACE(testing::Message() << kernel.name << ": " << side << " " << sweep.taps << " " << inputs << " "
                                  << outputs);
  const int64_t taps = sweep.taps * sweep.taps;
  const int64_t count = output_side(sweep, side);
  const int64_t rows = count * count;
  const int64_t columns = groups * outputs;
  const Weight weight(kernel, columns, taps, inputs,
                      groups > 1 ? kernel.panel_width / std::max(inputs, outputs) * outputs : columns);

  Table<Element> x(side * side, groups * inputs, kHasBytes ? 0 : -2, kHasBytes ? 256 : 2);
  for (int64_t i = 0; i < side * side * x.stride(); ++i) x[0][i] *= draw(0, 1) < density ? 1 : 0;
  if constexpr (!kHasBytes) x[side * side / 2][inputs - 1] = side > 1 ? NAN : 1;
  const std::vector<Element> padding((groups * inputs) + kByteSlack, kHasBytes ? 7 : 0);
  const Cells pixels{x[0], x.stride(), {kernel.input}};
  std::vector<Tap> window;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const auto shift = [&](int64_t step) { return sweep.first(0) + (step * sweep.dilation); };
    window.push_back({{0, shift(tap / sweep.taps), shift(tap % sweep.taps)}, tap * weight.units_of_segment()});
  }
  const Windows windows({{nullptr, x.stride()}, {1, side, side}, inputs}, {1, count, count},
                        {1, sweep.stride, sweep.stride}, window);

  Table<int32_t> offsets(1, columns, -900, 900);
  Floats scales(1, columns, 0, 0.001);
  Floats bias(1, columns);
  Floats addend(rows, columns);
  Floats out(rows, columns);
  const Output output{kHasBytes ? offsets[0] : nullptr,
                      kHasBytes ? scales[0] : nullptr,
                      bias[0],
                      nullptr,
                      first,
                      Cells::of(addend.all()),
                      {.min = -1},
                      Cells::of(out.all())};
  RowTable table;
  multiply_with(kernel, weight.layout(),
                {sweep == Sweep() ? rows_of(pixels, inputs, {0, rows}, table)
                                  : windows.locate(pixels, padding.data(), {0, rows}, table),
                 {weight.panels(), weight.layout().units, columns, outputs},
                 output});

  out.expect(
      [&](int64_t i, int64_t j) {
        const double sum = sum_over(taps * inputs, [&](int64_t k) {
          const int64_t pixel = pixel_under(sweep, side, i, k / inputs);
          return (pixel < 0 ? padding[0] : x(pixel, (j / outputs * inputs) + (k % inputs))) * weight(j, k);
        });
        return finished(output.epilogue(), (kHasBytes ? (sum + offsets(0, j)) * scales(0, j) : sum) + bias(0, j), i,
                        j);
      },
      1e-5 + (kernel.error * std::sqrt(taps * inputs)));
}

std::vector<Case> cases_for(const MicroKernel& kernel) {
  constexpr Sweep kPadded{3, 1, 1, 1, 1};
  constexpr Sweep kLarge{9, 2, 1, 4, 4};  // It has more than 64 taps.
  const int64_t vector = kernel.panel_width;
  if (kernel.is_for_small_groups)
    return {{11, kPadded, 2, 2, 11},
            {11, {3, 2, 1, 1, 1}, 1, 2, 11},
            {11, kLarge, 2, 1, 11},
            {11, kPadded, vector, vector, 3},
            {7, kLarge, vector, vector, 3}};
  std::vector<Case> cases{
      {1, {}, 37, 277}, {1, {}, 9, 721}, {2, {}, 1031, 70},        {4, {}, 531, 83}, {5, {}, 5, 3}, {7, {}, 19, 27},
      {3, {}, 21, 8},   {3, {}, 530, 9}, {5, {}, 147, 90, 1, 0.1}, {2, {}, 3, 277},  {5, {}, 3, 1}};
  if (!is_compressed(kernel.weight) && !kernel.is_for_few_columns)
    cases.insert(cases.end(), {{11, kPadded, 5, 19},
                               {11, {3, 1, 2, 1, 1}, 13, 70},
                               {7, kLarge, 5, 19},
                               {1, kPadded, 6, 70},
                               {7, {3, 2, 1, 1, 1}, 107, 67, 1, 0.1}});
  return cases;
}

// Those of lesser instruction sets are tested with those.
std::vector<const MicroKernel*> best_kernels() {
  std::vector<const MicroKernel*> kernels = micro_kernels();
  const std::vector<const MicroKernel*> all = kernels;
  std::erase_if(kernels, [&](const MicroKernel* kernel) {
    return rate_here(*kernel) == 0 || std::ranges::any_of(all, [&](const MicroKernel* other) {
             return other->name == kernel->name && other->target < kernel->target;
           });
  });
  return kernels;
}

TEST_P(Kernel, EachMicroKernelMultiplies) {
  ASSERT_GE(best_kernels().size(), 8);
  EXPECT_EQ(std::ranges::count_if(refused_kernels(),
                                  [](const std::string& why) { return why.starts_with("the kernel"); }),
            0)
      << testing::PrintToString(refused_kernels());
  for (const MicroKernel* kernel : best_kernels()) {
    for (const Case& sizes : cases_for(*kernel)) {
      for (const Activation& first : {Activation(), Activation{Activation::Kind::Silu}})
        (kernel->input == Format::U8 ? expect_product<uint8_t> : expect_product<float>)(*kernel, sizes, first);
    }
  }
}

TEST_P(Kernel, PackingCanBeUndone) {
  for (const MicroKernel* kernel : best_kernels()) {
    for (const int64_t bundle : {83, 20, 3}) {
      const Weight weight(*kernel, 83, 1, 75, bundle);
      std::vector<std::byte> plain(weight.plain().size());
      unpack(weight.layout(), weight.panels(), plain.data());
      EXPECT_EQ(plain, weight.plain()) << kernel->name;
      if (kernel->weight == Format::I8) continue;
      Floats row(1, 75);
      decompress(kernel->weight, units_of(weight.layout(), weight.panels(), 70), 1, {row[0], 75});
      row.expect([&](int64_t /*row*/, int64_t k) { return weight(70, k); }, 0);
    }
  }
}

TEST_P(Kernel, TheChoiceRespectsWhatIsKnownOfTheWeight) {
  EXPECT_EQ(choose_micro_kernel(Format::F32, {}).name, "floats");
  EXPECT_EQ(choose_micro_kernel(Format::F32, {}).panel_width, panel_width());
  EXPECT_EQ(choose_micro_kernel(Format::F32, {.is_finite = true}).name, "floats_without_zeros");
  EXPECT_EQ(choose_micro_kernel(Format::F32, {.is_finite = true, .panel_width = 1}).name, "dot_products");
  EXPECT_EQ(choose_micro_kernel(Format::F32, {.has_small_groups = true}).name, "small_groups");
  EXPECT_EQ(choose_micro_kernel(Format::U8, {Format::I8}).terms_in_16_bits, cpu().sums_exactly ? 0 : 2);
  EXPECT_EQ(choose_micro_kernel(Format::U8, {.format = Format::I8, .most_terms_in_16_bits = 4}).terms_in_16_bits,
            cpu().sums_exactly ? 0 : 4);
}

}  // namespace
}  // namespace tracefold::kernels
