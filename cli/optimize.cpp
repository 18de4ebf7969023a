#include <tracefold/tools.h>

#include "job.h"
#include "output.h"
#include "page/page.h"

#include <strings.h>

namespace tracefold::cli {
namespace {

int64_t total(const std::map<std::string, int64_t>& counts) {
  int64_t sum = 0;
  for (const auto& [op, count] : counts) sum += count;
  return sum;
}

bool is_page(const std::filesystem::path& report) {
  const std::filesystem::path extension = report.extension();
  return strcasecmp(extension.c_str(), ".html") == 0 || strcasecmp(extension.c_str(), ".htm") == 0;
}

void check_paths(const Arguments& arguments) {
  std::vector others{arguments.model, arguments.output, arguments.config, arguments.examples};
  for (const std::string& written : {arguments.report, arguments.save_ranges}) {
    for (const std::string& other : others) {
      if (!written.empty() && !other.empty() &&
          std::filesystem::weakly_canonical(other) == std::filesystem::weakly_canonical(written)) {
        fail("{}: the command would overwrite this file; give each file a name of its own", other);
      }
    }
    others.push_back(written);
  }
}

void explain_failure(const Arguments& arguments, const VerificationError& error) {
  fmt::print(stderr, "tracefold: {}: {}\n", arguments.model, error.what());
  if (!error.has_reproducer()) return;
  const std::string folder = arguments.output + ".reproducer";
  try {
    error.write_reproducer(folder);
    std::string plugins;
    for (const std::string& plugin : arguments.plugins) plugins += " --plugin " + plugin;
    fmt::print(stderr,
               "To reproduce: tracefold optimize {0}/model.graph --config {0}/config.json --examples "
               "{0}/examples.pt{1} -o {0}/out.pt\n",
               folder, plugins);
  } catch (const std::exception& why) {
    fmt::print(stderr, "No reproducer was written: {}\n", cause_of(why));
  }
}

}  // namespace

int optimize(const Arguments& arguments) {
  check_paths(arguments);
  const Job job(arguments);
  Report report;
  Accuracy accuracy;
  std::optional<torch::jit::Module> optimized;
  if (arguments.no_verify) job.try_examples();
  const bool wants_page = is_page(arguments.report);
  Page page(job);
  try {
    optimized = job.optimize({.report = &report,
                              .accuracy = &accuracy,
                              .verify = !arguments.no_verify,
                              .hooks = wants_page ? page.hooks() : Hooks()});
  } catch (const VerificationError& error) {
    explain_failure(arguments, error);
  }
  if (!arguments.report.empty())
    write_file(arguments.report, wants_page ? page.render(report, optimized) : report.to_json());
  if (optimized) {
    if (!arguments.save_ranges.empty()) write_file(arguments.save_ranges, job.ranges.to_json());
    save(*optimized, arguments.output, job.extra_files);
    fmt::print("Wrote {}: {} ops became {}.\n", arguments.output, total(report.ops_before),
               total(report.ops_after));
    print_coverage(report, 0);
  }
  if (!report.float_layers.empty())
    fmt::print("Left in float to meet the budget: {}.\n", fmt::join(report.float_layers, ", "));
  if (report.error) {
    print_accuracy(accuracy);
  } else if (optimized && !arguments.no_verify) {
    fmt::print(stderr,
               "tracefold: could not verify the result: {} has no example shapes; give --input or --examples\n",
               arguments.model);
  }
  print_warnings(report);
  return optimized ? kDone : kCheckFailed;
}

}  // namespace tracefold::cli
