// What the protocol's answers look like.
#pragma once

#include <tracefold/serving/protocol/request.h>

namespace tracefold::serving {

inline constexpr std::string_view kModelVersion = "1";

/// Throws an Error if the request asks for an output that is not among them.
HttpReply infer_reply(const std::string& model, const InferRequest& request, const NamedTensors& outputs);
HttpReply server_metadata();
HttpReply model_metadata(const std::string& model, std::span<const TensorInfo> inputs,
                         std::span<const TensorInfo> outputs);
HttpReply error_reply(int status, std::string_view cause);

}  // namespace tracefold::serving
