#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// An attention's mask as `kernels::attend` reads it: a panel for each vector of queries. Those that equal a head's
/// first, as under a padding mask, are not written, so that one panel stays in cache and serves all.
class MaskPanels {
 public:
  /// Adds the step that writes them. The mask has the scores' sizes, and its rows are contiguous floats.
  MaskPanels(Binder& binder, const View& mask);

  /// The panel for a head's queries from `first` on, which begins a vector.
  const float* find(const Frame& frame, int64_t head, int64_t first) const;

 private:
  View panels_;  // [heads..., vector of queries, floats]. Each panel follows a vector that says if it was written.
};

}  // namespace tracefold::runtime
