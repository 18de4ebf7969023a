// The ways in which PyTorch spells a fake quantize.
#pragma once

#include <tracefold/core/import/call.h>

#include <span>

namespace tracefold {

Value* fake_quantize(Call& call);
Value* learnable_fake_quantize(Call& call);
/// where(x > t, high, low)
Value* threshold(Call& call);

/// A fake quantize that is fused with its observer is declared to write its buffers. Where the observer is off for
/// good, this replaces it by a plain one.
void drop_idle_observers(std::span<Graph* const> methods);

}  // namespace tracefold
