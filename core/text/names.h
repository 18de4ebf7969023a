// The words for types and dtypes in the text form and on the command line.
#pragma once

#include <tracefold/core/ir/facts.h>

#include <optional>
#include <string>
#include <string_view>

namespace tracefold {

/// `f32`, `i64`, `bool`...
std::string dtype_name(c10::ScalarType dtype);
/// Also takes PyTorch's names, such as `float32` and `long`.
std::optional<c10::ScalarType> find_dtype(std::string_view name);

/// Nothing for a type that the text form lacks, such as a class.
std::optional<std::string> type_name(const c10::Type& type);
/// A type without parameters; null if there is none of this name.
c10::TypePtr find_simple_type(std::string_view name);

/// `f32[?, 3, ?, ?]`, `tensor[..., 8]` or `int`. The sizes of `example` follow the unknown ones, as in `?=224`.
std::string facts_text(const Facts& facts, const Shape* example = nullptr);

}  // namespace tracefold
