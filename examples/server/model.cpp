#include "model.h"

#include <tracefold/tracefold.h>

#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <nlohmann/json.hpp>

namespace server {
namespace {

using Json = nlohmann::json;

at::Tensor to_tensor(const Json& json) {
  const std::vector<int64_t> shape = json.at("shape");
  const std::string dtype = json.value("dtype", "float32");
  if (dtype == "float32") return at::tensor(json.at("data").get<std::vector<float>>()).reshape(shape);
  if (dtype == "int64") return at::tensor(json.at("data").get<std::vector<int64_t>>()).reshape(shape);
  tracefold::fail("the dtype must be float32 or int64");
}

Json to_json(const c10::IValue& output) {
  if (output.isTuple()) {
    Json parts = Json::array();
    for (const c10::IValue& part : output.toTupleRef().elements()) parts.push_back(to_json(part));
    return parts;
  }
  const at::Tensor numbers = output.toTensor().to(at::kDouble).contiguous();
  return {{"shape", numbers.sizes().vec()}, {"data", std::span(numbers.const_data_ptr<double>(), numbers.numel())}};
}

std::string infer(torch::jit::Module module, const std::string& request) try {
  at::init_num_threads();
  const at::NoGradGuard no_grad;
  std::vector<c10::IValue> arguments;
  const Json json = Json::parse(request);
  for (const Json& input : json.at("inputs")) arguments.emplace_back(to_tensor(input));
  return Json{{"output", to_json(module.forward(arguments))}}.dump();
} catch (const std::exception& error) {
  throw tracefold::Error(tracefold::cause_of(error));  // Without TorchScript's listing of the model's code.
}

std::string counters(const torch::jit::Module& module) {
  const tracefold::Counters now = tracefold::counters(module);
  return Json{{"plans", now.plans},         {"plans_made", now.plans_made},   {"hits", now.hits},
              {"fallbacks", now.fallbacks}, {"arena_bytes", now.arena_bytes}, {"weight_bytes", now.weight_bytes}}
      .dump();
}

// One call with the shapes that the file recorded. Real requests would verify the result better.
std::vector<tracefold::Example> examples_for(const torch::jit::Module& module) {
  const auto recorded = module.retrieve_traced_inputs();
  if (!recorded.contains("forward")) return {};
  tracefold::Example example;
  for (const c10::IValue& like : recorded.at("forward").vec())
    example.emplace_back(at::ones(like.toTensor().sizes(), like.toTensor().scalar_type()));
  return {example};
}

}  // namespace

Model prepare(const ModelSettings& settings) {
  at::set_num_threads(settings.threads);
  const tracefold::PassManager manager(settings.config.empty() ? tracefold::Config()
                                                               : tracefold::Config::from_file(settings.config));
  const torch::jit::Module original = tracefold::load(settings.path);
  const torch::jit::Module fast = manager.run(original, {.examples = examples_for(original), .calibrate = false});
  tracefold::warm_up(fast, settings.warm_up);
  return {[fast](const std::string& request) { return infer(fast, request); }, [fast] { return counters(fast); }};
}

}  // namespace server
