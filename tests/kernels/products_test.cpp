#include <tracefold/runtime/kernels/attention.h>
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

#include "plain.h"

namespace tracefold::kernels {
namespace {

void multiply(bool is_finite, Floats& x, Range rows, const std::vector<float>& panels, int64_t depth,
              int64_t columns, const Output& out) {
  RowTable table;
  choose_micro_kernel(Format::F32, {.is_finite = is_finite})
      .multiply({rows_of(Cells::of(x.all()), depth, rows, table),
                 {reinterpret_cast<const std::byte*>(panels.data()), depth, columns},
                 out});
}

// With the given share of its elements left as they were, and zeros for the others.
Floats thinned(int64_t rows, int64_t columns, double density) {
  Floats x(rows, columns);
  for (int64_t i = 0; i < rows * x.stride(); ++i) x[0][i] *= draw(0, 1) < density ? 1 : 0;
  return x;
}

TEST_P(Kernel, SparseProductHasTheNumbersOfTheWhole) {
  constexpr int64_t kRows = 23;
  for (const int64_t columns : {7, 30, 48, 64, 67, 90, 107, 128, 157, 277}) {
    for (const auto& [depth, density] : {std::pair{64, 0.1}, {147, 0.3}, {129, 0.0}, {531, 0.1}, {70, 1.0}}) {
      Floats x = thinned(kRows, depth, density);
      x[3][depth - 1] = NAN;
      x[5][1] = 1e-40F;
      Floats bias(1, columns);
      Floats addend(kRows, columns);
      const auto panels = in_panels<float>(depth, columns, panel_width(), Floats(depth, columns));
      const Cells added = Cells::of(addend.all());
      for (Output output : {Output(), Output{.addend = added, .last = {.min = 0}},
                            Output{.first = {Activation::Kind::Silu}, .addend = added}}) {
        Floats whole(kRows, columns);
        Floats out(kRows - 2, columns);
        output.bias = bias[0];
        for (Floats* result : {&whole, &out}) {
          output.out = Cells::of(result->all());
          multiply(result == &out, x, {2, kRows}, panels, depth, columns, output);
        }
        out.expect(whole, 0);
      }
    }
  }
}

// A weight of NaN shows whether a term was computed.
TEST_P(Kernel, SparseProductLeavesOutZerosOnlyIfTheyAreMany) {
  constexpr int64_t kSide = 128;
  for (const double density : {0.1, 0.95}) {
    Floats x = thinned(kSide, kSide, density);
    for (int64_t row = 0; row < kSide; ++row) x[row][0] = 0;
    auto panels = in_panels<float>(kSide, kSide, panel_width(), Floats(kSide, kSide));
    panels.front() = NAN;
    Floats out(kSide, kSide);
    multiply(true, x, {0, kSide}, panels, kSide, kSide, {.bias = Floats(1, kSide)[0], .out = Cells::of(out.all())});
    EXPECT_EQ(std::isnan(out(kSide / 2, 0)), density > 0.5);
  }
}

TEST_P(Kernel, UnpackedProduct) {
  constexpr int64_t kSide = 83;
  Floats matrix(kSide, kSide);
  for (const int64_t rows : {1, 2, 3, 9}) {
    Floats x(rows, kSide);
    Floats out(rows, kSide);
    Floats bias(1, rows);
    for (const bool has_bias : {false, true}) {
      const float* starts = has_bias ? bias[0] : nullptr;
      const auto start = [&](int64_t i) { return has_bias ? bias(0, i) : 0; };
      multiply_unpacked({x.all(), matrix.all(), 1, out.all(), rows, kSide, kSide, starts});
      out.expect([&](int64_t i, int64_t j) {
        return start(i) + sum_over(kSide, [&](int64_t k) { return x(i, k) * matrix(k, j); });
      });
      multiply_unpacked({x.all(), {matrix[0], 1}, matrix.stride(), out.all(), rows, kSide, kSide, starts});
      out.expect([&](int64_t i, int64_t j) {
        return start(i) + sum_over(kSide, [&](int64_t k) { return x(i, k) * matrix(j, k); });
      });
    }
  }
}

TEST_P(Kernel, UnpackedProductWithAnyNumberOfColumns) {
  constexpr int64_t kDepth = 11;
  for (const int64_t rows : {1, 2, 3}) {
    for (int64_t columns = 1; columns <= 5 * lanes(); ++columns) {
      Floats x(rows, kDepth);
      Floats matrix(kDepth, columns);
      Floats out(rows, columns);
      multiply_unpacked({x.all(), matrix.all(), 1, out.all(), rows, kDepth, columns});
      out.expect([&](int64_t i, int64_t j) {
        return sum_over(kDepth, [&](int64_t k) { return x(i, k) * matrix(k, j); });
      });
    }
  }
}

TEST_P(Kernel, Attention) {
  constexpr int64_t kKeys = 101;
  constexpr int64_t kWidth = 10;
  const int64_t count = panel_width() - 1;
  Floats queries(count, kWidth);
  Floats keys(kKeys + Head::kMostKeyPadding, kWidth);
  Floats values(kKeys, kWidth);
  Floats mask(panel_width() / lanes(), kKeys * lanes());
  keys[0][0] = -7;
  EXPECT_EQ(largest_magnitude(keys[0], kKeys * keys.stride()), 7);
  for (const bool is_causal : {false, true}) {
    const Head head{keys.all(), values.all(), kKeys, kWidth, kWidth, 0.3F, is_causal, false, 7};
    std::vector<float> scratch(head.scratch_floats());
    Floats out(count, kWidth);
    Queries some{{0, count}, queries.all(), out.all()};
    for (int64_t v = 0; !is_causal && v * lanes() < count; ++v) some.masks.at(v) = mask[v];
    attend(head, some, scratch.data());
    out.expect([&](int64_t i, int64_t j) {
      const auto weight = [&](int64_t key) {
        const double score = sum_over(kWidth, [&](int64_t k) { return queries(i, k) * keys(key, k); });
        return std::exp((0.3 * score) + (is_causal ? 0 : mask(i / lanes(), (key * lanes()) + (i % lanes()))));
      };
      const int64_t seen = is_causal ? i + 1 : kKeys;
      return sum_over(seen, [&](int64_t key) { return weight(key) * values(key, j); }) / sum_over(seen, weight);
    });
  }
}

}  // namespace
}  // namespace tracefold::kernels
