#include "job.h"
#include "output.h"

namespace tracefold::cli {

int check(const Arguments& arguments) {
  const Job job(arguments);
  job.require_examples();
  const Accuracy accuracy = job.compare_with(load(arguments.optimized));
  const auto failure = accuracy.failure(job.config);
  if (const auto doubt = accuracy.warning(job.config); doubt && !failure)
    fmt::print(stderr, "tracefold: warning: {}\n", *doubt);
  if (arguments.json) {
    Json json = to_json(accuracy);
    json["passed"] = !failure;
    print_json(json);
  } else {
    print_accuracy(accuracy);
  }
  if (failure) fmt::print(stderr, "tracefold: {}: {}\n", arguments.optimized, *failure);
  return failure ? kCheckFailed : kDone;
}

}  // namespace tracefold::cli
