// A graph as a file: its text in NAME.graph, and its tensors beside it in NAME.tensors.
#pragma once

#include <tracefold/core/ir/graph.h>

#include <torch/csrc/jit/api/module.h>

#include <filesystem>

namespace tracefold {

void write_graph_file(const Graph& graph, const std::filesystem::path& path);
Graph read_graph_file(const std::filesystem::path& path);

/// A module whose `forward` runs the graph op by op. Several outputs become a tuple.
torch::jit::Module module_from(const Graph& graph);

}  // namespace tracefold
