// The registry of the rules that turn expressions into steps. docs/writing-a-kernel.md shows how to add one.
#pragma once

#include <tracefold/core/ops/calls.h>
#include <tracefold/runtime/compile/parts.h>
#include <tracefold/runtime/compile/shared.h>
#include <tracefold/runtime/plan/holes.h>
#include <tracefold/runtime/plan/layouts.h>

#include <functional>

namespace tracefold::runtime {

/// Adds the steps for the shapes at hand, and binds the result. If the kernel does not take such operands, it
/// returns false before it adds anything, and the next choice is tried. The last is ATen.
using Bind = std::function<bool(Binder&)>;

struct Lowering {
  /// The order in which choices are tried. Within one rank, the one that takes more parts goes first.
  enum class Rank : std::uint8_t {
    Bytes,  ///< For operands that are held in 8 bits.
    Floats,
    View,  ///< It computes nothing, so it serves for constants and for any rounding too.
  };

  std::vector<Op> ops;    ///< The core ops with which its parts may begin.
  std::string_view aten;  ///< And the opaque ones, as `"pixel_shuffle pixel_unshuffle"`.
  Rank rank = Rank::Floats;
  bool keeps_holes = false;  ///< It deals with the unwritten rows of its operands. See plan/holes.h.
  /// Takes as many parts as one step can compute, and does all that needs no shapes. Returns nothing if it does not
  /// apply. It is also asked for fewer parts, in case the whole does not fit some call.
  Bind (*compile)(Parts&, const Shared&) = nullptr;
};

bool register_lowering(const Lowering& lowering);
/// Those whose parts may begin with this expression.
std::span<const Lowering> lowerings_for(const Expr& expr);
/// The ATen ops that have one.
std::vector<std::string> names_with_lowerings();

}  // namespace tracefold::runtime

/// At namespace scope: `TRACEFOLD_REGISTER_LOWERING(softmax, .ops = {Op::Softmax});`
#define TRACEFOLD_REGISTER_LOWERING(function, ...)       \
  [[maybe_unused]] const bool function##_is_registered = \
      ::tracefold::runtime::register_lowering({__VA_ARGS__, .compile = (function)})
