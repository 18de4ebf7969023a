#include <tracefold/service.h>

#include <tracefold/serving/protocol/metrics.h>
#include <tracefold/serving/protocol/replies.h>
#include <tracefold/serving/protocol/signature.h>

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <omp.h>

#include <chrono>
#include <semaphore>

namespace tracefold {
namespace {

constexpr int kBadRequest = 400;
constexpr int kNotFound = 404;
constexpr int kMethodNotAllowed = 405;
constexpr int kInternalError = 500;
constexpr int kUnavailable = 503;

// The name goes into paths, metrics and file names as it is.
std::string checked_name(const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return letter < 0x80 && (std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.');
  };
  if (name.empty() || name.front() == '.' || !std::ranges::all_of(name, is_plain))
    fail("a model's name must be of ASCII letters, digits, '_', '-' and '.', and not begin with '.', unlike {:?}",
         name);
  return name;
}

torch::jit::Module warmed_up(const torch::jit::Module& module, const ServiceOptions& options) {
  if (module.hasattr("tracefold_decoder"))
    fail("the module is a decoder; run it with Generator, or serve it with tracefold.ray_serve");
  warm_up(module, options.warm_up);
  return module;
}

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  const bool has_it = text.starts_with(prefix) && (text.size() == prefix.size() || text[prefix.size()] == '/');
  if (has_it) text.remove_prefix(prefix.size());
  return has_it;
}

}  // namespace

struct Service::Parts {
  std::string name;
  torch::jit::Module module;
  serving::Signature signature;
  Batcher batcher;
  serving::Metrics metrics;
  std::counting_semaphore<> parsers;

  Parts(const torch::jit::Module& given, const ServiceOptions& options)
      : name(checked_name(options.name)),
        module(warmed_up(given, options)),
        signature(module, options.warm_up.empty() ? "" : options.warm_up.front()),
        batcher(module, options.batching),
        parsers(options.batching.workers) {}

  // Parsed JSON takes up to thirty times its size, so only a few large requests are parsed at once.
  serving::InferRequest parse(const HttpRequest& http) {
    constexpr size_t kLargeBytes = size_t{1} << 16U;
    if (http.body.size() < kLargeBytes) return serving::InferRequest::parse(http.body, http.header_length);
    parsers.acquire();
    const auto release = c10::make_scope_exit([&] { parsers.release(); });
    return serving::InferRequest::parse(http.body, http.header_length);
  }

  HttpReply infer(const HttpRequest& http) try {
    // Otherwise the thread of each connection would keep a team of its own, for converting tensors.
    const auto restore = c10::make_scope_exit([threads = at::get_num_threads()] { omp_set_num_threads(threads); });
    omp_set_num_threads(1);
    const serving::InferRequest request = parse(http);
    const c10::IValue result = batcher.submit(signature.arguments(request.inputs)).get();
    NamedTensors outputs;
    try {
      outputs = serving::named_outputs(result);
    } catch (const Error& error) {  // The request is not at fault.
      return serving::error_reply(kInternalError, error.what());
    }
    return infer_reply(name, request, outputs);
  } catch (const QueueFull& error) {
    return serving::error_reply(kUnavailable, error.what());
  } catch (const Error& error) {
    return serving::error_reply(kBadRequest, error.what());
  } catch (const std::exception& error) {
    return serving::error_reply(kInternalError, cause_of(error));
  }

  HttpReply metadata() const try {
    return serving::model_metadata(name, signature.inputs(), signature.outputs());
  } catch (const Error&) {  // `outputs` tells the server's owner why.
    return serving::model_metadata(name, signature.inputs(), {});
  }

  std::optional<HttpReply> get(std::string_view path, bool is_of_model) const {
    if (is_of_model && path.empty()) return metadata();
    if (is_of_model && path == "/ready")
      return HttpReply{.body = fmt::format(R"({{"name":"{}","ready":true}})", name)};
    if (is_of_model) return std::nullopt;
    if (path == "/v2" || path == "/v2/") return serving::server_metadata();
    if (path == "/v2/health/live") return HttpReply{.body = R"({"live":true})"};
    if (path == "/v2/health/ready") return HttpReply{.body = R"({"ready":true})"};
    if (path != "/metrics") return std::nullopt;
    return HttpReply{.body = metrics.text(name, batcher.counters(), counters(module)),
                     .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }
};

Service::Service(const torch::jit::Module& module, const ServiceOptions& options)
    : parts_(std::make_unique<Parts>(module, options)) {}

Service::~Service() = default;

const std::vector<TensorInfo>& Service::inputs() const { return parts_->signature.inputs(); }

const std::vector<TensorInfo>& Service::outputs() const { return parts_->signature.outputs(); }

const Batcher& Service::batcher() const { return parts_->batcher; }

HttpReply Service::handle(const HttpRequest& request) {
  std::string_view path = request.path;
  const bool is_of_model = remove_prefix(path, "/v2/models/" + parts_->name);
  if (is_of_model) remove_prefix(path, fmt::format("/versions/{}", serving::kModelVersion));
  if (is_of_model && path == "/infer") {
    if (request.method != "POST") return serving::error_reply(kMethodNotAllowed, "inference takes POST");
    const auto start = std::chrono::steady_clock::now();
    HttpReply reply = parts_->infer(request);
    parts_->metrics.count(reply.status,
                          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    return reply;
  }
  const std::optional<HttpReply> reply = parts_->get(path, is_of_model);
  if (!reply)
    return serving::error_reply(
        kNotFound, fmt::format("there is no {}; the model is at /v2/models/{}", request.path, parts_->name));
  const bool reads = request.method == "GET" || request.method == "HEAD";
  return reads ? *reply : serving::error_reply(kMethodNotAllowed, fmt::format("{} takes GET", request.path));
}

HttpReply Service::refuse(int status, std::string_view cause) {
  parts_->metrics.count(status, 0);
  return serving::error_reply(status, cause);
}

std::vector<std::variant<NamedTensors, std::string>> Service::infer(const std::vector<NamedTensors>& calls) {
  std::vector<std::variant<NamedTensors, std::string>> outcomes(calls.size());
  const auto settle = [&](size_t number, const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      outcomes[number] = error.what();
    }
  };
  std::vector<Example> valid;
  for (size_t i = 0; i < calls.size(); ++i)
    settle(i, [&] { valid.push_back(parts_->signature.arguments(calls[i])); });
  std::vector<std::future<c10::IValue>> answers = parts_->batcher.submit_all(std::move(valid));
  for (size_t i = 0, next = 0; i < calls.size(); ++i) {
    if (std::holds_alternative<NamedTensors>(outcomes[i]))
      settle(i, [&] { outcomes[i] = serving::named_outputs(answers[next++].get()); });
  }
  return outcomes;
}

}  // namespace tracefold
