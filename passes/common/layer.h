#pragma once

#include <tracefold/passes/common/affine.h>

namespace tracefold {

/// A convolution of any kind, or a linear, with constant parameters. It alone knows how their weights are laid out.
///
/// The functions that take a rewriter rebuild the layer where it stands, and return its new result.
class Layer {
 public:
  static Checked<Layer> of(Expr& expr);

  Expr& expr() const { return *expr_; }
  Value* input() const { return expr_->operand(0); }
  const at::Tensor& weight() const { return expr_->operand(1)->tensor(); }
  /// Those of a linear have empty lists.
  const ConvAttrs& attrs() const { return attrs_; }

  int64_t spatial_rank() const { return std::ssize(attrs_.stride); }
  /// Negative. It is the same axis in the input and in the result.
  int64_t channel_axis() const { return -spatial_rank() - 1; }
  int64_t inputs() const { return attrs_.transposed ? weight().size(0) : weight().size(1) * attrs_.groups; }
  int64_t outputs() const { return attrs_.transposed ? weight().size(1) * attrs_.groups : weight().size(0); }
  /// Zero if it has none.
  const PerAxis& bias() const { return bias_; }

  /// A layer that gives `map(layer(x))`.
  Checked<Value*> then(const Affine& map, Rewriter& rewriter) const;
  /// A layer that gives `layer(map(x))`.
  Checked<Value*> after(const Affine& map, Rewriter& rewriter) const;
  /// Declines if `after` would succeed, but lose the digits of an exact input that lies close to `-shift`.
  Checked<> check_keeps_digits(const PerAxis& shift) const;
  /// A layer whose input channels, output channels or both are in reverse order.
  Checked<Value*> reversed(bool of_inputs, bool of_outputs, Rewriter& rewriter) const;

  /// The mean of each output channel, away from the borders, of this layer with another weight and no bias, for an
  /// input whose channels have these means.
  PerAxis response_to(const PerAxis& input, const at::Tensor& other_weight) const;

  /// A constant to use as this layer's bias.
  Checked<Value*> make_bias(const PerAxis& bias, Rewriter& rewriter) const;

 private:
  Layer(Expr& expr, ConvAttrs attrs) : expr_(&expr), attrs_(std::move(attrs)) {}

  Checked<Value*> rebuild(const PerAxis& input_scale, const PerAxis& output_scale, const PerAxis& bias,
                          Rewriter& rewriter) const;
  Checked<> check_fits(const Affine& map, int64_t channels) const;
  bool sees_only_its_input() const;

  Expr* expr_;
  ConvAttrs attrs_;
  PerAxis bias_ = 0;
};

/// Replaces `affine`, which alone reads the layer's values, by a layer that does its work too.
Outcome fold_into_layer(const Expr& affine, Expr& layer, Rewriter& rewriter);

}  // namespace tracefold
