#pragma once

#include <tracefold/batcher.h>

#include <optional>
#include <string_view>
#include <variant>

namespace tracefold {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// An input or an output, as far as the module tells.
struct TensorInfo {
  std::string name;
  std::string datatype;  ///< As the protocol spells it, such as `FP32`. Empty if it is unknown.
  std::optional<std::vector<int64_t>> shape;  ///< With -1 for a free size.
  bool is_optional = false;
};

struct ServiceOptions {
  std::string name = "model";
  BatchOptions batching;
  /// Calls to prepare for, as in `warm_up`. The first, or else the module's own example, shows what it returns.
  std::vector<std::string> warm_up;
};

struct HttpRequest {
  std::string_view method;
  std::string_view path;  ///< Decoded, and without its query.
  std::string_view body;
  std::optional<std::string_view> header_length;  ///< The value of the header `Service::kHeaderLength`.
};

struct HttpReply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::optional<size_t> header_length;
};

/// A module behind the Open Inference Protocol (KServe's version 2), for any HTTP server to call from any number of
/// threads. Inputs go by the names of `forward`'s arguments, and outputs by their keys or places in the result.
class Service {
 public:
  static constexpr std::string_view kHeaderLength = "Inference-Header-Content-Length";

  /// Throws an Error if `forward` needs an argument that is no tensor or number.
  explicit Service(const torch::jit::Module& module, const ServiceOptions& options = {});
  Service(const Service&) = delete;
  Service(Service&&) = delete;
  Service& operator=(const Service&) = delete;
  Service& operator=(Service&&) = delete;
  ~Service();

  const std::vector<TensorInfo>& inputs() const;
  /// Throws an Error with the reason if they are unknown.
  const std::vector<TensorInfo>& outputs() const;
  const Batcher& batcher() const;

  /// Answers the protocol's requests, and `GET /metrics`. It blocks until the module has run.
  HttpReply handle(const HttpRequest& request);
  /// For a request that the server itself turns away. It counts in the metrics.
  HttpReply refuse(int status, std::string_view cause);

  /// For another protocol: each call's outputs, or why it failed. Throws `QueueFull`.
  std::vector<std::variant<NamedTensors, std::string>> infer(const std::vector<NamedTensors>& calls);

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace tracefold
