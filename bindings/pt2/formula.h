// The formulas in which an export states sizes and conditions on them.
#pragma once

#include <tracefold/core/model/emitter.h>

namespace tracefold::pt2 {

/// Gives the value of a symbol, such as `s7`, or of an argument, such as `L['x'][0]`. It may throw an Error.
using Names = std::function<Value*(const std::string& name)>;

/// Emits the code for a formula in SymPy's spelling, `Add(Symbol('s7'), Integer(1))`, or in Python's,
/// `L['x'].size()[0] % 2 == 0`. Throws an Error that quotes the formula if it uses anything else.
Value* emit_formula(const Emitter& emitter, std::string_view formula, const Names& names);

}  // namespace tracefold::pt2
