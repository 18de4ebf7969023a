#include <tracefold/bindings/torchscript/origins.h>

#include <fmt/format.h>

#include <filesystem>

namespace tracefold {
namespace {

constexpr std::string_view kMarker = "optimized from ";
constexpr std::string_view kSeparator = " at ";

std::string base_name(std::string_view path) { return std::filesystem::path(path).filename().string(); }

std::string text_of(const torch::jit::SourceRange& range) {
  return range.source() != nullptr ? range.text().str() : "";
}

// A trace records the Python stack, innermost first, as lines of `file(line): function`.
std::string first_user_frame(std::string_view stack) {
  while (!stack.empty()) {
    const std::string_view frame = stack.substr(0, stack.find('\n'));
    stack.remove_prefix(std::min(frame.size() + 1, stack.size()));
    const size_t close = frame.rfind("): ");
    const size_t open = frame.rfind('(', close);
    if (close == std::string_view::npos || open == std::string_view::npos ||
        frame.find("/torch/") != std::string_view::npos)
      continue;
    return fmt::format("{}:{}", base_name(frame.substr(0, open)), frame.substr(open + 1, close - open - 1));
  }
  return "";
}

}  // namespace

Origin origin_in(const torch::jit::SourceRange& range) {
  const std::string text = text_of(range.findSourceRangeThatGenerated().value_or(range));
  const size_t split = text.rfind(kSeparator);
  if (!text.starts_with(kMarker) || split == std::string::npos || split < kMarker.size()) return {};
  return Origin({text.substr(kMarker.size(), split - kMarker.size()), text.substr(split + kSeparator.size())});
}

Origin origin_of(const torch::jit::Node& node, const std::string& path, bool is_leaf) {
  if (Origin known = origin_in(node.sourceRange()); !known.empty()) return known;
  const torch::jit::SourceRange range =
      node.sourceRange().findSourceRangeThatGenerated().value_or(node.sourceRange());
  const std::string text = text_of(range);
  Source source{path, first_user_frame(text)};
  if (source.line.empty() && text.find("): ") == std::string::npos) {
    if (const auto place = range.file_line_col())
      source.line = fmt::format("{}:{}", base_name(std::get<0>(*place)), std::get<1>(*place));
  }
  if (!is_leaf || path.empty()) source.path = path_of_op(path, node.kind().toUnqualString());
  return Origin(std::move(source));
}

torch::jit::SourceRange range_of(const Origin& origin) {
  if (origin.empty()) return {};
  const std::string text = fmt::format("{}{}{}{}", kMarker, origin.path(), kSeparator, origin.line());
  // Without a file name, TorchScript's interpreter misreads the arguments of a warning.
  return {std::make_shared<torch::jit::Source>(text, "optimized", 1), 0, text.size()};
}

}  // namespace tracefold
