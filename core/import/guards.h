// Code that checks a method's inputs, so that the rest may rely on their facts.
#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Inserts code that raises an error with this message if the condition is true.
void raise_if(Graph& graph, Expr* before, Value* condition, const std::string& message);

/// Inserts code that raises a clear error unless the tensor has the rank, dtype and sizes of `facts`.
void insert_guards(Graph& graph, Expr* before, Value* tensor, const Facts& facts, const std::string& name);

/// The same for each input of a graph, ahead of all else.
void guard_inputs(Graph& graph);

/// Null unless it is a branch that does nothing but raise an error if its condition is true.
const Expr* raise_in(const Expr& branch);

/// Whether the method raises an error unless this size is at most `limit`, as one from `torch.export` does.
bool is_guarded_up_to(const Value& size, int64_t limit);

/// Turns the guards with which a graph begins back into facts of its inputs.
void learn_from_guards(Graph& graph);

}  // namespace tracefold
