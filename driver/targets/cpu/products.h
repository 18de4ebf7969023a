// The layers and matrix products of a method, and why each would be left to ATen.
#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

struct Hindrance {
  std::string reason;
  std::string remedy;
};

struct ProductSite {
  std::string origin;  ///< As a step, or TorchScript's call stack, gives it.
  std::string op;
  int64_t weights = 0;
  std::optional<Hindrance> hindrance;  ///< Nothing if a kernel should take it.
};

/// Whether all its constants are.
bool is_on_cpu(const Graph& graph);
/// For a graph that is yet to be partitioned.
std::vector<ProductSite> list_products(const Graph& graph);
Hindrance hindrance_of_dtype(c10::ScalarType dtype);
Hindrance hindrance_of_op(std::string_view op);

}  // namespace tracefold
