// PyTorch runs nn.MultiheadAttention and nn.TransformerEncoderLayer as one op each. As core ops, their layers get
// our passes and kernels.
#pragma once

#include <tracefold/core/import/call.h>

namespace tracefold {

/// Spellings, for dense float32 batches.
Value* import_multi_head_attention(Call& call);
Value* import_encoder_layer(Call& call);

/// With a padding mask, nn.TransformerEncoder packs the batch into a nested tensor, runs its layers, and pads the
/// result. Given that last op, this replaces all of them by layers on the padded batch. Returns whether it did.
bool unnest_encoder(Graph& graph, Expr& padding);

}  // namespace tracefold
