#include "services.h"

#include <tracefold/service.h>

#include <torch/csrc/jit/python/pybind_utils.h>

#include <ranges>

namespace tracefold {
namespace {

namespace py = pybind11;

// The workers that it waits for may need Python's lock, to let go of their last tensors.
struct DeleteUnlocked {
  template <class Owner>
  void operator()(Owner* owner) const {
    const py::gil_scoped_release unlocked;
    std::default_delete<Owner>()(owner);
  }
};

template <class Owner>
using WithWorkers = py::class_<Owner, std::unique_ptr<Owner, DeleteUnlocked>>;

py::tuple handle_request(Service& service, std::string_view method, std::string_view path, std::string_view body,
                         const std::optional<std::string>& header_length) {
  const HttpReply reply = [&] {
    const py::gil_scoped_release unlocked;
    return service.handle({method, path, body, header_length});
  }();
  return py::make_tuple(reply.status, py::bytes(reply.body), reply.content_type, reply.header_length);
}

py::object call_batcher(Batcher& batcher, const torch::jit::Module& module, const py::args& arguments,
                        const py::kwargs& keywords) {
  Example call = torch::jit::createStackForSchema(module.get_method("forward").function().getSchema(), arguments,
                                                  keywords, module._ivalue());
  call.erase(call.begin());
  return torch::jit::toPyObject([&] {
    const py::gil_scoped_release unlocked;
    return batcher.submit(std::move(call)).get();
  }());
}

}  // namespace

void define_services(py::module_& native) {
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  py::register_exception<QueueFull>(native, "QueueFull", native.attr("Error"));
  native.attr("HEADER_LENGTH") = Service::kHeaderLength;
  py::class_<BatchOptions>(native, "BatchOptions")
      .def(py::init())
      .def_readwrite("workers", &BatchOptions::workers)
      .def_readwrite("max_rows", &BatchOptions::max_rows)
      .def_readwrite("max_waiting", &BatchOptions::max_waiting);
  WithWorkers<Batcher>(native, "Batcher")
      .def(py::init<const torch::jit::Module&, const BatchOptions&>())
      .def("call", call_batcher)
      .def("why_apart", &Batcher::why_apart)
      .def("counters", [](const Batcher& batcher) {
        const auto [calls, runs, joined_calls, failed_joins, waiting] = batcher.counters();
        return std::map<std::string, int64_t>{{"calls", calls},
                                              {"runs", runs},
                                              {"joined_calls", joined_calls},
                                              {"failed_joins", failed_joins},
                                              {"waiting", waiting}};
      });
  py::class_<ServiceOptions>(native, "ServiceOptions")
      .def(py::init<std::string, BatchOptions, std::vector<std::string>>());
  WithWorkers<Service>(native, "Service")
      .def(py::init<const torch::jit::Module&, const ServiceOptions&>())
      .def("input_names",
           [](const Service& service) {
             const auto names = std::views::transform(service.inputs(), &TensorInfo::name);
             return std::vector(names.begin(), names.end());
           })
      .def("why_apart", [](const Service& service) { return service.batcher().why_apart(); })
      .def("handle", handle_request)
      .def("infer", &Service::infer, Unlocked());
}

}  // namespace tracefold
