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
  /// The view with all four axes. Adding axes of size 1 never takes a copy.
  View as_batch(const View& view) const { return view.reshaped(sizes()).value_or(view); }
  /// One of the images, in a matrix that has a row for each pixel of the batch.
  template <class T>
  kernels::ImageOf<T> image(kernels::Rows<T> batch, int64_t index) const {
    return {batch[index * height * width], height, width, channels, batch.stride};
  }
  /// Calls `visit` for each image of which this task has some rows.
  void for_rows_of(int64_t task, int64_t tasks,
                   c10::function_ref<void(int64_t image, kernels::Range rows)> visit) const;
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
  static std::optional<Stage> take(Builder& builder, Parts& parts, const Ints& input_sizes,
                                   Operands kind = Operands::Floats);

  bool is_pointwise() const { return kind == Kind::Dense && window == kernels::Window(); }
  bool is_padded() const {
    return window.y.pad_begin + window.y.pad_end + window.x.pad_begin + window.x.pad_end > 0;
  }
  double flops() const;
  std::string name() const;

  /// The input of a dense stage with its padding written out.
  Extent padded_input() const;
  /// How a dense stage reads that input, whose pixels lie this far apart; and the offsets of the segments.
  template <class T>
  std::pair<kernels::PatchesOf<T>, Ints> patches(int64_t pixel_stride) const;
  Product product(const Builder& builder, int64_t pixel_stride) const;

  // These give matrices of pixels.
  /// The input, padded if the stage cannot do so itself.
  View load_input(Builder& builder, const View& x) const;
  void arrange_addend(Builder& builder);
  /// Binds `value` to it.
  View allocate_result(Builder& builder, const Value& value, kernels::Grid grid = {}) const;
};

inline constexpr size_t kMostStages = 4;

/// Adds one step for a series of stages, which take turns on bands of rows, so that the values between them never
/// leave the cache. `in` and `out` are matrices of pixels. A dense stage other than the first must be pointwise.
void add_banded_step(Builder& builder, const std::vector<Stage>& stages, const View& in, const View& out);

/// Adds a step of Winograd's convolution, if that is allowed and faster.
bool add_winograd_step(Builder& builder, const Stage& stage, const View& x, const View& out);

}  // namespace tracefold::runtime
