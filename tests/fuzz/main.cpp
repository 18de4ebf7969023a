#include <tracefold/core/support/error.h>

#include "fuzz/targets.h"

#include <cstdint>
#include <cstdlib>

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const char* const name =
      std::getenv("TRACEFOLD_FUZZ");  // NOLINT(concurrency-mt-unsafe): nothing sets any.
  static const auto target = tracefold::fuzz::find_target(name != nullptr ? name : "");
  try {
    target({reinterpret_cast<const char*>(bytes), size});
  } catch (const tracefold::Error&) {
    return 0;
  }
  return 0;
}
