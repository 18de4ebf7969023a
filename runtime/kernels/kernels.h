// The float kernels. Each is compiled for several instruction sets, and the best that the CPU has is chosen at run
// time. They run on the calling thread, allocate nothing, and keep NaN. Sizes and strides count floats.
#pragma once

#include <tracefold/runtime/kernels/cpu.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>

namespace tracefold::kernels {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  /// One of `count` nearly equal parts, whose borders are multiples of `unit` from the beginning.
  Range part(int64_t index, int64_t count, int64_t unit = 1) const {
    const auto border = [&](int64_t i) {
      return std::min(end, begin + (ceil_div(size(), unit) * i / count * unit));
    };
    return {border(index), border(index + 1)};
  }
  bool operator==(const Range&) const = default;
};

template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return data + (row * stride); }
  Rows from(int64_t row, int64_t column = 0) const {
    return {data != nullptr ? (*this)[row] + column : nullptr, stride};
  }
  operator Rows<const T>() const { return {data, stride}; }
};

struct Activation {
  enum class Kind : std::uint8_t {
    Clamp,
    LeakyRelu,
    Sigmoid,
    Tanh,
    Mish,
    Hardswish,
    Hardsigmoid,
    Silu,
    Gelu,
    GeluTanh,
    Abs,
    Square,
    Sqrt,
    Rsqrt,
  };

  // The defaults do nothing.
  Kind kind = Kind::Clamp;
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();
  float slope = 0;

  bool operator==(const Activation&) const = default;
};

/// `last(first(x) + addend)`. Without an addend, `first` does nothing.
struct Epilogue {
  Activation first;
  Rows<const float> addend;
  Activation last;

  Epilogue from(int64_t row, int64_t column = 0) const { return {first, addend.from(row, column), last}; }
};

// ---- Elementwise ----

/// A matrix whose rows, if it is `broadcast`, hold one number each.
struct Operand {
  Rows<const float> rows;
  bool broadcast = false;
};

struct Formula {
  enum class Kind : std::uint8_t {
    First,        ///< a
    WeightedSum,  ///< left * a + right * b
    Product,      ///< a * b
    Quotient,     ///< a / b
    MultiplyAdd,  ///< a * b + c
    Prelu,        ///< a, times b where a is not positive
    Min,
    Max,
  };

  Kind kind = Kind::First;
  float left = 1;
  float right = 1;
  Activation activation;
};

void apply(const Formula& formula, const std::array<Operand, 3>& operands, Rows<float> out, int64_t rows,
           int64_t columns);
/// `out = condition ? a : b`. A `broadcast` condition has one flag for each row.
void select(Rows<const uint8_t> condition, bool broadcast, const std::array<Operand, 2>& choices, Rows<float> out,
            int64_t rows, int64_t columns);
/// Rotary position embedding. Each row of all four has two halves, `half` apart, of which `columns` are turned.
void rotate(Rows<const float> x, Rows<const float> cosines, Rows<const float> sines, Rows<float> out, int64_t half,
            int64_t rows, int64_t columns);
/// Applies an epilogue in place.
void finish(const Epilogue& epilogue, Rows<float> values, int64_t rows, int64_t columns);
void copy(Rows<const float> from, int64_t from_column_stride, Rows<float> to, int64_t rows, int64_t columns);

/// One output of a resize along an axis, as a weighted sum of two inputs.
struct Blend {
  std::array<int64_t, 2> sources;
  std::array<float, 2> weights;
};

/// Row i of `out` is blend i of the rows of `x`.
void blend_rows(Rows<const float> x, std::span<const Blend> blends, Rows<float> out, int64_t columns);

// ---- Along rows ----

/// `weight` and `bias` may be null.
struct NormParameters {
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

/// Of `x + addend`, if the addend has data.
void layer_norm(Rows<const float> x, Rows<const float> addend, const NormParameters& parameters, Rows<float> out,
                int64_t rows, int64_t columns);

void rms_norm(Rows<const float> x, const NormParameters& parameters, Rows<float> out, int64_t rows,
              int64_t columns);

/// Finds each column's mean, and the sum of its squared deviations from that.
void column_moments(Rows<const float> x, float* means, float* squares, int64_t rows, int64_t columns);
/// `out = activation((x - mean) * factor + bias)`, with those three for each column. `bias` may be null.
void normalize_columns(Rows<const float> x, const float* means, const float* factors, const float* bias,
                       const Activation& activation, Rows<float> out, int64_t rows, int64_t columns);

struct SoftmaxOptions {
  float scale = 1;
  Rows<const float> mask;           ///< Added after the scale, if it has data.
  bool zeroes_masked_rows = false;  ///< As in ATen's attention, a row of minus infinities gives zeros, not NaN.
  /// Weights under 2^-100 of the largest are zero. As denormals they would make a product many times slower.
  bool drops_tiny_weights = false;
};

void softmax(Rows<const float> x, const SoftmaxOptions& options, Rows<float> out, int64_t rows, int64_t columns);
void log_softmax(Rows<const float> x, Rows<float> out, int64_t rows, int64_t columns);

enum class Reduction : std::uint8_t { Sum, Mean, Max, Min, Length };

/// `out` gets one number for each row.
void reduce_rows(Reduction reduction, Rows<const float> x, float* out, int64_t rows, int64_t columns);
/// `out` gets one number for each column.
void reduce_columns(Reduction reduction, Rows<const float> x, float* out, int64_t rows, int64_t columns);

// ---- Matrix products, apart from those of matrix/micro_kernel.h ----

inline constexpr int64_t kTileRows = 6;

/// `out = left * right`, for a right operand that is read where it lies. One of its two strides must be 1.
struct UnpackedProduct {
  Rows<const float> left;
  Rows<const float> right;
  int64_t column_stride = 1;  ///< Of the right operand.
  Rows<float> out;
  int64_t rows = 1;
  int64_t depth = 0;
  int64_t columns = 0;
  const float* row_bias = nullptr;  ///< Null, or what each row's sums start from.

  float start_of(int64_t row) const { return row_bias != nullptr ? row_bias[row] : 0; }
};

/// So many rows share each load of the right operand.
inline constexpr int64_t kFewRows = 4;

void multiply_unpacked(const UnpackedProduct& product);

// ---- Windows over images ----

/// Pixels in rows, channels last. Only the latest `held_rows` rows need be in memory, as a ring.
template <class T>
struct ImageOf {
  T* data = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t pixel_stride = 0;
  int64_t held_rows = height;

  Rows<T> row(int64_t y) const { return {data + (y % held_rows * width * pixel_stride), pixel_stride}; }
};
using Image = ImageOf<float>;

/// How a window moves along one axis.
struct Sweep {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  int64_t first(int64_t output) const { return (output * stride) - pad_begin; }
  int64_t reach() const { return (dilation * (taps - 1)) + 1; }
  /// Whether these outputs exist, and meet no padding of an input of this size.
  bool stays_inside(Range outputs, int64_t size) const {
    return first(outputs.begin) >= 0 && first(outputs.end - 1) + reach() <= size;
  }
  /// The taps of an output that meet an input of this size.
  Range taps_inside(int64_t output, int64_t size) const {
    const auto before = [&](int64_t place) {
      const int64_t distance = std::max<int64_t>(place - first(output), 0);
      return std::min(taps, dilation == 1 ? distance : ceil_div(distance, dilation));
    };
    return {before(0), before(size)};
  }
  bool operator==(const Sweep&) const = default;
};

struct Window {
  Sweep y;
  Sweep x;

  bool operator==(const Window&) const = default;
};

inline constexpr int64_t kMostWindowTaps = 1024;

struct DepthwiseWeights {
  const float* taps;   ///< [channels / lanes][tap][lanes]
  const float* bias;   ///< Padded to whole vectors.
  const float* zeros;  ///< As many as the bias.
};

/// The epilogue's addend starts at the image's first pixel.
void depthwise(const Image& in, const Window& window, const DepthwiseWeights& weights, const Epilogue& epilogue,
               const Image& out, Range rows);

enum class Pooling : std::uint8_t { Max, Average, AverageWithPadding };

void pool(const Image& in, const Window& window, Pooling pooling, const Image& out, Range rows);

/// Two products whose sum is a recurrent layer's gates before their activations: PyTorch's order, `size` floats
/// each.
struct Gates {
  const float* from_input;
  const float* from_state;
};

/// One step of one sequence. `cell` is updated in place.
void lstm_step(const Gates& gates, float* cell, float* state, int64_t size);
void gru_step(const Gates& gates, const float* previous, float* state, int64_t size);

}  // namespace tracefold::kernels
