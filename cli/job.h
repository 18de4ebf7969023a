#pragma once

#include <tracefold/tools.h>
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
  /// Random inputs say nothing about int8, whose ranges are those of real ones.
  bool can_verify() const { return has_real_examples || config.precision != Precision::Int8; }
  /// Compares a module with the original. Errors name the original's file.
  Accuracy compare_with(const torch::jit::Module& other) const;
  /// Throws an Error if the original rejects the examples, from which the passes would learn wrong facts.
  void try_examples() const { compare_with(module); }

  std::string path;
  Config config;
  torch::jit::ExtraFilesMap extra_files;
  Loaded original;
  torch::jit::Module module;  ///< The original, for all but the passes.
  std::vector<Example> examples;
  bool has_real_examples;
  mutable Ranges ranges;  ///< Each run adds to them, so that the next need not calibrate.
};

}  // namespace tracefold::cli
