#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/expr.h>

namespace tracefold {

/// Whether it calls an ATen op with one of these names, which spaces separate.
inline bool calls_aten(const Expr& expr, std::string_view names) {
  return expr.callee() != nullptr && expr.callee()->is_aten(names);
}

}  // namespace tracefold
