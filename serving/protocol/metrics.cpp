#include <tracefold/serving/protocol/metrics.h>

namespace tracefold::serving {

void Metrics::count(int status, double seconds) {
  const std::scoped_lock lock(mutex_);
  ++by_status_[status];
  if (status != 200) return;
  seconds_ += seconds;
  for (size_t i = 0; i < kBounds.size(); ++i) within_bounds_.at(i) += seconds <= kBounds.at(i) ? 1 : 0;
}

std::string Metrics::text(const std::string& model, const BatchCounters& batches, const Counters& runtime) const {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP tracefold_{0} {1}\n# TYPE tracefold_{0} {2}\n", name, help, type);
  };
  const auto sample = [&](std::string_view name, auto value, std::string_view labels = "") {
    text += fmt::format("tracefold_{}{{model=\"{}\"{}}} {}\n", name, model, labels, value);
  };
  const auto single = [&](std::string_view name, int64_t value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    sample(name, value);
  };

  const std::scoped_lock lock(mutex_);
  declare("requests_total", "counter", "Requests for inference, by their HTTP status.");
  for (const auto& [status, count] : by_status_)
    sample("requests_total", count, fmt::format(",status=\"{}\"", status));
  declare("request_seconds", "histogram", "The time from a whole request to its answer, for those that succeed.");
  for (size_t i = 0; i < kBounds.size(); ++i)
    sample("request_seconds_bucket", within_bounds_.at(i), fmt::format(",le=\"{}\"", kBounds.at(i)));
  sample("request_seconds_bucket", by_status_.at(200), ",le=\"+Inf\"");
  sample("request_seconds_sum", seconds_);
  sample("request_seconds_count", by_status_.at(200));
  single("waiting_calls", batches.waiting, "Calls in the queue.");
  single("runs_total", batches.runs, "Calls of the module.");
  single("joined_calls_total", batches.joined_calls, "Calls that shared a run with others.");
  single("failed_joins_total", batches.failed_joins, "Joined runs after which each call ran again by itself.");
  single("plans", runtime.plans, "Plans that the module holds.");
  single("plans_made_total", runtime.plans_made, "Plans that it has made.");
  single("arena_bytes", runtime.arena_bytes, "Working memory that it keeps.");
  single("weight_bytes", runtime.weight_bytes, "Its packed weights.");
  return text;
}

}  // namespace tracefold::serving
