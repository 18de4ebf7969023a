// All that a pass needs. docs/writing-a-pass.md shows how to use it.
#pragma once

#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/text/text.h>
#include <tracefold/matcher/pattern_pass.h>
