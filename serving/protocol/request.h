#pragma once

#include <tracefold/service.h>

namespace tracefold::serving {

/// The body of `POST /v2/models/NAME/infer`: JSON, and after it the bytes of any binary tensors.
struct InferRequest {
  struct Output {
    std::string name;
    bool is_binary = false;
  };

  std::optional<std::string> id;
  NamedTensors inputs;
  std::vector<Output> outputs;  ///< Empty for all.
  bool wants_binary = false;    ///< For all.

  /// `header_length` is that of the JSON, if bytes follow it. Throws an Error that names what is wrong.
  static InferRequest parse(std::string_view body, std::optional<std::string_view> header_length);
};

}  // namespace tracefold::serving
