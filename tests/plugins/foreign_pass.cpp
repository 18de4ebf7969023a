// What a plug-in that was built for another release does as it is loaded.

#include <tracefold/plugin.h>

namespace tracefold {
namespace {

[[maybe_unused]] const bool kIsOffered = (register_pass({.name = "Foreign"}, "0.0.7"), true);

}  // namespace
}  // namespace tracefold
