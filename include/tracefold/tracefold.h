// All that a program needs to optimize, check, save, profile and serve a module. To write a pass, see plugin.h.
#pragma once

#include <tracefold/batcher.h>
#include <tracefold/compare.h>
#include <tracefold/core/support/version.h>
#include <tracefold/files.h>
#include <tracefold/generator.h>
#include <tracefold/pass_manager.h>
#include <tracefold/profile.h>
#include <tracefold/service.h>
#include <tracefold/serving.h>

#include <torch/csrc/jit/serialization/import.h>  // torch::jit::load
