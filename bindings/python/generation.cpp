#include "generation.h"

#include <tracefold/core/ops/cached_attention.h>
#include <tracefold/generator.h>

#include <pybind11/stl.h>

namespace tracefold {

void define_generation(pybind11::module_& native) {
  namespace py = pybind11;
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  native.attr("PAGE_TOKENS") = kPageTokens;
  py::class_<Sampling>(native, "Sampling")
      .def(py::init<std::optional<int64_t>, double, double, std::optional<Tokens>, std::optional<uint64_t>>());
  py::class_<TokenStream>(native, "TokenStream")
      .def("next", &TokenStream::next, Unlocked())
      .def("take", &TokenStream::take, Unlocked())
      .def("cancel", &TokenStream::cancel, Unlocked())
      .def("finish", [](const TokenStream& stream) { return static_cast<int>(stream.finish()); }, Unlocked());
  py::class_<GeneratorOptions>(native, "GeneratorOptions")
      .def(py::init())
      .def_readwrite("step_tokens", &GeneratorOptions::step_tokens)
      .def_readwrite("prefix_bytes", &GeneratorOptions::prefix_bytes);
  py::class_<Generator>(native, "Generator")
      .def(py::init<const torch::jit::Module&, const GeneratorOptions&>())
      .def("streams", &Generator::streams, Unlocked())
      .def("step", &Generator::step, Unlocked())
      .def("counters", [](const Generator& generator) {
        const auto [steps, computed_tokens, reused_tokens, running, waiting, cache_bytes] = generator.counters();
        return std::map<std::string, int64_t>{{"steps", steps},
                                              {"computed_tokens", computed_tokens},
                                              {"reused_tokens", reused_tokens},
                                              {"running", running},
                                              {"waiting", waiting},
                                              {"cache_bytes", cache_bytes}};
      });
}

}  // namespace tracefold
