// The kernels for Intel's AMX, written against `Tiles`, which has one function for each instruction. amx.cpp has
// the real ones, and the tests have a model of them.
//
// Each of the eight tile registers holds 16 rows of 64 bytes. Four are a square of sums, two are a step of the
// rows, and two a step of the weights.
#pragma once

#include <tracefold/runtime/kernels/matrix/matrix_unit.h>

#include <tuple>
#include <utility>

namespace tracefold::kernels {

template <class Tiles, UnitOperands kOperands>
class AmxKernel {
 public:
  /// The registers are configured for each product, since PyTorch's own kernels change them.
  static void multiply(const Product& product) {
    multiply_on({multiply_any_tile, Tiles::configure, Tiles::release}, kOperands, product);
  }

 private:
  static constexpr int kFirstOfRows = 4;
  static constexpr int kFirstOfWeights = 6;

  // Calls `visit` with each number below `kCount`, as a constant.
  template <int kCount>
  [[gnu::always_inline]] static void for_each(const auto& visit) {
    [&]<int... kNumbers>(std::integer_sequence<int, kNumbers...> /*numbers*/) __attribute__((always_inline)) {
      (visit(std::integral_constant<int, kNumbers>()), ...);
    }(std::make_integer_sequence<int, kCount>());
  }

  template <int kHigh, int kWide>
  [[gnu::flatten]] static void multiply_tile(const UnitTile& tile) {
    const auto sums_of = [&](int i) { return tile.sums.from(i / kWide * kUnitSide, i % kWide * kCacheLine); };
    const auto load_rows = [&](int64_t step) {
      for_each<kHigh>([&](auto i) {
        Tiles::template stream<kFirstOfRows + i>(tile.rows.from(i * kUnitSide, step * kCacheLine));
      });
    };
    const auto load_weights = [&](int64_t step) {
      for_each<kWide>(
          [&](auto i) { Tiles::template load<kFirstOfWeights + i>(tile.weights[i].from(step * kUnitSide)); });
    };
    const auto add_products = [] {
      for_each<kHigh * kWide>([](auto i) {
        constexpr int kRows = kFirstOfRows + (i / kWide);
        constexpr int kWeights = kFirstOfWeights + (i % kWide);
        if constexpr (kOperands == UnitOperands::Bytes) {
          Tiles::template add_products_of_bytes<i, kRows, kWeights>();
        } else {
          Tiles::template add_products_of_bf16<i, kRows, kWeights>();
        }
      });
    };

    for_each<kHigh * kWide>(
        [&](auto i) { tile.continues ? Tiles::template load<i>(sums_of(i)) : Tiles::template zero<i>(); });
    for (int64_t step = 0; step < tile.steps; ++step) {
      tile.fetch_upcoming(step);
      if constexpr (kOperands == UnitOperands::SplitBf16) {
        load_rows(step + 1);
        load_weights(step);
        add_products();
        load_rows(step);
        add_products();
        tile.fetch_upcoming(++step);
      } else {
        load_rows(step);
      }
      load_weights(step);
      add_products();
    }
    for_each<kHigh * kWide>([&](auto i) { Tiles::template store<i>(sums_of(i)); });
  }

  static void multiply_any_tile(const UnitTile& tile) {
    const bool is_wide = tile.weights[1].data != nullptr;
    if (tile.height > kUnitSide) return is_wide ? multiply_tile<2, 2>(tile) : multiply_tile<2, 1>(tile);
    is_wide ? multiply_tile<1, 2>(tile) : multiply_tile<1, 1>(tile);
  }
};

/// Adds the three rows to the table, for bytes, bfloat16 and split bfloat16. The rates are those that plain kernels
/// reached on Emerald Rapids, where float32 has 16; that of bytes is taken to be twice that of bfloat16.
template <class Tiles>
bool add_amx_kernels(const std::array<std::string_view, 3>& names, int64_t target, double (*share_of_rate)()) {
  using enum UnitOperands;
  const std::array rates{170.0, 85.0, 40.0};
  std::array kernels{unit_kernel(Bytes, "int8 on AMX", AmxKernel<Tiles, Bytes>::multiply),
                     unit_kernel(Bf16, "bfloat16 on AMX", AmxKernel<Tiles, Bf16>::multiply),
                     unit_kernel(SplitBf16, "split bfloat16 on AMX", AmxKernel<Tiles, SplitBf16>::multiply)};
  for (size_t i = 0; i < kernels.size(); ++i) {
    MicroKernel& kernel = kernels[i];
    std::tie(kernel.name, kernel.target, kernel.rate, kernel.share_of_rate) =
        std::tuple(names[i], target, rates[i], share_of_rate);
    add_micro_kernel(kernel);
  }
  return true;
}

}  // namespace tracefold::kernels
