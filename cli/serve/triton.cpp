// Writes a model's folder in a repository of Triton's, for its Python backend.
#include <tracefold/tools.h>
#include <tracefold/tracefold.h>

#include "../commands.h"

#include <fmt/ranges.h>

#include <iostream>

namespace tracefold::cli {
namespace {

namespace fs = std::filesystem;

// In Protocol Buffers' text format, with an octal escape for quotes, backslashes and all that is not printable
// ASCII.
std::string proto_string(std::string_view text) {
  std::string escaped;
  for (const unsigned char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    escaped += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\{:03o}", letter);
  }
  return '"' + escaped + '"';
}

// With batches, Triton leaves out the first axis. It has no tensors without axes, so those get one of size 1.
std::string declared(std::string_view role, const TensorInfo& tensor, bool has_batches) {
  if (tensor.datatype.empty() || !tensor.shape)
    fail("the dtype and the rank of {} are unknown; give --warm-up", tensor.name);
  const std::vector<int64_t> dims(tensor.shape->begin() + (has_batches ? 1 : 0), tensor.shape->end());
  return fmt::format("{} {{ name: {} data_type: TYPE_{} dims: {}{} }}\n", role, proto_string(tensor.name),
                     tensor.datatype, dims.empty() ? std::vector<int64_t>{1} : dims,
                     tensor.is_optional ? " optional: true" : "");
}

std::string triton_config(const Service& service, const Arguments& arguments) {
  constexpr int kMostRows = 256;  // Triton refuses a request with more.
  const auto has_rows = [](const TensorInfo& tensor) { return tensor.shape && tensor.shape->size() > 1; };
  const bool are_all_matrices =
      std::ranges::all_of(service.inputs(), has_rows) && std::ranges::all_of(service.outputs(), has_rows);
  std::string why_apart = service.batcher().why_apart();
  if (why_apart.empty() && !are_all_matrices) why_apart = "Triton batches only tensors of two or more axes";
  const bool has_batches = why_apart.empty();
  if (!has_batches) std::cerr << "tracefold: warning: calls are not joined, since " << why_apart << '\n';

  std::string text = fmt::format("backend: \"python\"\nmax_batch_size: {}\n{}", has_batches ? kMostRows : 0,
                                 has_batches ? "dynamic_batching {}\n" : "");
  for (const TensorInfo& input : service.inputs()) text += declared("input", input, has_batches);
  for (const TensorInfo& output : service.outputs()) text += declared("output", output, has_batches);
  text += "instance_group { kind: KIND_CPU count: 1 }\n";
  const auto setting = [&](std::string_view key, const std::string& value) {
    text += fmt::format("parameters {{ key: \"{}\" value {{ string_value: {} }} }}\n", key, proto_string(value));
  };
  if (arguments.threads) setting("threads", std::to_string(*arguments.threads));
  setting("warm_up", fmt::to_string(fmt::join(arguments.serving.warm_up, " ")));
  return text;
}

}  // namespace

int triton(const Arguments& arguments) {
  const std::string& name = arguments.serving.name;
  const torch::jit::Module module = load(arguments.model);
  const std::string config =
      triton_config(Service(module, {.name = name, .warm_up = arguments.serving.warm_up}), arguments);
  const fs::path folder = fs::path(arguments.output) / name;
  if (fs::exists(folder)) fail("{} exists; remove it, or choose another --name", folder.string());

  // Triton passes over a hidden folder, so it never sees half of a model.
  const fs::path partial = fs::path(arguments.output) / fmt::format(".{}.{}", name, getpid());
  try {
    fs::create_directories(partial / "1");
    write_file(partial / "config.pbtxt", config);
    write_file(partial / "1/model.py", "from tracefold.triton import TritonPythonModel\n");
    save(module, partial / "1/module.pt");
    fs::rename(partial, folder);
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
  std::cout << fmt::format("Wrote {}; run tritonserver --model-repository={}\n", folder.string(), arguments.output);
  return kDone;
}

}  // namespace tracefold::cli
