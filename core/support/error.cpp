#include <tracefold/core/support/error.h>

#include <c10/util/Exception.h>

#include <algorithm>
#include <string_view>

namespace tracefold {

std::string cause_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
  // The TorchScript interpreter puts the cause last, after its tracebacks.
  if (text.find("Traceback of TorchScript") != std::string_view::npos) {
    for (const std::string_view marker : {"Error: ", "Exception: "}) {
      if (const size_t at = text.rfind(marker); at != std::string_view::npos) {
        text.remove_prefix(at + marker.size());
        break;
      }
    }
  }
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace tracefold
