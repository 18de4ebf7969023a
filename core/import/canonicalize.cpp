#include <tracefold/core/import/canonicalize.h>

#include <tracefold/core/import/assumptions.h>
#include <tracefold/core/import/branches.h>
#include <tracefold/core/import/functionalize.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/import/idle_observers.h>
#include <tracefold/core/import/layouts.h>
#include <tracefold/core/import/loops.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/import/recognize.h>
#include <tracefold/core/ops/op_info.h>

namespace tracefold {

namespace {

void make_core_ops(Graph& graph) {
  for (Expr* expr : graph.exprs()) {
    if (!decide(graph, *expr)) recognize(graph, *expr);
  }
}

}  // namespace

void canonicalize(std::span<Graph* const> methods) {
  drop_idle_observers(methods);
  for (Graph* graph : methods) {
    pin_shapeless(*graph);
    learn_from_guards(*graph);
    make_core_ops(*graph);
    // What is known of a loop's values follows from its core ops, and decides the tests of ranks in and after it.
    if (std::ranges::count(graph->exprs(), Op::Loop, &Expr::op) > 0) {
      infer_loop_facts(graph->body());
      make_core_ops(*graph);
    }
    simplify_assumptions(*graph);
    pin_read_layouts(*graph);
    functionalize(*graph);
  }
  find_state(methods);
  for (Graph* graph : methods) {
    pin_written_and_shared(*graph);
    pin_reshaped_layouts(*graph);
    insert_owners(*graph);
    infer_facts(*graph);
  }
}

}  // namespace tracefold
