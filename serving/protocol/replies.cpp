#include <tracefold/serving/protocol/replies.h>

#include <tracefold/core/support/version.h>
#include <tracefold/serving/protocol/datatypes.h>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace tracefold::serving {
namespace {

using ReplyJson = nlohmann::ordered_json;

std::string text_of(const ReplyJson& json) {
  return json.dump(-1, ' ', false, ReplyJson::error_handler_t::replace);
}

// JSON has no way to write what is not finite. These words are those that Python and Triton's client read.
template <class Number>
void write_numbers(const at::Tensor& tensor, std::string& text) {
  const at::Tensor dense = tensor.to(c10::CppTypeToScalarType<Number>::value).contiguous();
  const char* comma = "";
  for (const Number number : std::span(static_cast<const Number*>(dense.const_data_ptr()), dense.numel())) {
    text += std::exchange(comma, ",");
    if constexpr (std::is_floating_point_v<Number>) {
      if (std::isnan(number)) {
        text += "NaN";
      } else if (std::isinf(number)) {
        text += number > 0 ? "Infinity" : "-Infinity";
      } else {
        fmt::format_to(std::back_inserter(text),
                       number == std::trunc(number) ? fmt::runtime("{:.1f}") : fmt::runtime("{}"), number);
      }
    } else {
      fmt::format_to(std::back_inserter(text), "{}", number);
    }
  }
}

void write_data(const at::Tensor& tensor, std::string& text) {
  if (tensor.scalar_type() == at::kBool) return write_numbers<bool>(tensor, text);
  if (tensor.scalar_type() == at::kUInt64) return write_numbers<uint64_t>(tensor, text);
  if (tensor.scalar_type() == at::kDouble) return write_numbers<double>(tensor, text);
  tensor.is_floating_point() ? write_numbers<float>(tensor, text) : write_numbers<int64_t>(tensor, text);
}

ReplyJson described(std::span<const TensorInfo> tensors) {
  ReplyJson all = ReplyJson::array();
  for (const auto& [name, datatype, shape, is_optional] : tensors) {
    ReplyJson& one = all.emplace_back(ReplyJson{{"name", name}});
    if (!datatype.empty()) one["datatype"] = datatype;
    if (shape) one["shape"] = *shape;
  }
  return all;
}

}  // namespace

// The numbers are written by hand, since a JSON library would make nulls of NaNs, and doubles of floats.
HttpReply infer_reply(const std::string& model, const InferRequest& request, const NamedTensors& outputs) {
  std::vector<InferRequest::Output> wanted = request.outputs;
  for (size_t i = 0; request.outputs.empty() && i < outputs.size(); ++i)
    wanted.push_back({outputs[i].first, request.wants_binary});
  std::string text = fmt::format(R"({{"model_name":{},"model_version":"{}",)", text_of(model), kModelVersion);
  if (request.id) text += fmt::format(R"("id":{},)", text_of(*request.id));
  text += R"("outputs":[)";
  std::string bytes;
  const char* comma = "";
  for (const auto& [name, is_binary] : wanted) {
    const auto found = std::ranges::find(outputs, name, &NamedTensors::value_type::first);
    if (found == outputs.end())
      fail("there is no output {}; the model gives {}", name, fmt::join(std::views::keys(outputs), ", "));
    const at::Tensor tensor = found->second.to_dense().cpu().resolve_neg().contiguous();
    text += fmt::format(R"({}{{"name":{},"datatype":"{}","shape":[{}],)", std::exchange(comma, ","), text_of(name),
                        datatype_name(tensor.scalar_type()), fmt::join(tensor.sizes(), ","));
    if (is_binary) {
      text += fmt::format(R"("parameters":{{"binary_data_size":{}}}}})", tensor.nbytes());
      bytes += std::string_view(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
    } else {
      text += R"("data":[)";
      write_data(tensor, text);
      text += "]}";
    }
  }
  text += "]}";
  if (std::ranges::none_of(wanted, &InferRequest::Output::is_binary)) return {.body = std::move(text)};
  return {.body = text + bytes, .content_type = "application/octet-stream", .header_length = text.size()};
}

HttpReply server_metadata() {
  return {.body = text_of({{"name", "tracefold"},
                           {"version", kVersion},
                           {"extensions", ReplyJson::array({"binary_tensor_data"})}})};
}

HttpReply model_metadata(const std::string& model, std::span<const TensorInfo> inputs,
                         std::span<const TensorInfo> outputs) {
  return {.body = text_of({{"name", model},
                           {"versions", ReplyJson::array({kModelVersion})},
                           {"platform", "pytorch_torchscript"},
                           {"inputs", described(inputs)},
                           {"outputs", described(outputs)}})};
}

HttpReply error_reply(int status, std::string_view cause) { return {status, text_of({{"error", cause}})}; }

}  // namespace tracefold::serving
