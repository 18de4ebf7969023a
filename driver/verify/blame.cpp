#include <tracefold/driver/verify/blame.h>

#include <tracefold/bindings/torchscript/graph_file.h>
#include <tracefold/bindings/torchscript/import.h>
#include <tracefold/core/support/files.h>
#include <tracefold/driver/optimize.h>

#include <torch/csrc/jit/serialization/pickle.h>

#include <ranges>

namespace tracefold {
namespace {

void write_reproducer(const torch::jit::Module& module, const Config& config, const std::vector<Example>& examples,
                      const std::filesystem::path& folder) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error); error)
    fail("{}: cannot create the folder: {}", folder.string(), error.message());
  for (const Method& method : import_module(module, examples).methods) {
    if (method.schema.name() == "forward") write_graph_file(method.graph, folder / "model.graph");
  }
  write_file(folder / "config.json", config.to_json());
  const c10::impl::GenericList calls(c10::AnyType::get());
  for (const Example& example : examples) calls.push_back(c10::ivalue::Tuple::create(example));
  const std::vector<char> bytes = torch::jit::pickle_save(calls);
  write_file(folder / "examples.pt", std::string_view(bytes.data(), bytes.size()));
}

}  // namespace

VerificationError blame(const torch::jit::Module& module, const Config& config,
                        const std::vector<Example>& examples, Calibration& calibration,
                        const std::vector<Rewrite>& rewrites, const std::string& failure,
                        const std::function<void()>& poll) {
  // The portable target keeps the runtime's kernels out of the question.
  const auto agrees_after = [&](size_t count) {
    if (poll) poll();
    Report report;
    Pipeline pipeline(config, report);
    pipeline.limit_rewrites(count);
    Model model = import_module(module, examples);
    rewrite_model(model, pipeline, calibration, report);
    const torch::jit::Module portable =
        finish_model(std::move(model), module, *make_backend({.target = Target::Portable}), report);
    return !compare(module, portable, examples, config.tolerance, poll).failure(config);
  };

  Rewrite culprit;
  std::string cause;
  if (!agrees_after(0)) {
    cause = "It differs with no rewrite at all, so the module may not be deterministic";
  } else if (config.target == Target::Cpu && agrees_after(rewrites.size())) {
    cause = "The rewrites are within it, so the cause is the cpu target's kernels; try the portable target";
  } else {
    const auto counts = std::views::iota(size_t{1}, rewrites.size());
    culprit = rewrites.at(std::ranges::partition_point(counts, agrees_after) - counts.begin());
    const Remark& place = culprit.place;
    cause = fmt::format(
        R"(The first rewrite to break it is {} at {}{}; list that path under "keep", or disable the pass)",
        culprit.pass, place.origin, place.line.empty() ? "" : " (" + place.line + ")");
  }
  return {fmt::format("verification failed: {}. {}", failure, cause), culprit,
          [=](const std::filesystem::path& folder) { write_reproducer(module, config, examples, folder); }};
}

}  // namespace tracefold
