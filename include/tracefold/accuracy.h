#pragma once

#include <tracefold/core/pass/config.h>

#include <ATen/core/ivalue.h>

#include <optional>
#include <string>
#include <vector>

namespace tracefold {

/// The arguments of one call of `forward`.
using Example = std::vector<c10::IValue>;

/// How one tensor that a module returns, or writes in place, compares with the original's. The worst of all
/// examples.
struct OutputAccuracy {
  std::string name;  ///< `output`, `output[1]`, `output["boxes"]`, or `input 0` for an argument that was written.
  /// The largest difference over the largest magnitude, outliers aside; for integers, the share that differs.
  double error = 0;
  bool is_integer = false;
  /// How many integers differ where the original's own are not at a near tie.
  int64_t wrong_integers = 0;
  double cosine = 1;
  /// The output's variation over the noise, so that an offset is no signal.
  double sqnr_db = std::numeric_limits<double>::infinity();
  /// The share of all rows whose largest element is the same one. Rows lie along the last axis, or with more than
  /// three axes along the channels.
  std::optional<double> top1_agreement;
  int64_t rows = 0;  ///< Over which that was measured.
  /// For an output of zeros and ones: the share that agrees among the places where either module has the rarer
  /// value.
  std::optional<double> rare_agreement;
  std::string mismatch;  ///< A difference that no tolerance covers: shape, dtype, NaN or infinity.
  bool is_unquantized =
      false;  ///< No quantization step reaches it, so the tolerance holds even in a quantized module.
  /// Whether its agreement is judged. That holds for the outputs that are matrices, and without any for the first.
  bool holds_scores = true;
  /// The original computes in 16-bit floats, and is no nearer to a float32 run than this is. No tolerance applies.
  bool is_as_accurate = false;
};

struct Accuracy {
  std::vector<OutputAccuracy> outputs;
  /// A module has quantization steps, which turn rounding into whole steps. The outputs that they reach are judged
  /// by signal over noise.
  bool is_quantized = false;

  /// The largest over the floating-point outputs; infinite if there is a mismatch.
  double error() const;
  /// Why the outputs do not meet the config's tolerance or budget, or nothing if they do.
  std::optional<std::string> failure(const Config& config) const;
  /// Why a quantized module that has no budget may still be too far off.
  std::optional<std::string> warning(const Config& config) const;
};

}  // namespace tracefold
