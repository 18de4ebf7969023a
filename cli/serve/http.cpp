#include "http.h"

#include <fmt/format.h>
#include <httplib.h>
#include <sys/resource.h>

#include <csignal>
#include <semaphore>

namespace tracefold::cli {
namespace {

using httplib::StatusCode;

constexpr const char* kAnyPath = R"([\s\S]*)";

// A client that is cut off while it sends never hears why. Past this size, that is the lesser harm.
constexpr size_t kMostDroppedBytes = size_t{1} << 30U;

size_t declared_bytes(const httplib::Request& request) { return request.get_header_value_u64("Content-Length"); }

sigset_t ending_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

// A connection keeps its thread while it is idle, so in the library's own pool a new one may wait behind idle ones.
class ThreadForEach final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> connection) override try {
    constexpr int kMostConnections = 8192;
    const std::scoped_lock lock(mutex_);
    if (running_ == kMostConnections) return false;
    std::thread([this, connection = std::move(connection)] {
      connection();
      const std::scoped_lock ending(mutex_);
      --running_;
      has_ended_.notify_all();
    }).detach();
    ++running_;
    return true;
  } catch (const std::system_error& error) {
    std::cerr << "tracefold: dropped a connection, since it could not get a thread: " << error.what() << '\n';
    return false;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    has_ended_.wait(lock, [&] { return running_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable has_ended_;
  int running_ = 0;
};

class Responder {
 public:
  Responder(const HttpSettings& settings, const HttpHandlers& handlers)
      : settings_(&settings), handlers_(&handlers), places_(settings.most_requests) {}

  void answer(const httplib::Request& request, std::string_view body, httplib::Response& response) const {
    const std::string length = request.get_header_value(settings_->length_header);
    const auto given =
        request.has_header(settings_->length_header) ? std::optional<std::string_view>(length) : std::nullopt;
    write(handlers_->answer(request.method, request.path, body, given), response);
  }

  bool is_too_large(const httplib::Request& request, size_t received = 0) const {
    return std::max(declared_bytes(request), received) > settings_->most_request_bytes;
  }

  // A request that is too large, or gets no place, is read and dropped, so that its client hears the answer and no
  // memory is held.
  void read_and_answer(const httplib::Request& request, const httplib::ContentReader& read,
                       httplib::Response& response) {
    if (request.is_multipart_form_data()) {
      read([](const auto& /*part*/) { return true; }, [](const char* /*data*/, size_t /*size*/) { return true; });
      return refuse(StatusCode::BadRequest_400, "the body must be JSON, not a form", response);
    }
    const std::unique_ptr<Places, void (*)(Places*)> place(places_.try_acquire() ? &places_ : nullptr,
                                                           [](Places* places) { places->release(); });
    std::string body;
    size_t received = 0;
    const bool is_whole = read([&](const char* data, size_t size) {
      received += size;
      if (place != nullptr && !is_too_large(request, received)) body.append(data, size);
      return true;
    });
    if (is_too_large(request, received)) {
      response.status = StatusCode::PayloadTooLarge_413;
    } else if (!is_whole) {
      response.status = std::max<int>(response.status, StatusCode::BadRequest_400);
    } else if (place == nullptr) {
      response.set_header("Retry-After", "1");
      refuse(StatusCode::ServiceUnavailable_503,
             fmt::format("the queue is full, with {} requests; try again later", settings_->most_requests),
             response);
    } else {
      answer(request, body, response);
    }
  }

  // Before the library reads a body, or matches the path by a regex, which recurses for each letter.
  bool turns_away(const httplib::Request& request, httplib::Response& response) const {
    constexpr size_t kLongestPath = 512;
    if (request.path.size() > kLongestPath) {
      refuse(StatusCode::UriTooLong_414, fmt::format("a path may have at most {} bytes", kLongestPath), response);
    } else if (request.method != "GET" && request.method != "HEAD" && request.method != "POST") {
      refuse(StatusCode::MethodNotAllowed_405, "the method must be GET or POST", response);
    } else if (is_too_large(request) && declared_bytes(request) > kMostDroppedBytes) {
      response.status = StatusCode::PayloadTooLarge_413;
    } else {
      return false;
    }
    response.set_header("Connection", "close");
    return true;
  }

  // Gives a cause to what the library has refused by itself.
  void explain(httplib::Response& response) const {
    if (!response.body.empty()) return;
    refuse(response.status,
           response.status == StatusCode::PayloadTooLarge_413
               ? fmt::format("a request may have at most {} bytes", settings_->most_request_bytes)
               : fmt::format("{}: expected a whole GET or POST, without compression",
                             httplib::status_message(response.status)),
           response);
  }

 private:
  using Places = std::counting_semaphore<>;

  void refuse(int status, std::string_view cause, httplib::Response& response) const {
    write(handlers_->refuse(status, cause), response);
  }

  void write(HttpAnswer answer, httplib::Response& response) const {
    response.status = answer.status;
    if (answer.length_header) response.set_header(settings_->length_header, std::to_string(*answer.length_header));
    response.set_content(std::move(answer.body), answer.content_type);
  }

  const HttpSettings* settings_;
  const HttpHandlers* handlers_;
  Places places_;
};

void configure(httplib::Server& server, const HttpSettings& settings) {
  constexpr std::chrono::seconds kIdleTime(75);  // Longer than that of the usual proxies in front.
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) setrlimit(RLIMIT_NOFILE, &(files = {files.rlim_max, files.rlim_max}));
  // NOLINTNEXTLINE(cppcoreguidelines-owning-memory): the server takes ownership.
  server.new_task_queue = [] { return new ThreadForEach; };
  // The default would let a second server share the port.
  server.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });
  server.set_tcp_nodelay(true)
      .set_keep_alive_timeout(kIdleTime.count())
      .set_keep_alive_max_count(SIZE_MAX)
      .set_payload_max_length(std::max(settings.most_request_bytes, kMostDroppedBytes));
}

}  // namespace

void hold_back_signals() {
  const sigset_t signals = ending_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void serve_http(const HttpSettings& settings, const HttpHandlers& handlers) {
  httplib::Server server;
  configure(server, settings);
  Responder responder(settings, handlers);
  server.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    using enum httplib::Server::HandlerResponse;
    return responder.turns_away(request, response) ? Handled : Unhandled;
  });
  server.Get(kAnyPath, [&](const httplib::Request& request, httplib::Response& response) {
    responder.answer(request, {}, response);
  });
  server.Post(kAnyPath,
              [&](const httplib::Request& request, httplib::Response& response,
                  const httplib::ContentReader& read) { responder.read_and_answer(request, read, response); });
  server.set_error_handler(
      [&](const httplib::Request& /*request*/, httplib::Response& response) { responder.explain(response); });

  const int port = settings.port == 0 ? server.bind_to_any_port(settings.host) : settings.port;
  if (port < 0 || (settings.port != 0 && !server.bind_to_port(settings.host, port)))
    throw std::runtime_error(
        fmt::format("cannot listen on {}:{}; the port may be in use, or the address not this machine's",
                    settings.host, settings.port));
  std::atomic<bool> has_failed = false;
  const std::jthread listener([&] {
    has_failed = !server.listen_after_bind();
    if (has_failed) kill(getpid(), SIGTERM);
  });
  server.wait_until_ready();
  handlers.on_listening(port);
  const sigset_t signals = ending_signals();
  int received = 0;
  sigwait(&signals, &received);
  server.stop();
  if (has_failed) throw std::runtime_error("cannot accept connections any more");
}

}  // namespace tracefold::cli
