#include <tracefold/tools.h>
#include <tracefold/tracefold.h>

#include "../commands.h"
#include "http.h"

#include <ATen/Parallel.h>

#include <iostream>

namespace tracefold::cli {
namespace {

HttpAnswer as_answer(HttpReply reply) {
  return {reply.status, std::move(reply.body), std::move(reply.content_type), reply.header_length};
}

void tell_what_is_slow(const torch::jit::Module& module, const Service& service) {
  const auto warn = [](std::string_view text) { std::cerr << "tracefold: warning: " << text << '\n'; };
  if (counters(module).weight_bytes == 0 && counters(module).plans == 0)
    warn("the module runs on PyTorch's own kernels; to make it faster, see tracefold optimize");
  if (const std::string why = service.batcher().why_apart(); !why.empty())
    warn("calls are not joined, since " + why);
  try {
    service.outputs();
  } catch (const Error& error) {
    warn(error.what());
  }
}

}  // namespace

int serve(const Arguments& arguments) {
  constexpr int kUsualThreads = 4;  // A short call gains little from more.
  const ServeArguments& given = arguments.serving;
  hold_back_signals();
  const int cores = usable_cores();
  const int workers = given.workers.value_or(std::max(cores / arguments.threads.value_or(kUsualThreads), 1));
  at::set_num_threads(arguments.threads.value_or(std::max(cores / workers, 1)));

  const torch::jit::Module module = load(arguments.model, {.mmap = given.mmap});
  Service service(module, {given.name, {workers, given.max_rows, given.queue}, given.warm_up});
  tell_what_is_slow(module, service);
  serve_http(
      {given.host, given.port, given.max_request_bytes, given.queue, std::string(Service::kHeaderLength)},
      {.answer = [&](auto method, auto path, auto body,
                     auto length) { return as_answer(service.handle({method, path, body, length})); },
       .refuse = [&](int status, std::string_view cause) { return as_answer(service.refuse(status, cause)); },
       .on_listening =
           [&](int port) {
             const bool is_v6 = given.host.find(':') != std::string::npos;
             std::cout << fmt::format("Serving at http://{}:{}/v2/models/{}\n",
                                      is_v6 ? "[" + given.host + "]" : given.host, port, given.name)
                       << std::flush;
           }});
  return kDone;
}

}  // namespace tracefold::cli
