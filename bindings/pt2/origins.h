#pragma once

#include <tracefold/bindings/pt2/archive.h>
#include <tracefold/core/ir/origin.h>

#include <set>

namespace tracefold::pt2 {

/// Names nodes as a trace of the same model would, so that one `keep` serves both.
class Origins {
 public:
  explicit Origins(const Json& graph_module);

  Origin of(const Json& node) const;

 private:
  std::set<std::string> parents_{""};  // The paths of the modules that have children.
};

}  // namespace tracefold::pt2
