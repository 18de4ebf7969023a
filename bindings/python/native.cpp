// The extension module. The package's Python code prepares its arguments, and wraps its results.

#include <tracefold/plugin.h>
#include <tracefold/tools.h>
#include <tracefold/tracefold.h>

#include "builder.h"
#include "callables.h"
#include "fingerprint.h"
#include "generation.h"
#include "quick_call.h"
#include "services.h"

#include <torch/csrc/jit/python/pybind_utils.h>

#include <sstream>

namespace tracefold {
namespace {

namespace py = pybind11;
using torch::jit::Module;

const c10::FunctionSchema& schema_of(const Module& module) {
  return module.get_method("forward").function().getSchema();
}
const c10::FunctionSchema& schema_of(const Model& model) { return model.forward()->schema; }

// Containers get the types that `forward` declares.
std::vector<Example> to_examples(const auto& original, const std::vector<py::tuple>& calls) {
  std::vector<Example> examples;
  for (const py::tuple& call : calls) {
    const c10::FunctionSchema& schema = schema_of(original);
    try {
      const c10::FunctionSchema without_self =
          schema.cloneWithArguments({schema.arguments().begin() + 1, schema.arguments().end()});
      examples.push_back(torch::jit::createStackForSchema(without_self, py::args(call), {}, std::nullopt));
    } catch (const std::exception& error) {
      fail("example {} does not fit forward: {}", examples.size() + 1, cause_of(error));
    }
  }
  return examples;
}

// Python only notes a signal, and runs its handler when asked to.
constexpr auto kHandleSignals = [](const auto&... /*place*/) {
  const py::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw Interruption{py::error_already_set()};
};

// A graph from torch.compile, which runs with no TorchScript around it.
struct Compiled {
  Callable callable;

  py::object call(const py::list& arguments) const try {
    Example values;
    values.reserve(arguments.size());
    for (const py::handle x : arguments)
      values.push_back(THPVariable_Check(x.ptr()) ? THPVariable_Unpack(x.ptr()) : to_value(x));
    c10::IValue result;
    {
      const py::gil_scoped_release unlocked;
      const at::NoGradGuard no_grad;
      result = callable(std::move(values));
    }
    return torch::jit::toPyObject(std::move(result));
  } catch (const Interruption& interruption) {
    throw interruption.raised;
  } catch (const c10::IndexError& error) {
    throw py::index_error(cause_of(error));
  } catch (const c10::Error& error) {
    throw std::runtime_error(cause_of(error));
  }
};

// A PassManager that shows its progress to a Python function, and can be interrupted.
class Optimizer {
 public:
  Optimizer(const std::string& config, py::function show_progress)
      : manager_(Config::from_json(config)), show_progress_(std::move(show_progress)) {}

  // Both give the result, and the report in JSON.
  std::pair<Module, std::string> run(const py::object& original, const std::vector<py::tuple>& calls, bool verify,
                                     const py::object& reference) const {
    if (py::isinstance<Module>(original)) {
      const auto module = original.cast<Module>();
      return with_options(to_examples(module, calls), verify,
                          [&](const RunOptions& options) { return manager_.run(module, options); });
    }
    const auto& model = original.cast<const Model&>();
    return with_options(to_examples(model, calls), verify,
                        [&, against = to_reference(reference)](const RunOptions& options) {
                          return manager_.run(model, options, against);
                        });
  }

  std::pair<Compiled, std::string> compile(const Model& model, const py::object& reference,
                                           const py::tuple& call) const {
    return with_options(to_examples(model, {call}), true,
                        [&, against = to_reference(reference)](const RunOptions& options) {
                          return Compiled{manager_.compile(model, options, against)};
                        });
  }

 private:
  template <class Action>
  std::pair<std::invoke_result_t<Action, RunOptions>, std::string> with_options(
      const std::vector<Example>& examples, bool verify, const Action& action) const try {
    const py::gil_scoped_release unlocked;
    Report report;
    auto result = action({.examples = examples,
                          .report = &report,
                          .verify = verify,
                          .hooks = {.before_pass = kHandleSignals,
                                    .progress = std::bind_front(&Optimizer::show, this),
                                    .before_passes = kHandleSignals,
                                    .after_passes = kHandleSignals},
                          .poll = kHandleSignals});
    return {std::move(result), report.to_json()};
  } catch (const Interruption& interruption) {
    throw interruption.raised;
  }

  void show(std::string_view task, size_t done, size_t total) const try {
    const py::gil_scoped_acquire locked;
    show_progress_(task, done, total);
  } catch (const py::error_already_set& raised) {
    throw Interruption{raised};
  }

  PassManager manager_;
  py::function show_progress_;
};

// The graph of `forward` as a rule first sees it, and the tensors to which that text refers.
std::pair<std::string, std::vector<at::Tensor>> graph_text(const Model& model, const py::tuple& call) {
  GraphText printed;
  const auto keep = [&](const std::string& /*method*/, const Graph& graph) { printed = print(graph); };
  PassManager(Config::from_json(R"({"target": "portable", "passes": ["AttrToConstant", "EliminateDeadCode"]})"))
      .run(model, {.examples = to_examples(model, {call}), .verify = false, .hooks = {.after_passes = keep}});
  return {printed.text, printed.tensors};
}

std::pair<Module, py::dict> load_with_extra_files(const std::string& path, bool mmap) {
  torch::jit::ExtraFilesMap files;
  const Module module = [&] {
    const py::gil_scoped_release unlocked;
    return load(path, {.mmap = mmap, .extra_files = &files});
  }();
  const py::dict contents;
  for (const auto& [name, bytes] : files) contents[py::str(name)] = py::bytes(bytes);
  return {module, contents};
}

// Those in lists, tuples and dicts too, and those of submodules.
std::vector<std::pair<std::string, at::Tensor>> tensor_attributes(const Module& module) {
  std::vector<std::pair<std::string, at::Tensor>> tensors;
  for (const torch::jit::NameValue& attribute : module.named_attributes()) {
    if (attribute.value.isObject() || attribute.value.isPyObject()) continue;
    attribute.value.visit([&](const c10::IValue& part) {
      if (part.isTensor() && part.toTensor().defined()) tensors.emplace_back(attribute.name, part.toTensor());
      return part.isObject();
    });
  }
  return tensors;
}

// What the attributes of a module and its submodules refer to. Tensors are not copied.
class SavedAttributes {
 public:
  explicit SavedAttributes(const Module& module) {
    for (const Module& part : module.modules()) saved_.emplace_back(part, copy_of(part._ivalue()->slots()));
  }

  void restore() const {
    for (const auto& [part, slots] : saved_) {
      const std::vector<c10::IValue> copies = copy_of(slots);
      for (size_t slot = 0; slot < copies.size(); ++slot) part._ivalue()->setSlot(slot, copies[slot]);
    }
  }

 private:
  // A method may change a list or a dict without assigning it.
  static std::vector<c10::IValue> copy_of(std::vector<c10::IValue> slots) {
    for (c10::IValue& slot : slots) {
      if (slot.isList()) slot = slot.toList().copy();
      if (slot.isGenericDict()) slot = slot.toGenericDict().copy();
    }
    return slots;
  }

  std::vector<std::pair<Module, std::vector<c10::IValue>>> saved_;
};

std::map<std::string, int64_t> counters_by_name(const Module& module) {
  const auto [plans, plans_made, hits, fallbacks, arena_bytes, weight_bytes, shared_bytes] = counters(module);
  return {{"plans", plans},
          {"plans_made", plans_made},
          {"hits", hits},
          {"fallbacks", fallbacks},
          {"arena_bytes", arena_bytes},
          {"weight_bytes", weight_bytes},
          {"shared_bytes", shared_bytes}};
}

void define(py::module_& native) {
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  const auto& error = py::register_exception<Error>(native, "Error", PyExc_RuntimeError);
  py::register_exception<VerificationError>(native, "VerificationError", error);

  py::class_<Optimizer>(native, "PassManager")
      .def(py::init<const std::string&, py::function>())
      .def("run", &Optimizer::run)
      .def("compile", &Optimizer::compile);
  py::class_<Compiled>(native, "Compiled").def("__call__", &Compiled::call);
  define_builder(native);
  define_generation(native);
  define_services(native);
  py::class_<SavedAttributes>(native, "SavedAttributes")
      .def(py::init<const Module&>())
      .def("restore", &SavedAttributes::restore);
  native.def("read_config", [](const std::string& path) { return Config::from_file(path).to_json(); });
  native.def("load", load_with_extra_files);
  native.def("load_bytes", [](std::string bytes) {
    std::istringstream archive(std::move(bytes));
    const py::gil_scoped_release unlocked;
    return load(archive);
  });
  native.def("copy", copy_module);
  native.def(
      "save",
      [](const Module& module, const std::string& path, const torch::jit::ExtraFilesMap& extra_files) {
        save(module, path, extra_files);
      },
      Unlocked());
  native.def("tensor_attributes", tensor_attributes);
  native.def("read_exported", [](const py::buffer& archive) {
    const py::buffer_info bytes = archive.request();
    return read_exported({static_cast<const char*>(bytes.ptr), static_cast<size_t>(bytes.size)});
  });
  native.def("to_module", to_module);
  native.def("difference", [](py::handle expected, py::handle actual) {
    return compare_results(to_value(expected), to_value(actual)).failure({});
  });
  native.def("copy_tensors", [](const std::vector<at::Tensor>& tensors) {
    std::vector<at::Tensor> copies;
    for (const c10::IValue& copy : copy_arguments({tensors.begin(), tensors.end()}))
      copies.push_back(copy.toTensor());
    return copies;
  });
  native.def("borrow", borrow);
  native.def("quick_call", quick_call);
  native.def("graph_text", graph_text);
  py::class_<Fingerprints>(native, "Fingerprints")
      .def(py::init<const py::tuple&, const std::vector<size_t>&>())
      .def_property_readonly("values", &Fingerprints::values)
      .def_property_readonly("unwatched_bytes", &Fingerprints::unwatched_bytes);
  native.attr("version") = kVersion;
  native.def("warm_up", warm_up, Unlocked());
  native.def("counters", counters_by_name);
}

}  // namespace
}  // namespace tracefold

PYBIND11_MODULE(_native, native) { tracefold::define(native); }  // NOLINT: the macro's code is pybind11's.
