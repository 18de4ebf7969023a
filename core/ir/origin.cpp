#include <tracefold/core/ir/origin.h>

#include <tracefold/core/support/strings.h>

#include <algorithm>

namespace tracefold {
namespace {

// Folding a long chain merges at every link; the cap keeps that linear.
constexpr size_t kMostSources = 64;

bool lies_under(std::string_view path, std::string_view glob) {
  // "head.*" covers the operations of `head` itself, too.
  if (glob.ends_with(".*") && glob_matches(glob.substr(0, glob.size() - 2), path)) return true;
  for (size_t end = path.size(); end != std::string_view::npos && end > 0; end = path.rfind('.', end - 1)) {
    if (glob_matches(glob, path.substr(0, end))) return true;
  }
  return false;
}

}  // namespace

std::string path_of_op(const std::string& module, std::string_view op) {
  op.remove_prefix(std::min(op.find_first_not_of('_'), op.size()));
  return module + (module.empty() ? "" : ".") + std::string(op.substr(0, op.find_last_not_of('_') + 1));
}

void Origin::merge(const Origin& other) {
  for (const auto& source : other.sources_) {
    if (sources_.size() == kMostSources) return;
    if (std::ranges::none_of(sources_, [&](const auto& known) { return *known == *source; })) {
      sources_.push_back(source);
    }
  }
}

bool Origin::is_under(std::string_view glob) const {
  return std::ranges::any_of(sources_, [&](const auto& source) { return lies_under(source->path, glob); });
}

}  // namespace tracefold
