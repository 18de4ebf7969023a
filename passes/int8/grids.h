// The grid of each value that is held in 8 bits.
#pragma once

#include <tracefold/core/pass/pass.h>
#include <tracefold/core/pass/ranges.h>
#include <tracefold/passes/int8/integer_region.h>

namespace tracefold {

/// The grid of a fake quantize in the model, if it is one for a whole tensor and fits a byte.
std::optional<QuantizeAttrs> grid_of(const Expr* fake_quantize);

/// A grid that covers the range and holds zero exactly.
QuantizeAttrs grid_for(ValueRange range, bool preserve_sparsity);

/// Grids for the operands that the region quantizes: from the model's fake quantizes where it has them, else from
/// the known ranges, else from the examples. An operand with none of these is left out.
std::map<std::pair<const Expr*, size_t>, QuantizeAttrs> find_grids(const PassContext& context,
                                                                   const IntegerRegion& region);

}  // namespace tracefold
