// The extension module. The package's Python code prepares its arguments, and wraps its results.

#include <tracefold/tracefold.h>

#include <torch/csrc/jit/python/pybind_utils.h>

namespace tracefold {
namespace {

namespace py = pybind11;
using torch::jit::Module;

// Containers get the types that `forward` declares.
std::vector<Example> to_examples(const Module& module, const std::vector<py::tuple>& calls) {
  std::vector<Example> examples;
  for (const py::tuple& call : calls) {
    const c10::FunctionSchema& schema = module.get_method("forward").function().getSchema();
    try {
      const torch::jit::Stack stack =
          torch::jit::createStackForSchema(schema, py::args(call), {}, module._ivalue());
      examples.emplace_back(stack.begin() + 1, stack.end());
    } catch (const std::exception& error) {
      fail("example {} does not fit forward: {}", examples.size() + 1, cause_of(error));
    }
  }
  return examples;
}

// The optimized module, and the report in JSON.
std::pair<Module, std::string> run(const PassManager& manager, const Module& module,
                                   const std::vector<py::tuple>& calls, bool verify) {
  const std::vector<Example> examples = to_examples(module, calls);
  const py::gil_scoped_release unlocked;
  Report report;
  const Module optimized = manager.run(module, {.examples = examples, .report = &report, .verify = verify});
  return {optimized, report.to_json()};
}

std::map<std::string, int64_t> counters_by_name(const Module& module) {
  const auto [plans, plans_made, hits, fallbacks, arena_bytes, weight_bytes] = counters(module);
  return {{"plans", plans},         {"plans_made", plans_made},   {"hits", hits},
          {"fallbacks", fallbacks}, {"arena_bytes", arena_bytes}, {"weight_bytes", weight_bytes}};
}

void define(py::module_& native) {
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  const auto& error = py::register_exception<Error>(native, "Error", PyExc_RuntimeError);
  py::register_exception<VerificationError>(native, "VerificationError", error);

  py::class_<PassManager>(native, "PassManager")
      .def(py::init([](const std::string& json) { return PassManager(Config::from_json(json)); }))
      .def("run", run);
  native.def("read_config", [](const std::string& path) { return Config::from_file(path).to_json(); });
  native.def("load", [](const std::string& path) { return load(path); }, Unlocked());
  native.def("save", [](const Module& module, const std::string& path) { save(module, path); }, Unlocked());
  native.def("warm_up", warm_up, Unlocked());
  native.def("counters", counters_by_name);
}

}  // namespace
}  // namespace tracefold

PYBIND11_MODULE(_native, native) { tracefold::define(native); }  // NOLINT: the macro's code is pybind11's.
