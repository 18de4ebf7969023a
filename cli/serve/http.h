// HTTP, with nothing of LibTorch in it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace tracefold::cli {

struct HttpSettings {
  std::string host;
  int port = 0;
  size_t most_request_bytes = 0;
  int64_t most_requests = 0;  ///< With a body, at one time.
  std::string length_header;  ///< The name of the one header that is passed on, in both directions.
};

struct HttpAnswer {
  int status = 0;
  std::string body;
  std::string content_type;
  std::optional<size_t> length_header;
};

struct HttpHandlers {
  std::function<HttpAnswer(std::string_view method, std::string_view path, std::string_view body,
                           std::optional<std::string_view> length_header)>
      answer;
  std::function<HttpAnswer(int status, std::string_view cause)> refuse;
  std::function<void(int port)> on_listening;
};

/// Keeps SIGTERM and SIGINT for `serve_http`. It must come before the process starts a thread.
void hold_back_signals();

/// Returns after one of those signals, when the requests that have begun are answered.
void serve_http(const HttpSettings& settings, const HttpHandlers& handlers);

}  // namespace tracefold::cli
