#include <tracefold/runtime/kernels/kernels.h>

#include "plain.h"

namespace tracefold::kernels {
namespace {

constexpr int64_t kRows = 37;
constexpr int64_t kColumns = 83;

TEST_P(Kernel, Activations) {
  for (int kind = 0; kind <= static_cast<int>(Activation::Kind::Rsqrt); ++kind) {
    SCOPED_TRACE(kind);
    Floats x(kRows, kColumns, -12, 12);
    Floats out(kRows, kColumns);
    x[1][2] = NAN;
    Activation activation{.kind = static_cast<Activation::Kind>(kind), .slope = 0.1F};
    if (kind == 0) activation = {.min = -1, .max = 6};
    apply({.activation = activation}, {Operand{x.all()}}, out.all(), kRows, kColumns);
    out.expect([&](int64_t i, int64_t j) { return activated(activation, x(i, j)); });
  }
}

TEST_P(Kernel, SigmoidsOfHugeValues) {
  using enum Activation::Kind;
  constexpr std::array kMagnitudes{40.0F, 88.0F, 89.0F, 100.0F, 1e10F, 3e38F, INFINITY};
  for (const Activation::Kind kind : {Sigmoid, Tanh, Silu, GeluTanh}) {
    for (const float magnitude : kMagnitudes) {
      const std::array x{magnitude, -magnitude};
      std::array<float, 2> out{};
      apply({.activation = {kind}}, {Operand{{x.data()}}}, {out.data()}, 1, 2);
      const bool is_gate = kind == Silu || kind == GeluTanh;
      EXPECT_EQ(out[0], is_gate ? magnitude : 1);
      if (is_gate && std::isinf(magnitude)) {
        EXPECT_TRUE(std::isnan(out[1]));  // As in ATen.
      } else {
        EXPECT_NEAR(out[1], kind == Tanh ? -1 : 0, 1e-15);
      }
    }
  }
}

TEST_P(Kernel, Formulas) {
  using enum Formula::Kind;
  const std::vector<std::pair<Formula::Kind, double (*)(double, double, double)>> formulas{
      {WeightedSum, [](double a, double b, double) { return (2 * a) - (3 * b); }},
      {Product, [](double a, double b, double) { return a * b; }},
      {Quotient, [](double a, double b, double) { return a / b; }},
      {MultiplyAdd, [](double a, double b, double c) { return (a * b) + c; }},
      {Prelu, [](double a, double b, double) { return a > 0 ? a : a * b; }},
      {Min, [](double a, double b, double) { return std::min(a, b); }},
      {Max, [](double a, double b, double) { return std::max(a, b); }}};
  Floats a(kRows, kColumns);
  Floats b(kRows, 1);
  Floats c(kRows, kColumns);
  a[0][0] = NAN;
  for (const auto& [kind, formula] : formulas) {
    Floats out(kRows, kColumns);
    apply({kind, 2, -3}, {Operand{a.all()}, Operand{b.all(), true}, Operand{c.all()}}, out.all(), kRows, kColumns);
    out.expect([&](int64_t i, int64_t j) { return formula(a(i, j), b(i, 0), c(i, j)); });
  }
}

TEST_P(Kernel, SelectRotateAndBlend) {
  Floats a(kRows, kColumns + 1);
  Floats b(kRows, kColumns + 1);
  Floats c(kRows, kColumns + 1);
  Floats out(kRows, kColumns + 1);
  Table<uint8_t> flags(kRows, kColumns + 1, 0, 2);
  select(flags.all(), false, {Operand{a.all()}, Operand{b.all(), true}}, out.all(), kRows, kColumns + 1);
  out.expect([&](int64_t i, int64_t j) { return flags(i, j) != 0 ? a(i, j) : b(i, 0); });

  constexpr int64_t kHalf = (kColumns + 1) / 2;
  rotate(a.all(), b.all(), c.all(), out.all(), kHalf, kRows, kHalf);
  out.expect([&](int64_t i, int64_t j) {
    return (a(i, j) * b(i, j)) + ((j < kHalf ? -a(i, j + kHalf) : a(i, j - kHalf)) * c(i, j));
  });

  std::vector<Blend> blends;
  for (int64_t i = 0; i < kRows; ++i) blends.push_back({{i / 2, i / 3}, {0.25F, 0.75F}});
  blend_rows(a.all(), blends, out.all(), kColumns + 1);
  out.expect([&](int64_t i, int64_t j) { return (a(i / 2, j) + (3 * a(i / 3, j))) / 4; });
}

TEST_P(Kernel, Copies) {
  Floats x(kColumns, kColumns);
  Floats out(kRows, kColumns);
  for (const int64_t step : {0, 1}) {
    copy(x.all(), step, out.all(), kRows, kColumns);
    out.expect([&](int64_t i, int64_t j) { return x(i, j * step); }, 0);
  }
  copy({x[0], 1}, x.stride(), out.all(), kRows, kColumns);
  out.expect([&](int64_t i, int64_t j) { return x(j, i); }, 0);
  for (const int64_t planes : {2, 3}) {
    Floats pixels(1, planes * kRows);
    copy({x[0], 1}, x.stride(), {pixels[0], planes}, kRows, planes);
    pixels.expect([&](int64_t /*row*/, int64_t j) { return x(j % planes, j / planes); }, 0);
  }
}

TEST_P(Kernel, RowNorms) {
  Floats x(kRows, kColumns, 0, 5);
  Floats addend(kRows, kColumns);
  Floats parameters(2, kColumns);
  Floats out(kRows, kColumns);
  layer_norm(x.all(), addend.all(), {parameters[0], parameters[1], 0.01F}, out.all(), kRows, kColumns);
  out.expect([&](int64_t i, int64_t j) {
    const auto at = [&](int64_t k) { return x(i, k) + addend(i, k); };
    const double mean = sum_over(kColumns, at) / kColumns;
    const double variance = sum_over(kColumns, [&](int64_t k) { return std::pow(at(k) - mean, 2); }) / kColumns;
    return ((at(j) - mean) / std::sqrt(variance + 0.01) * parameters(0, j)) + parameters(1, j);
  });
  rms_norm(x.all(), {parameters[0], nullptr, 0.01F}, out.all(), kRows, kColumns);
  out.expect([&](int64_t i, int64_t j) {
    const double squares = sum_over(kColumns, [&](int64_t k) { return x(i, k) * x(i, k); });
    return x(i, j) / std::sqrt((squares / kColumns) + 0.01) * parameters(0, j);
  });
}

TEST_P(Kernel, ColumnNorms) {
  Floats x(kRows, kColumns, 0, 5);
  Floats moments(2, kColumns);
  column_moments(x.all(), moments[0], moments[1], kRows, kColumns);
  moments.expect([&](int64_t which, int64_t j) {
    const double mean = sum_over(kRows, [&](int64_t i) { return x(i, j); }) / kRows;
    return which == 0 ? mean : sum_over(kRows, [&](int64_t i) { return std::pow(x(i, j) - mean, 2); });
  });
  Floats terms(3, kColumns);
  Floats out(kRows, kColumns);
  normalize_columns(x.all(), terms[0], terms[1], terms[2], {.min = 0}, out.all(), kRows, kColumns);
  out.expect(
      [&](int64_t i, int64_t j) { return std::max(0.0, ((x(i, j) - terms(0, j)) * terms(1, j)) + terms(2, j)); });
}

TEST_P(Kernel, SoftmaxDropsTinyWeightsOnlyIfAsked) {
  const std::array x{0.0F, -100.0F};
  std::array<float, 2> out{};
  softmax({x.data()}, {}, {out.data()}, 1, 2);
  EXPECT_GT(out[1], 0);
  softmax({x.data()}, {.drops_tiny_weights = true}, {out.data()}, 1, 2);
  EXPECT_EQ(out, (std::array{1.0F, 0.0F}));
}

TEST_P(Kernel, Softmax) {
  Floats x(kRows, kColumns, -9, 9);
  Floats mask(kRows, kColumns);
  Floats out(kRows, kColumns);
  x[3][4] = NAN;
  softmax(x.all(), {0.5F, mask.all()}, out.all(), kRows, kColumns);
  out.expect(
      [&](int64_t i, int64_t j) {
        const auto weight = [&](int64_t k) { return std::exp((x(i, k) / 2) + mask(i, k)); };
        return weight(j) / sum_over(kColumns, weight);
      },
      1e-6);
  log_softmax(x.all(), out.all(), kRows, kColumns);
  out.expect([&](int64_t i, int64_t j) {
    return x(i, j) - std::log(sum_over(kColumns, [&](int64_t k) { return std::exp(x(i, k)); }));
  });
}

double reduced(Reduction reduction, int64_t count, const std::function<double(int64_t)>& at) {
  if (reduction == Reduction::Length) return std::sqrt(sum_over(count, [&](int64_t i) { return at(i) * at(i); }));
  if (reduction == Reduction::Sum) return sum_over(count, at);
  if (reduction == Reduction::Mean) return sum_over(count, at) / static_cast<double>(count);
  double extreme = at(0);
  for (int64_t i = 1; i < count; ++i)
    extreme = reduction == Reduction::Max ? std::max(extreme, at(i)) : std::min(extreme, at(i));
  return extreme;
}

TEST_P(Kernel, Reductions) {
  using enum Reduction;
  Floats x(kRows, kColumns);
  x[0][0] = NAN;
  for (const Reduction reduction : {Sum, Mean, Max, Min, Length}) {
    Floats of_rows(1, kRows);
    reduce_rows(reduction, x.all(), of_rows[0], kRows, kColumns);
    of_rows.expect([&](int64_t /*row*/, int64_t i) {
      return reduced(reduction, kColumns, [&](int64_t j) { return x(i, j); });
    });
    Floats of_columns(1, kColumns);
    reduce_columns(reduction, x.all(), of_columns[0], kRows, kColumns);
    of_columns.expect(
        [&](int64_t /*row*/, int64_t j) { return reduced(reduction, kRows, [&](int64_t i) { return x(i, j); }); });
  }
}

TEST_P(Kernel, RecurrentCells) {
  Floats gates(2, 4 * kColumns);
  Floats before(1, kColumns);
  const auto sum = [&](int64_t gate, int64_t j) {
    return gates(0, (gate * kColumns) + j) + gates(1, (gate * kColumns) + j);
  };
  const auto opening = [&](int64_t gate, int64_t j) {
    return activated({Activation::Kind::Sigmoid}, sum(gate, j));
  };

  Floats cell = before;
  Floats state(1, kColumns);
  lstm_step({gates[0], gates[1]}, cell[0], state[0], kColumns);
  cell.expect([&](int64_t /*row*/, int64_t j) {
    return (opening(1, j) * before(0, j)) + (opening(0, j) * std::tanh(sum(2, j)));
  });
  state.expect([&](int64_t /*row*/, int64_t j) { return opening(3, j) * std::tanh(cell(0, j)); });

  gru_step({gates[0], gates[1]}, before[0], state[0], kColumns);
  state.expect([&](int64_t /*row*/, int64_t j) {
    const double candidate =
        std::tanh(gates(0, (2 * kColumns) + j) + (opening(0, j) * gates(1, (2 * kColumns) + j)));
    return std::lerp(candidate, before(0, j), opening(1, j));
  });
}

}  // namespace
}  // namespace tracefold::kernels
