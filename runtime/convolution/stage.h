#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// The sizes of a batch of images. A signal has a height of 1.
struct Extent {
  int64_t images = 0;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;

  int64_t pixels() const { return images * height * width; }
  Dims sizes() const { return {images, channels, height, width}; }
  /// The view with all four axes. Adding axes of size 1 never takes a copy.
  View as_batch(const View& view) const { return view.rank() == 4 ? view : view.reshaped(sizes()).value_or(view); }

  /// One of the images, in a matrix that has a row for each pixel of the batch.
  template <class T>
  kernels::ImageOf<T> image(kernels::Rows<T> batch, int64_t index) const {
    return {batch[index * height * width], height, width, channels, batch.stride};
  }
};

/// How many results a window gives along an axis of this size.
int64_t output_size(const kernels::Sweep& sweep, int64_t size, bool rounds_up);
/// One for each spatial axis of a pool; none if our kernels cannot run it.
std::vector<kernels::Sweep> sweeps_of(const Expr& expr);

/// A pool, a depthwise convolution or one with a single group, over images or signals, with what is fused to it.
struct Stage {
  enum class Kind : std::uint8_t { Dense, Depthwise, Pool };

  // Known when it is compiled.
  Kind kind = Kind::Pool;
  const Expr* expr = nullptr;
  const Value* result = nullptr;
  kernels::Window window;
  int64_t spatial_rank = 2;
  PackedLayer layer;
  Epilogue epilogue;
  // Known when it is bound.
  Extent in;
  Extent out;
  Dims sizes;  ///< Of the result, as the graph has it.
  std::shared_ptr<const Prologue> prologue;

  /// Takes the next part and its epilogue, if it is such an op.
  static std::optional<Stage> take(Parts& parts, const Weights& weights);
  /// Works out the sizes for this input, and returns whether it and the addend fit.
  bool measure(const Binder& binder, const Dims& input_sizes);

  bool is_pointwise() const { return kind == Kind::Dense && window == kernels::Window(); }
  bool is_padded() const {
    return window.y.pad_begin + window.y.pad_end + window.x.pad_begin + window.x.pad_end > 0;
  }
  Work work() const;

  int64_t weight_count() const { return layer.shape().columns() * layer.shape().depth(); }
  /// For any but a pool.
  Convolution convolution() const {
    return {layer, in.images, {1, in.height, in.width}, {1, out.height, out.width}};
  }
  Destination destination(const Matrix& pixels) const { return {pixels, epilogue, layer.bias()}; }

  void arrange_addend(Binder& binder, bool may_be_bytes = false);
  /// Binds the result to a matrix of pixels.
  Matrix allocate_result(Binder& binder, kernels::Encoding encoding = {}) const;
};

}  // namespace tracefold::runtime
