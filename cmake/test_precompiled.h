// The heavy headers of the tests.
#pragma once

#include "jit_precompiled.h"

#include <gtest/gtest.h>
