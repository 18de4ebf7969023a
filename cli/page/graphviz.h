#pragma once

#include "../output.h"

namespace tracefold::cli {

/// Has Graphviz's `dot` lay out several graphs, and returns its JSON for each. Throws an Error if it is not there.
std::vector<Json> run_dot(const std::string& graphs);

}  // namespace tracefold::cli
