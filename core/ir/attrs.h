// The typed attributes of each op. `fields` lists them by name for the text form. Negative axes count from the end.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace tracefold {

class Callee;

using Ints = std::vector<int64_t>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();

struct NoAttrs {
  void fields(auto&& /*visit*/) {}
  bool operator==(const NoAttrs&) const = default;
};

struct OpaqueAttrs {
  std::shared_ptr<const Callee> callee;

  void fields(auto&& /*visit*/) {}
  bool operator==(const OpaqueAttrs&) const = default;
};

struct AttributeAttrs {
  std::string path;
  bool is_state = false;  ///< It may change between calls, so it is not a constant.

  void fields(auto&& visit) {
    visit("path", path);
    visit("is_state", is_state);
  }
  bool operator==(const AttributeAttrs&) const = default;
};

struct AxisAttrs {
  int64_t axis = 0;

  void fields(auto&& visit) { visit("axis", axis); }
  bool operator==(const AxisAttrs&) const = default;
};

struct AxesAttrs {
  Ints axes;

  void fields(auto&& visit) { visit("axes", axes); }
  bool operator==(const AxesAttrs&) const = default;
};

/// The axes that a transpose swaps, or the range that a flatten merges.
struct AxisPairAttrs {
  int64_t first = 0;
  int64_t second = -1;

  void fields(auto&& visit) {
    visit("first", first);
    visit("second", second);
  }
  bool operator==(const AxisPairAttrs&) const = default;
};

/// Each list has one entry for each spatial axis.
struct ConvAttrs {
  Ints stride;
  Ints pad_begin;
  Ints pad_end;
  Ints dilation;
  Ints output_padding;
  int64_t groups = 1;
  bool transposed = false;
  bool batch_optional = false;  ///< The input may lack its batch axis.
  bool exact = false;           ///< Sums that the direct method gets exact must be so, which rules out Winograd's.

  void fields(auto&& visit) {
    visit("stride", stride);
    visit("pad_begin", pad_begin);
    visit("pad_end", pad_end);
    visit("dilation", dilation);
    visit("output_padding", output_padding);
    visit("groups", groups);
    visit("transposed", transposed);
    visit("batch_optional", batch_optional);
    visit("exact", exact);
  }
  bool operator==(const ConvAttrs&) const = default;
};

struct GroupedLinearAttrs {
  int64_t groups = 1;

  void fields(auto&& visit) { visit("groups", groups); }
  bool operator==(const GroupedLinearAttrs&) const = default;
};

struct BatchNormAttrs {
  double epsilon = 1e-5;

  void fields(auto&& visit) { visit("epsilon", epsilon); }
  bool operator==(const BatchNormAttrs&) const = default;
};

struct LayerNormAttrs {
  Ints shape;
  double epsilon = 1e-5;

  void fields(auto&& visit) {
    visit("shape", shape);
    visit("epsilon", epsilon);
  }
  bool operator==(const LayerNormAttrs&) const = default;
};

struct AttentionAttrs {
  double scale = 0;  ///< Zero stands for one over the root of the query's width.
  bool causal = false;

  void fields(auto&& visit) {
    visit("scale", scale);
    visit("causal", causal);
  }
  bool operator==(const AttentionAttrs&) const = default;
};

struct WeightedSumAttrs {
  double left = 1;
  double right = 1;

  void fields(auto&& visit) {
    visit("left", left);
    visit("right", right);
  }
  bool operator==(const WeightedSumAttrs&) const = default;
};

struct PowAttrs {
  double exponent = 2;

  void fields(auto&& visit) { visit("exponent", exponent); }
  bool operator==(const PowAttrs&) const = default;
};

/// The defaults make a relu.
struct ClampAttrs {
  double min = 0;
  double max = kInfinity;

  void fields(auto&& visit) {
    visit("min", min);
    visit("max", max);
  }
  bool operator==(const ClampAttrs&) const = default;
};

struct LeakyReluAttrs {
  double slope = 0.01;

  void fields(auto&& visit) { visit("slope", slope); }
  bool operator==(const LeakyReluAttrs&) const = default;
};

struct GeluAttrs {
  bool tanh = false;

  void fields(auto&& visit) { visit("tanh", tanh); }
  bool operator==(const GeluAttrs&) const = default;
};

/// Each list has one entry for each spatial axis.
struct PoolAttrs {
  Ints kernel;
  Ints stride;
  Ints padding;
  Ints dilation;
  bool ceil_mode = false;
  bool count_padding = true;

  void fields(auto&& visit) {
    visit("kernel", kernel);
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("ceil_mode", ceil_mode);
    visit("count_padding", count_padding);
  }
  bool operator==(const PoolAttrs&) const = default;
};

struct GlobalPoolAttrs {
  int64_t spatial_rank = 2;
  bool flat = false;  ///< The spatial axes are dropped, not kept with size 1.

  void fields(auto&& visit) {
    visit("spatial_rank", spatial_rank);
    visit("flat", flat);
  }
  bool operator==(const GlobalPoolAttrs&) const = default;
};

struct ReduceAttrs {
  Ints axes;  ///< Empty stands for all.
  bool keep_axes = false;

  void fields(auto&& visit) {
    visit("axes", axes);
    visit("keep_axes", keep_axes);
  }
  bool operator==(const ReduceAttrs&) const = default;
};

struct ReshapeAttrs {
  bool must_view = false;  ///< It fails rather than copy.

  void fields(auto&& visit) { visit("must_view", must_view); }
  bool operator==(const ReshapeAttrs&) const = default;
};

struct SliceAttrs {
  int64_t axis = 0;
  int64_t start = 0;
  int64_t end = kToTheEnd;
  int64_t step = 1;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("start", start);
    visit("end", end);
    visit("step", step);
  }
  bool operator==(const SliceAttrs&) const = default;
};

struct SelectAttrs {
  int64_t axis = 0;
  int64_t index = 0;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("index", index);
  }
  bool operator==(const SelectAttrs&) const = default;
};

/// Exactly one of `sizes`, `size` and `chunks` is set.
struct SplitAttrs {
  int64_t axis = 0;
  Ints sizes;
  int64_t size = 0;
  int64_t chunks = 0;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("sizes", sizes);
    visit("size", size);
    visit("chunks", chunks);
  }
  bool operator==(const SplitAttrs&) const = default;
};

struct PadAttrs {
  Ints amounts;  ///< Before and after each axis, from the last axis back.
  double value = 0;

  void fields(auto&& visit) {
    visit("amounts", amounts);
    visit("value", value);
  }
  bool operator==(const PadAttrs&) const = default;
};

struct CastAttrs {
  c10::ScalarType dtype = c10::ScalarType::Float;

  void fields(auto&& visit) { visit("dtype", dtype); }
  bool operator==(const CastAttrs&) const = default;
};

struct FakeQuantizeAttrs {
  int64_t min = 0;  ///< The lowest and highest integers.
  int64_t max = 255;
  bool per_channel = false;
  int64_t axis = 0;

  int64_t levels() const { return max - min + 1; }
  void fields(auto&& visit) {
    visit("min", min);
    visit("max", max);
    visit("per_channel", per_channel);
    visit("axis", axis);
  }
  bool operator==(const FakeQuantizeAttrs&) const = default;
};

/// The numbers `(q - zero_point) * scale`, for q from 0 to `max`.
struct QuantizeAttrs {
  double scale = 0;  ///< Zero: each row, along the last axis, is scaled at run time to span -127 to 127.
  int64_t zero_point = 0;
  int64_t max = 255;

  bool is_dynamic() const { return scale == 0; }
  void fields(auto&& visit) {
    visit("scale", scale);
    visit("zero_point", zero_point);
    visit("max", max);
  }
  bool operator==(const QuantizeAttrs&) const = default;
};

/// How a matrix of `rows` by `columns` is stored. With 16 bits, the values are that matrix in bfloat16 or float16.
/// With 8 or 4, each row is cut into groups, the last one padded, and an element is `integer * scale + offset`:
///
///     values   i8[rows, groups, 32], or u8[rows, groups, 16] with the first half of a group in the low nibbles
///     scales   bf16[rows, groups, 1]
///     offsets  bf16[rows, groups, 1], with 4 bits only
struct DecompressAttrs {
  static constexpr int64_t kGroup = 32;

  int64_t bits = 16;
  int64_t columns = 0;
  bool exact = false;  ///< These are the model's own numbers, which no pass has rounded.

  void fields(auto&& visit) {
    visit("bits", bits);
    visit("columns", columns);
    visit("exact", exact);
  }
  bool operator==(const DecompressAttrs&) const = default;
};

/// Which rows of a [batch, row, channel] tensor may affect the results: those at the ends that are counted here,
/// those that an attention's mask lets some query see as keys, and those whose [batch, row] weight is not zero.
struct NeededAttrs {
  int64_t first = 0;
  int64_t last = 0;
  int64_t masks = 0;  ///< How many of the operands after the first are masks. The rest are weights.

  void fields(auto&& visit) {
    visit("first", first);
    visit("last", last);
    visit("masks", masks);
  }
  bool operator==(const NeededAttrs&) const = default;
};

using Attrs = std::variant<NoAttrs, OpaqueAttrs, GroupedLinearAttrs, AttributeAttrs, AxisAttrs, AxesAttrs,
                           AxisPairAttrs, ConvAttrs, BatchNormAttrs, LayerNormAttrs, AttentionAttrs,
                           WeightedSumAttrs, PowAttrs, ClampAttrs, LeakyReluAttrs, GeluAttrs, PoolAttrs,
                           GlobalPoolAttrs, ReduceAttrs, ReshapeAttrs, SliceAttrs, SelectAttrs, SplitAttrs,
                           PadAttrs, CastAttrs, FakeQuantizeAttrs, QuantizeAttrs, DecompressAttrs, NeededAttrs>;

}  // namespace tracefold
