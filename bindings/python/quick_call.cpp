#include "quick_call.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind_utils.h>

namespace tracefold {
namespace {

bool are_plain_tensors(const pybind11::tuple& arguments, const c10::FunctionSchema& schema) {
  const auto is_plain = [](pybind11::handle argument, const c10::Argument& declared) {
    return THPVariable_CheckExact(argument.ptr()) && declared.type() == c10::TensorType::get();
  };
  const std::vector<c10::Argument>& declared = schema.arguments();  // The first is `self`.
  return std::equal(arguments.begin(), arguments.end(), declared.begin() + 1, declared.end(), is_plain);
}

}  // namespace

pybind11::object quick_call(pybind11::handle forward, const pybind11::tuple& arguments) {
  HANDLE_TH_ERRORS
  pybind11::detail::make_caster<torch::jit::Method> caster;
  const torch::jit::Method* method =
      caster.load(forward, /*convert=*/false) ? static_cast<torch::jit::Method*>(caster) : nullptr;
  if (method == nullptr || torch::jit::tracer::isTracing() || at::impl::torch_function_mode_enabled() ||
      !are_plain_tensors(arguments, method->function().getSchema()))
    return pybind11::reinterpret_borrow<pybind11::object>(Py_NotImplemented);

  constexpr size_t kRoom = 8;  // For the interpreter's own use.
  torch::jit::Stack stack;
  stack.reserve(arguments.size() + kRoom);
  stack.emplace_back(method->raw_owner());
  for (const pybind11::handle argument : arguments) stack.emplace_back(THPVariable_Unpack(argument.ptr()));
  {
    const pybind11::gil_scoped_release unlocked;
    method->function().run(stack);
  }
  return torch::jit::toPyObject(std::move(stack.back()));
  END_HANDLE_TH_ERRORS_PYBIND
}

}  // namespace tracefold
