#include <tracefold/core/text/text.h>

#include "job.h"

namespace tracefold::cli {

int show(const Arguments& arguments) {
  const Job job(arguments);
  job.try_examples();
  const bool wants_import = arguments.after == "import";
  const std::string wanted = arguments.after.empty() || wants_import ? "" : find_pass(arguments.after).name;
  std::vector<std::pair<const Graph*, std::string>> methods;
  const auto keep = [&](const Graph& graph, bool replaces) {
    const auto known = std::ranges::find(methods, &graph, &std::pair<const Graph*, std::string>::first);
    if (known != methods.end() && !replaces) return;
    std::string& text = known != methods.end() ? known->second : methods.emplace_back(&graph, "").second;
    text = arguments.format == "dot" ? print_dot(graph) : print(graph).text;
  };
  Hooks hooks;
  if (wants_import) {
    hooks.before_pass = [&](const std::string& /*pass*/, const Graph& graph) { keep(graph, false); };
  } else {
    hooks.after_pass = [&](const std::string& pass, const Graph& graph) {
      if (wanted.empty() || pass == wanted) keep(graph, true);
    };
  }
  job.optimize({.verify = false, .hooks = hooks});
  if (methods.empty()) fail("{} did not run; list it under --passes", wanted.empty() ? "a pass" : wanted);
  for (const auto& [graph, text] : methods) fmt::print("{}", text);
  return kDone;
}

}  // namespace tracefold::cli
