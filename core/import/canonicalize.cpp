#include <tracefold/core/import/canonicalize.h>

#include <tracefold/core/import/branches.h>
#include <tracefold/core/import/fake_quantizes.h>
#include <tracefold/core/import/functionalize.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/import/recognize.h>
#include <tracefold/core/ops/op_info.h>

namespace tracefold {

void canonicalize(std::span<Graph* const> methods) {
  drop_idle_observers(methods);
  for (Graph* graph : methods) {
    pin_layouts(*graph);
    for (Expr* expr : graph->exprs()) {
      if (!decide(*graph, *expr)) recognize(*graph, *expr);
    }
    functionalize(*graph);
  }
  find_state(methods);
  for (Graph* graph : methods) {
    pin_memory(*graph);
    infer_facts(*graph);
  }
}

}  // namespace tracefold
