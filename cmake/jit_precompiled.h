// The heavy headers of the files that handle TorchScript modules.
#pragma once

#include "aten_precompiled.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/serialization/import.h>
