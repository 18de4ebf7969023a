// PT2E's ops that quantize and dequantize. PyTorch defines them in Python, so they are emitted as their arithmetic.
#pragma once

#include <tracefold/core/model/python_calls.h>

namespace tracefold {

bool is_quantized_op(std::string_view name);
Values emit_quantized_op(const Emitter& emitter, const PythonCall& call);

}  // namespace tracefold
