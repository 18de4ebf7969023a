#pragma once

#include <tracefold/runtime/lower/product.h>

namespace tracefold::runtime {

/// The sizes of a batch of images. A signal has a height of 1.
struct Extent {
  int64_t images;
  int64_t channels;
  int64_t height;
  int64_t width;

  int64_t pixels() const { return images * height * width; }
  Ints sizes() const { return {images, channels, height, width}; }
  /// One of the images, in a matrix that has a row for each pixel of the batch.
  kernels::Image image(kernels::Rows<float> batch, int64_t index) const {
    return {batch[index * height * width], height, width, channels, batch.stride};
  }
};

/// A convolution or a pool on our own kernels, with what is fused to it.
struct Stage {
  enum class Kind : std::uint8_t { Dense, Depthwise, Pool };

  Kind kind;
  const Expr* expr;
  kernels::Window window;
  Extent in;
  Extent out;
  Ints sizes;  ///< Of the result, as the graph has it.
  Epilogue epilogue;
  std::optional<Arithmetic> prologue;

  /// Takes the next part and its epilogue, if it is such an op for an input of these sizes.
  static std::optional<Stage> take(Builder& builder, Parts& parts, const Ints& input_sizes);

  bool is_pointwise() const { return kind == Kind::Dense && window == kernels::Window(); }
  bool is_padded() const {
    return window.y.pad_begin + window.y.pad_end + window.x.pad_begin + window.x.pad_end > 0;
  }
  double flops() const;
  std::string name() const;

  /// The input of a dense stage with its padding written out.
  Extent padded_input() const;
  /// A dense stage as a product over that input, whose pixels lie this far apart.
  Product product(const Builder& builder, int64_t pixel_stride) const;
};

inline constexpr size_t kMostStages = 4;

/// Adds one step for a series of stages, which take turns on bands of rows, so that the values between them never
/// leave the cache. `in` and `out` are matrices of pixels. A dense stage other than the first must be pointwise.
void add_banded_step(Builder& builder, const std::vector<Stage>& stages, const View& in, const View& out);

/// Adds a step of Winograd's convolution, if that is allowed and faster.
bool add_winograd_step(Builder& builder, const Stage& stage, const View& x, const View& out);

}  // namespace tracefold::runtime
