#pragma once

#include <tracefold/core/ir/expr.h>

#include <span>

namespace tracefold {

/// `exprs[index]`, for a walk in order. It starts to load what comes next: a large graph does not fit the cache,
/// and most visits are over long before a miss would be.
inline Expr& prefetching(std::span<Expr* const> exprs, size_t index) {
  constexpr size_t kLookAhead = 6;
  if (index + (2 * kLookAhead) < exprs.size()) {
    const Expr& later = *exprs[index + (2 * kLookAhead)];
    const Expr& sooner = *exprs[index + kLookAhead];
    for (const void* part :
         std::array<const void*, 4>{&later, &later.results(), &later.operands(), &later.attrs()}) {
      __builtin_prefetch(part);
    }
    for (const Values* values : {&sooner.results(), &sooner.operands()}) {
      for (const Value* value : *values) {
        for (const void* part : std::array<const void*, 3>{value, &value->facts(), &value->pins()})
          __builtin_prefetch(part);
      }
    }
  }
  return *exprs[index];
}

}  // namespace tracefold
