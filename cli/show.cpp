#include <tracefold/plugin.h>

#include "job.h"

namespace tracefold::cli {

namespace {

// A config's rules are not registered.
std::string name_of_pass(const std::string& given, const Config& config) {
  return std::ranges::count(PassManager(config).pass_names(), given) > 0 ? given : find_pass(given).name;
}

}  // namespace

int show(const Arguments& arguments) {
  const Job job(arguments);
  job.try_examples();
  const bool wants_import = arguments.after == "import";
  const std::string wanted =
      arguments.after.empty() || wants_import ? "" : name_of_pass(arguments.after, job.config);
  const auto text_of = [&](const Graph& graph) {
    return arguments.format == "dot" ? print_dot(graph) : print(graph).text;
  };

  std::map<const Graph*, std::string> methods;  // They lie in one array, in order.
  std::string before;
  Hooks hooks;
  hooks.before_pass = [&](const std::string& pass, const Graph& graph) {
    if (wants_import && !methods.contains(&graph)) methods[&graph] = text_of(graph);
    if (pass == wanted) before = text_of(graph);
  };
  hooks.after_pass = [&](const std::string& pass, const Graph& graph) {
    if (wants_import || (!wanted.empty() && pass != wanted)) return;
    if (std::string after = text_of(graph); after != before || !methods.contains(&graph))
      methods[&graph] = std::move(after);
  };
  job.optimize({.verify = false, .hooks = hooks});
  if (methods.empty()) fail("{} did not run; list it under --passes", wanted.empty() ? "a pass" : wanted);
  for (const auto& [graph, text] : methods) fmt::print("{}", text);
  return kDone;
}

}  // namespace tracefold::cli
