// What a program like the command needs beside tracefold.h and plugin.h. docs/library.md lists it.
#pragma once

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/support/cores.h>
#include <tracefold/core/support/files.h>
#include <tracefold/core/support/zip.h>
#include <tracefold/core/text/input_shape.h>
#include <tracefold/core/text/names.h>
#include <tracefold/device.h>
#include <tracefold/models.h>
