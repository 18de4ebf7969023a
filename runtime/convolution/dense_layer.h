#pragma once

#include <tracefold/runtime/kernels/matrix/windows.h>
#include <tracefold/runtime/plan/view.h>
#include <tracefold/runtime/weights/weights.h>

namespace tracefold::runtime {

/// Whether a convolution's weight is a constant that suits its attributes.
bool is_well_formed(const Expr& conv);
/// Its weight as [groups, outputs, inputs, taps...].
at::Tensor by_group(const at::Tensor& weight, const ConvAttrs& attrs);
/// The sizes of its result for a batch, or nothing if the input does not fit.
std::optional<Dims> result_sizes(const Expr& conv, const Dims& input);

/// A convolution of any rank, seen as one of three spatial axes, with its weights as `kernels::gemm` wants them.
class DenseLayer {
 public:
  /// Nothing unless it is well formed, with a bias that is none or a constant.
  static std::optional<DenseLayer> of(const Expr& conv, const Weights& weights);

  const Expr& expr() const { return *expr_; }
  const ConvAttrs& attrs() const { return expr_->attrs<ConvAttrs>(); }
  const Weights& weights() const { return *weights_; }
  const kernels::Sweep& sweep(size_t axis) const { return sweeps_.at(axis); }
  kernels::Point taps() const { return {sweep(0).taps, sweep(1).taps, sweep(2).taps}; }
  // Both are of one group.
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }

  /// How many groups share a vector of outputs. Unless they are narrow, a bundle is one group.
  int64_t groups_of_bundle() const;
  int64_t columns_of_bundle() const { return groups_of_bundle() * outputs_; }
  /// Whether the kernel for narrow groups takes it.
  bool has_narrow_groups() const;

  /// Those of one bundle after another, each padded to whole vectors of outputs.
  const float* panels() const;
  const float* bias() const;

  int64_t panel_rows() const { return kernels::volume_of(taps()) * inputs_; }
  /// The first of a tap's rows in a panel.
  int64_t row_of(const kernels::Point& tap) const {
    return kernels::Volumes{.sizes = taps()}.pixel_at(0, tap) * inputs_;
  }

 private:
  DenseLayer(const Expr& conv, const Weights& weights);

  const Expr* expr_;
  const Weights* weights_;
  std::array<kernels::Sweep, 3> sweeps_;
  int64_t inputs_;
  int64_t outputs_;
};

/// A layer with the sizes of one call.
struct Convolution {
  const DenseLayer* layer;
  int64_t images;
  kernels::Point in;
  kernels::Point out;

  /// Each has a row for each pixel.
  struct Operands {
    kernels::Rows<float> in;
    kernels::Epilogue epilogue;
    kernels::Rows<float> out;
  };
};

}  // namespace tracefold::runtime
