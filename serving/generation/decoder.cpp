#include <tracefold/serving/generation/decoder.h>

#include <tracefold/core/ops/cached_attention.h>
#include <tracefold/core/support/error.h>

#include <ATen/ops/tensor.h>
#include <nlohmann/json.hpp>

namespace tracefold::serving {

Decoder Decoder::of(const torch::jit::Module& module) try {
  constexpr int kVersion = 1;
  constexpr int64_t kLargest = int64_t{1} << 24U;
  const c10::IValue text = module.attr("tracefold_decoder", {});
  if (!text.isString()) fail("the module is no decoder; make one with tracefold.decoder in Python");
  const auto json = nlohmann::json::parse(text.toStringRef());
  if (json.at("version") != kVersion)
    fail("the decoder has version {}, and this release reads version {}", json.at("version").dump(), kVersion);
  const auto count = [&](const char* key) {
    const auto number = json.at(key).get<int64_t>();
    if (number < 1 || number > kLargest) fail("a decoder's {} must be from 1 to {}, not {}", key, kLargest, number);
    return number;
  };
  const std::map<std::string, at::ScalarType> dtypes{
      {"float32", at::kFloat}, {"float16", at::kHalf}, {"bfloat16", at::kBFloat16}};
  const auto dtype = dtypes.find(json.at("cache_dtype").get<std::string>());
  if (dtype == dtypes.end()) fail("a decoder's cache cannot be of {}", json.at("cache_dtype").dump());
  return {
      module,        count("conversations"),       count("capacity"), count("vocabulary"), count("cache_channels"),
      dtype->second, json.at("stop").get<Tokens>()};
} catch (const nlohmann::json::exception& error) {
  fail("the decoder's description is damaged: {}", error.what());
}

int64_t Decoder::pages_of_conversation() const { return (capacity + kPageTokens - 1) / kPageTokens; }

int64_t Decoder::page_bytes() const {
  return cache_channels * kPageTokens * static_cast<int64_t>(c10::elementSize(cache_dtype));
}

at::Tensor Decoder::run(const FlatBatch& batch, const at::Tensor& cache) const {
  const at::NoGradGuard no_grad;
  const at::Tensor logits =
      module
          .get_method("forward")(
              {at::tensor(batch.ids), at::tensor(batch.positions), at::tensor(batch.conversations),
               at::tensor(batch.table).view({conversations, -1}), at::tensor(batch.wanted), cache})
          .toTensor();
  if (logits.dim() != 2 || logits.size(0) != std::ssize(batch.wanted) || logits.size(1) > vocabulary)
    fail("the decoder gave logits of an unexpected shape");
  return logits.contiguous();
}

}  // namespace tracefold::serving
