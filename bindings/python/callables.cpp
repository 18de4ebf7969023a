#include "callables.h"

#include <torch/csrc/jit/python/pybind_utils.h>

namespace tracefold {
namespace {

namespace py = pybind11;

std::shared_ptr<py::object> shared(py::object object) {
  return {new py::object(std::move(object)), [](const py::object* held) {
            const py::gil_scoped_acquire locked;
            delete held;  // NOLINT(cppcoreguidelines-owning-memory): this is the pointer's deleter.
          }};
}

// An error keeps its class and its message, without Python's traceback.
auto with_python(const auto& action) {
  const py::gil_scoped_acquire locked;
  try {
    return action();
  } catch (const py::error_already_set& raised) {
    if (!raised.matches(PyExc_Exception)) throw Interruption{raised};
    fail("{}: {}", py::str(raised.type().attr("__name__")).cast<std::string>(),
         py::str(raised.value()).cast<std::string>());
  }
}

}  // namespace

c10::IValue to_value(py::handle object) {
  if (py::isinstance<py::dict>(object)) {
    const c10::impl::GenericDict dict(c10::AnyType::get(), c10::AnyType::get());
    for (const auto& [key, part] : object.cast<py::dict>()) dict.insert(to_value(key), to_value(part));
    return dict;
  }
  if (!py::isinstance<py::tuple>(object) && !py::isinstance<py::list>(object))
    return torch::jit::toIValue(object, c10::AnyType::get());
  std::vector<c10::IValue> parts;
  for (const py::handle part : object) parts.push_back(to_value(part));
  return c10::ivalue::Tuple::create(std::move(parts));
}

Callable to_callable(py::object function) {
  return [held = shared(std::move(function))](Example arguments) {
    return with_python([&] {
      py::list objects;
      for (c10::IValue& argument : arguments) objects.append(torch::jit::toPyObject(std::move(argument)));
      return to_value((*held)(*objects));
    });
  };
}

Reference to_reference(py::object function) {
  if (function.is_none()) return {};
  return [held = shared(std::move(function))] { return with_python([&] { return to_callable((*held)()); }); };
}

}  // namespace tracefold
