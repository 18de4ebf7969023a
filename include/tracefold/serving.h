#pragma once

#include <torch/csrc/jit/api/module.h>

#include <cstdint>
#include <string>
#include <vector>

namespace tracefold {

/// Makes the plans and the working memory for these calls of `forward`, so that no request pays for them. A call is
/// its arguments' shapes, such as `"1x3x224x224"` or `"1x128:int64,1x128:int64"`. The module's state stays as it
/// is. Throws an Error if a call fails.
void warm_up(const torch::jit::Module& module, const std::vector<std::string>& calls);

/// A module with state of its own, which shares the compiled programs and their weights. Buffers that were views of
/// each other still are.
torch::jit::Module copy_module(const torch::jit::Module& module);

/// Sums over the compiled programs of a cpu module, of which most methods have one.
struct Counters {
  int64_t plans = 0;         ///< Held now.
  int64_t plans_made = 0;    ///< It rises with each shape that is new, or whose plan was dropped.
  int64_t hits = 0;          ///< Runs that found their shapes in the cache.
  int64_t fallbacks = 0;     ///< Layers that unpacked their weight, for an input that only ATen can read.
  int64_t arena_bytes = 0;   ///< Working memory that is kept for later calls.
  int64_t weight_bytes = 0;  ///< Weights in the kernels' layouts.
  int64_t shared_bytes = 0;  ///< Those of them that lie in a mapped file, or in the module that this is a clone of.
};

/// It may be called while other threads call the module. All are zero for a portable module.
Counters counters(const torch::jit::Module& module);

}  // namespace tracefold
