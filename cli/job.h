#pragma once

#include <tracefold/tracefold.h>

#include "commands.h"

namespace tracefold::cli {

/// What the arguments name, read and checked.
struct Job {
  explicit Job(const Arguments& arguments);

  /// Optimizes the module. Errors name its file.
  torch::jit::Module optimize(RunOptions options) const { return optimize(config, std::move(options)); }
  torch::jit::Module optimize(const Config& with, RunOptions options) const;
  /// Throws an Error unless there are examples.
  void require_examples() const;
  /// Compares a module with the original. Errors name the original's file.
  Accuracy compare_with(const torch::jit::Module& other) const;
  /// Throws an Error if the original rejects the examples, from which the passes would learn wrong facts.
  void try_examples() const { compare_with(module); }

  std::string path;
  Config config;
  torch::jit::ExtraFilesMap extra_files;
  torch::jit::Module module;
  std::vector<Example> examples;
};

}  // namespace tracefold::cli
