// The op table: what passes and the runtime may know about an operation.
#pragma once

#include <tracefold/core/ir/expr.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tracefold {

enum class Trait : std::uint16_t {
  None = 0,
  Layer = 1U << 0U,        ///< A linear map of channels by a weight, plus a bias.
  Elementwise = 1U << 1U,  ///< Each element depends only on the same element of its broadcast operands.
  Activation = 1U << 2U,   ///< Elementwise, and able to run in its producer's epilogue.
  Commutative = 1U << 3U,
  Joins = 1U << 4U,     ///< Every operand is data. Otherwise only the first is, and the rest are parameters.
  View = 1U << 5U,      ///< The result may share memory with the first operand.
  Reshapes = 1U << 6U,  ///< Keeps the elements and their order.
  Sums = 1U << 7U,      ///< A sum of its operands, each times a number.
  Norm = 1U << 8U,      ///< Works on each channel by itself, along axis 1.
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

/// For which s and t it holds that f(s * x + t) = s * f(x) + t, where x stands for all data operands.
struct Commutes {
  enum class Scale : std::uint8_t { None, Positive, Any };

  Scale scale = Scale::None;
  bool shift = false;
};

struct OpInfo {
  Op op;
  std::string_view name;
  int operands;  ///< Negative: at least `-operands - 1`.
  Attrs attrs;   ///< The defaults.
  Facts (*infer)(const Expr&) = nullptr;
  Trait traits = Trait::None;
  Commutes (*commutes)(const Expr&) = nullptr;
  std::optional<int64_t> (*source_axis)(const Expr&, int64_t axis) = nullptr;
  /// The ATen op that takes just these operands, if there is one.
  std::string_view aten;
};

std::span<const OpInfo> core_ops();
const OpInfo& info(Op op);
/// For an opaque expression, what is known about its callee.
const OpInfo& info(const Expr& expr);

bool has_trait(const Expr& expr, Trait trait);
/// Whether it is a layer or a grouped one, whose second operand is its weight.
inline bool has_weight(const Expr& expr) { return has_trait(expr, Trait::Layer) || expr.op() == Op::GroupedLinear; }
Commutes commutes(const Expr& expr);
/// The operands that carry data, as opposed to parameters.
std::span<Value* const> data_operands(const Expr& expr);

/// The axis of the data operands that becomes `axis` of the result, whole, in order and unmixed. Both are negative.
std::optional<int64_t> source_axis(const Expr& expr, int64_t axis);
/// The inverse of `source_axis`.
std::optional<int64_t> result_axis(const Expr& expr, int64_t axis);

/// `name` is like `prim::dtype`, and stands for all overloads.
bool is_call_of(const Expr& expr, std::string_view name);
/// Whether it calls an ATen op with one of these names, which spaces separate.
bool calls_aten(const Expr& expr, std::string_view names);
/// Whether it makes a list, a tuple or a dict.
bool is_container(const Expr& expr);

/// Whether it is a norm in training mode, which writes to operands 3 and 4 though its schema does not say so.
bool updates_statistics(const Expr& expr);
/// Whether it does more than compute its results, so that it must run, and in its place.
bool has_effect(const Expr& expr);

/// Throws an Error unless the expression has the operands and attributes that its op calls for.
void check_signature(const Expr& expr);
/// Works out the facts of its results from those of its operands.
void infer_facts(const Expr& expr);
void infer_facts(const Graph& graph);

/// `conv`, `relu`, `aten::embedding`, or `conv+add+relu` for a fused expression.
std::string op_name(const Expr& expr);
/// Its name for users: the module path, or else the op.
std::string describe(const Expr& expr);
std::string describe(const Value& value);

}  // namespace tracefold
