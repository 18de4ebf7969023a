#pragma once

#include <tracefold/core/pass/config.h>
#include <tracefold/runtime/plan/arena_pool.h>
#include <tracefold/runtime/weights/weights.h>

#include <atomic>

namespace tracefold::runtime {

/// What all programs of a module have in common.
struct Shared {
  Shared(const RuntimeConfig& settings, std::span<Graph> graphs, GivenTensors given)
      : config(settings), weights(graphs, std::move(given)), arenas(settings.max_arena_bytes) {}

  RuntimeConfig config;
  Weights weights;
  mutable ArenaPool arenas;
  mutable std::atomic<int64_t> fallbacks = 0;  ///< How often a layer had to unpack its weight for ATen.
};

}  // namespace tracefold::runtime
