// The arguments of the core ops that keep their ATen call, whichever overload spells them. Stored programs, saved
// ranges and users' patterns all know these ops by that call. `of` gives nothing if an argument that decides what
// the op does is no constant, or asks for something rare.
#pragma once

#include <tracefold/core/ir/expr.h>

#include <array>
#include <optional>

namespace tracefold {

/// Nothing unless the argument is a constant flag.
std::optional<bool> flag_named(const Expr& expr, std::string_view name);

/// Of a table, indices and offsets. It is a sum or a mean, and only its first result is read.
struct EmbeddingBagCall {
  bool averages;

  static std::optional<EmbeddingBagCall> of(const Expr& expr);
};

struct RmsNormCall {
  const Value* shape;
  const Value* weight;
  double epsilon;  ///< The default is that of float32.

  static std::optional<RmsNormCall> of(const Expr& expr);
};

/// It keeps no statistics, and only its first result is read.
struct GroupNormCall {
  std::optional<int64_t> groups;  ///< Nothing for one channel in each.
  const Value* weight = nullptr;
  const Value* bias = nullptr;
  double epsilon = 0;
  /// The batch, the channels and the pixels, if the call states them. ATen checks them.
  std::array<const Value*, 3> stated_sizes{};

  static std::optional<GroupNormCall> of(const Expr& expr);
};

/// It keeps its dtype.
struct LogSoftmaxCall {
  int64_t axis;

  static std::optional<LogSoftmaxCall> of(const Expr& expr);
};

struct ResizeCall {
  bool is_linear;  ///< Or nearest.
  bool aligns_corners;
  const Value* sizes;                          ///< None if they follow from the factors.
  std::vector<std::optional<double>> factors;  ///< One for each resized axis.

  static std::optional<ResizeCall> of(const Expr& expr);
};

struct PadCall {
  enum class Mode : std::uint8_t { Constant, Reflect, Replicate, Circular };

  Mode mode = Mode::Constant;
  const Value* amounts = nullptr;  ///< As in `PadAttrs`.
  double value = 0;
  std::optional<int64_t> axes;  ///< How many it must pad, if it says so.

  static std::optional<PadCall> of(const Expr& expr);
};

/// Either choice may be a number.
struct WhereCall {
  const Value* condition;
  const Value* if_true;
  const Value* if_false;

  static WhereCall of(const Expr& expr);
};

/// Its first operands are the input and the first states.
struct RecurrentCall {
  enum class Cell : std::uint8_t { Lstm, Gru, Tanh, Relu };

  Cell cell = Cell::Lstm;
  /// The list of all layers' weights and biases. Null for one step of one layer, whose other operands they are.
  Value* parameters = nullptr;
  int64_t layers = 1;
  int64_t directions = 1;
  bool has_biases = true;
  bool is_batch_first = false;

  static std::optional<RecurrentCall> of(const Expr& expr);
};

}  // namespace tracefold
