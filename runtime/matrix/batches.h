// Batches of matrices that are not weights, as attention and matrix products have them.
#pragma once

#include <tracefold/runtime/plan/frame.h>

namespace tracefold::runtime {

/// The view with its last two axes swapped.
View transposed(const View& view);

/// The last two axes are a matrix. `index` counts over those before them.
kernels::Rows<float> matrix_of(const Frame& frame, const View& view, int64_t index);

/// Packs these columns of that matrix as panels, straight from its strides.
void pack_matrix(const Frame& frame, const View& view, int64_t index, kernels::Range columns, float* panels);

/// Whether so few rows meet each matrix that it is better read where it lies than packed.
bool is_read_in_place(const View& view, int64_t rows);

}  // namespace tracefold::runtime
