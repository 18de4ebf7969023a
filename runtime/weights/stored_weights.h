// The expressions that give a weight from fewer bits: a dequantize or a decompress of constants.
#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/runtime/kernels/cells.h>

namespace tracefold::runtime {

/// Whether it is one of them, which a program takes as a constant.
bool is_stored_weight(const Expr& expr);

/// The format in which the kernels for compressed weights read it, if only they do: linear layers on floats, and
/// embeddings.
std::optional<kernels::Format> compressed_format_of(const Expr& source);

/// Whether it is a dequantize of signed bytes without a zero point, and only layers read it, as a weight whose
/// scale varies at most along their outputs.
bool gives_integer_weight(const Expr& source);

/// Whether the use is as the table of an embedding, whose rows can be read from panels.
bool is_as_table(const Use& use);

}  // namespace tracefold::runtime
