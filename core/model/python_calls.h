// Python is looser about types than TorchScript: a number may stand for a tensor or for a list, and a truth value
// for a number. Each argument is brought to the type that the op's schema has.
#pragma once

#include <tracefold/core/model/emitter.h>

#include <map>
#include <optional>
#include <string>

namespace tracefold {

/// A call of an op, as Python made it.
struct PythonCall {
  struct Input {
    c10::ScalarType dtype = at::kFloat;
    int64_t rank = 0;
  };

  std::string name;                         ///< As `aten::add.Tensor`.
  std::map<std::string, Value*> arguments;  ///< Those that are left out take their defaults.
  Input input;                              ///< The first, if that is a tensor.
  std::optional<c10::ScalarType> result_dtype;
};

/// Throws an Error if the op is unknown. Null for one that is emitted as arithmetic, and needs no library.
const c10::FunctionSchema* schema_of_python_op(const std::string& name);
/// Null unless a parameter of this type takes a list.
c10::TypePtr element_type_of(const c10::TypePtr& parameter);

Values emit_python_call(const Emitter& emitter, const PythonCall& call);

}  // namespace tracefold
