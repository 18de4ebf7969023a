#include "http.h"

#include <httplib.h>

#include <iostream>

namespace server {

void serve(const Model& model, const HttpSettings& settings) {
  constexpr size_t kMostRequestBytes = size_t{64} << 20U;
  httplib::Server http;
  // NOLINTNEXTLINE(cppcoreguidelines-owning-memory): the server takes ownership.
  http.new_task_queue = [&] { return new httplib::ThreadPool(settings.workers); };
  http.set_payload_max_length(kMostRequestBytes);

  http.Post("/infer", [&](const httplib::Request& request, httplib::Response& response) {
    try {
      response.set_content(model.infer(request.body), "application/json");
    } catch (const std::exception& error) {
      response.status = httplib::StatusCode::BadRequest_400;
      response.set_content(error.what(), "text/plain");
    }
  });
  http.Get("/counters", [&](const httplib::Request& /*request*/, httplib::Response& response) {
    response.set_content(model.counters(), "application/json");
  });

  const int port = settings.port == 0 ? http.bind_to_any_port(settings.host) : settings.port;
  if (port < 0 || (settings.port != 0 && !http.bind_to_port(settings.host, port)))
    throw std::runtime_error("cannot listen on " + settings.host + ":" + std::to_string(settings.port));
  std::cout << "Listening on http://" << settings.host << ':' << port << '\n' << std::flush;
  http.listen_after_bind();
}

}  // namespace server
