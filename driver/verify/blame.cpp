#include <tracefold/driver/verify/blame.h>

#include <tracefold/driver/verify/compare.h>

#include <ranges>

namespace tracefold {

Blame blame(const Ends& ends, const Config& config, const std::vector<Example>& examples, Calibration& calibration,
            const std::vector<Rewrite>& rewrites, const std::function<void()>& poll) {
  // The portable target keeps the runtime's kernels out of the question.
  const auto agrees_after = [&](size_t count) {
    if (poll) poll();
    Report report;
    Pipeline pipeline(config, report);
    pipeline.limit_rewrites(count);
    Model model = ends.original->import(examples);
    rewrite_model(model, pipeline, calibration, report);
    const auto portable = finish_model(std::move(model), ends, *make_backend({.target = Target::Portable}), report);
    return !compare(*ends.original, *portable, examples, config.tolerance, poll).failure(config);
  };

  Rewrite culprit;
  std::string cause;
  if (!agrees_after(0)) {
    cause =
        "It differs with no rewrite at all, so the model may not be deterministic, or may keep state outside its "
        "tensors";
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
  return {culprit, cause};
}

}  // namespace tracefold
