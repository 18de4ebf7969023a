#include <tracefold/runtime/kernels/attention.h>
#include <tracefold/runtime/kernels/matrix/compressed.h>
#include <tracefold/runtime/kernels/matrix/sparse_gemm.h>

#include "plain.h"

#include <bit>

namespace tracefold::kernels {
namespace {

TEST_P(Kernel, MatrixProduct) {
  for (const auto& [rows, depth, columns] : {std::tuple<int64_t, int64_t, int64_t>{1, 37, 277},
                                             {1, 9, 721},
                                             {5, 1031, 70},
                                             {17, 531, 83},
                                             {29, 5, 3},
                                             {50, 19, 27},
                                             {13, 21, 8},
                                             {13, 530, 9}}) {
    Floats x(rows, depth);
    Floats weight(depth, columns, -0.2, 0.2);
    Floats bias(1, columns);
    Floats addend(rows, columns);
    const auto panels = in_panels<float>(depth, columns, panel_width(), weight);
    for (const Epilogue& epilogue :
         {Epilogue{{}, addend.all(), {.min = 0}}, Epilogue{{Activation::Kind::Silu}, addend.all()}}) {
      Floats out(rows, columns);
      gemm(Patches{x[0], x.stride(), depth}, {0, rows}, panels.data(), columns, bias[0], epilogue, out.all());
      out.expect([&](int64_t i, int64_t j) {
        return finished(epilogue, bias(0, j) + sum_over(depth, [&](int64_t k) { return x(i, k) * weight(k, j); }),
                        i, j);
      });
    }
  }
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
      for (const Epilogue& epilogue :
           {Epilogue(), Epilogue{{}, addend.all(), {.min = 0}}, Epilogue{{Activation::Kind::Silu}, addend.all()}}) {
        const Patches left{x[0], x.stride(), depth};
        Floats whole(kRows, columns);
        Floats out(kRows - 2, columns);
        gemm(left, {2, kRows}, panels.data(), columns, bias[0], epilogue, whole.all());
        sparse_gemm(left, {2, kRows}, panels.data(), columns, bias[0], epilogue, out.all());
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
    sparse_gemm(Patches{x[0], x.stride(), kSide}, {0, kSide}, panels.data(), kSide, Floats(1, kSide)[0], {},
                out.all());
    EXPECT_EQ(std::isnan(out(kSide / 2, 0)), density > 0.5);
  }
}

TEST_P(Kernel, VectorProduct) {
  constexpr int64_t kSide = 83;
  Floats x(1, kSide);
  Floats matrix(kSide, kSide);
  Floats out(1, kSide);
  vector_product(x[0], matrix.all(), 1, out[0], kSide, kSide);
  out.expect([&](int64_t /*row*/, int64_t j) {
    return sum_over(kSide, [&](int64_t k) { return x(0, k) * matrix(k, j); });
  });
  vector_product(x[0], {matrix[0], 1}, matrix.stride(), out[0], kSide, kSide);
  out.expect([&](int64_t /*row*/, int64_t j) {
    return sum_over(kSide, [&](int64_t k) { return x(0, k) * matrix(j, k); });
  });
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

// A weight that has a whole number of eighths, from -1 up, in each place.
class Eighths {
 public:
  static constexpr int64_t kOutputs = 83;
  static constexpr int64_t kInputs = 75;

  explicit Eighths(NarrowFormat format)
      : matrix_{format, kOutputs, kInputs, panel_width()}, units_(matrix_.unit_count()) {
    matrix_.units = units_.data();
    for (int64_t output = 0; output < kOutputs; ++output) {
      for (int64_t input = 0; input < kInputs; ++input) store(output, input);
    }
  }

  const NarrowMatrix& matrix() const { return matrix_; }
  double operator()(int64_t output, int64_t input) const { return (steps_(output, input) / 8) - 1; }

 private:
  static uint16_t bf16(double x) { return std::bit_cast<uint32_t>(static_cast<float>(x)) >> 16U; }

  static uint16_t f16(double x) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(std::abs(x) * 0x1p-112));
    return (x < 0 ? 0x8000U : 0U) | (bits >> 13U);
  }

  void store(int64_t output, int64_t input) {
    const auto unit = [&](int64_t number) -> uint16_t& {
      return units_[matrix_.start_of(output) +
                    (((input / kGroup * units_of_group(matrix_.format)) + number) * matrix_.width)];
    };
    const int64_t place = input % kGroup;
    const auto steps = static_cast<unsigned>(steps_(output, input));
    if (matrix_.format == NarrowFormat::Int8) {
      unit(0) = bf16(0.125);
      unit(1 + (place / 2)) |= ((steps - 8) & 0xFFU) << (place % 2 * 8);
    } else if (matrix_.format == NarrowFormat::Int4) {
      unit(0) = bf16(0.125);
      unit(1) = bf16(-1);
      unit(2 + (place % 16 / 2)) |= steps << ((place % 2 * 8) + (place / 16 * 4));
    } else {
      unit(place) = (matrix_.format == NarrowFormat::Bf16 ? bf16 : f16)((*this)(output, input));
    }
  }

  Table<uint8_t> steps_{kOutputs, kInputs, 0, 16};
  NarrowMatrix matrix_;
  std::vector<uint16_t> units_;
};

TEST_P(Kernel, NarrowWeights) {
  using enum NarrowFormat;
  for (const NarrowFormat format : {Bf16, F16, Int8, Int4}) {
    const Eighths weight(format);
    Floats row(1, Eighths::kInputs);
    widen_row(weight.matrix(), 70, row[0]);
    row.expect([&](int64_t /*row*/, int64_t k) { return weight(70, k); }, 0);
    for (const int64_t rows : {1, 3, 43}) {
      Floats x(rows, Eighths::kInputs);
      Floats bias(1, Eighths::kOutputs);
      Floats out(rows, Eighths::kOutputs);
      std::vector<float> scratch(narrow_scratch_floats(weight.matrix(), rows));
      narrow_gemm(x.all(), rows, weight.matrix(), {0, Eighths::kOutputs}, bias[0], {}, out.all(), scratch.data());
      out.expect(
          [&](int64_t i, int64_t j) {
            return bias(0, j) + sum_over(Eighths::kInputs, [&](int64_t k) { return x(i, k) * weight(j, k); });
          },
          1e-3);
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels
