// The matrix product without the terms in which the left operand is zero, as often half are after a ReLU.
#pragma once

#include <tracefold/runtime/kernels/matrix/windows.h>

namespace tracefold::kernels {

/// The time that leaving out zeros takes, over that of the whole product, if this share of the left operand is not
/// zero. `length` is that of its segments.
double relative_time_of_sparse(double density, int64_t rows, int64_t length, int64_t columns);

/// These give the numbers of `gemm`, and call it where there are too few zeros. All weights must be finite, since
/// zero times any other is NaN, and `bias` must not be null.
void sparse_gemm(const Patches& a, Range rows, const float* panels, int64_t columns, const float* bias,
                 const Epilogue& epilogue, Rows<float> out);
void sparse_gemm(const Neighbourhoods& a, Range rows, const float* panels, int64_t columns, const float* bias,
                 const Epilogue& epilogue, Rows<float> out);

template <class Left>
using Gemm = void (*)(const Left&, Range, const float*, int64_t, const float*, const Epilogue&, Rows<float>);

/// The product to use with weights that are finite, or may not be.
template <class Left>
Gemm<Left> choose_gemm(bool has_finite_weights) {
  return has_finite_weights ? Gemm<Left>{sparse_gemm} : Gemm<Left>{gemm};
}

}  // namespace tracefold::kernels
