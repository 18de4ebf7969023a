#include <tracefold/bindings/pt2/origins.h>

namespace tracefold::pt2 {
namespace {

constexpr auto kNone = std::string_view::npos;

// The stack is `key,path,class;key,path,class`, innermost last. Nodes that export adds have a made-up one.
std::string innermost_module(std::string_view stack) {
  const std::string_view entry = stack.substr(stack.rfind(';') + 1);
  const size_t first = entry.find(',');
  const size_t last = entry.rfind(',');
  return first == last || entry.starts_with("_empty_nn_module_stack")
             ? ""
             : std::string(entry.substr(first + 1, last - first - 1));
}

// The stack has lines of `File "name", line 12, in function`, innermost last.
std::string last_user_frame(std::string_view stack) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  for (size_t start = stack.rfind(kFile); start != kNone; start = (stack = stack.substr(0, start)).rfind(kFile)) {
    const std::string_view frame = stack.substr(start + kFile.size());
    const size_t end = frame.find(kLine);
    const std::string_view file = frame.substr(0, end);
    if (end == kNone || file.starts_with("torch/") || file.starts_with("<eval") || file.find("/torch/") != kNone)
      continue;
    const std::string_view number = frame.substr(end + kLine.size());
    return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), number.substr(0, number.find(',')));
  }
  return "";
}

// `add` for `torch.ops.aten.add_.Tensor`, or for `_operator.add`.
std::string_view short_name(std::string_view target) {
  if (std::ranges::count(target, '.') > 3) target = target.substr(0, target.rfind('.'));
  return target.substr(target.rfind('.') + 1);
}

}  // namespace

Origins::Origins(const Json& graph_module) {
  for (const Json& entry : list_in(graph_module.at("module_call_graph"))) {
    const std::string path = entry.at("fqn");
    for (size_t dot = path.find('.'); dot != kNone; dot = path.find('.', dot + 1))
      parents_.insert(path.substr(0, dot));
  }
}

Origin Origins::of(const Json& node) const {
  const Json& metadata = node.at("metadata");
  const std::string module = innermost_module(metadata.value("nn_module_stack", ""));
  const std::string target = node.at("target");
  return Origin({parents_.contains(module) ? path_of_op(module, short_name(target)) : module,
                 last_user_frame(metadata.value("stack_trace", ""))});
}

}  // namespace tracefold::pt2
