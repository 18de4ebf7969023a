#include <tracefold/core/text/names.h>

#include <tracefold/core/support/strings.h>

#include <fmt/ranges.h>

#include <array>
#include <vector>

namespace tracefold {
namespace {

struct DtypeNames {
  c10::ScalarType dtype;
  std::string_view name;
  std::string_view others;
};

constexpr std::array<DtypeNames, 12> kDtypes{{
    {at::kFloat, "f32", "float32 float"},
    {at::kDouble, "f64", "float64 double"},
    {at::kHalf, "f16", "float16 half"},
    {at::kBFloat16, "bf16", "bfloat16"},
    {at::kLong, "i64", "int64 long"},
    {at::kInt, "i32", "int32 int"},
    {at::kShort, "i16", "int16 short"},
    {at::kChar, "i8", "int8"},
    {at::kByte, "u8", "uint8"},
    {at::kBool, "bool", ""},
    {at::kComplexFloat, "c64", "complex64"},
    {at::kComplexDouble, "c128", "complex128"},
}};

std::vector<std::pair<std::string_view, c10::TypePtr>> simple_types() {
  return {{"tensor", c10::TensorType::get()}, {"int", c10::IntType::get()},
          {"float", c10::FloatType::get()},   {"bool", c10::BoolType::get()},
          {"number", c10::NumberType::get()}, {"str", c10::StringType::get()},
          {"none", c10::NoneType::get()},     {"device", c10::DeviceObjType::get()}};
}

std::string_view container_name(const c10::Type& type) {
  switch (type.kind()) {
    case c10::TypeKind::ListType:
      return "list";
    case c10::TypeKind::OptionalType:
      return "optional";
    case c10::TypeKind::DictType:
      return "dict";
    case c10::TypeKind::TupleType:
      return "tuple";
    default:
      return {};
  }
}

}  // namespace

std::string dtype_name(c10::ScalarType dtype) {
  for (const DtypeNames& known : kDtypes) {
    if (known.dtype == dtype) return std::string(known.name);
  }
  return c10::toString(dtype);
}

std::optional<c10::ScalarType> find_dtype(std::string_view name) {
  for (const DtypeNames& known : kDtypes) {
    if (name == known.name || is_among(name, known.others)) return known.dtype;
  }
  for (int number = 0; number < static_cast<int>(c10::ScalarType::Undefined); ++number) {
    if (name == c10::toString(static_cast<c10::ScalarType>(number))) return static_cast<c10::ScalarType>(number);
  }
  return std::nullopt;
}

std::optional<std::string> type_name(const c10::Type& type) {
  for (const auto& [name, known] : simple_types()) {
    if (known->kind() == type.kind()) return std::string(name);
  }
  if (container_name(type).empty()) return std::nullopt;
  std::vector<std::string> parameters;
  for (const c10::TypePtr& inner : type.containedTypes()) {
    const auto name = type_name(*inner);
    if (!name) return std::nullopt;
    parameters.push_back(*name);
  }
  return fmt::format("{}<{}>", container_name(type), fmt::join(parameters, ", "));
}

c10::TypePtr find_simple_type(std::string_view name) {
  for (const auto& [known, type] : simple_types()) {
    if (known == name) return type;
  }
  return nullptr;
}

std::string facts_text(const Facts& facts, const Shape* example) {
  if (!facts.is_tensor()) return type_name(*facts.type).value_or(quote(facts.type->annotation_str()));
  if (!facts.dtype && facts.shape.open && facts.shape.dims.empty()) return "tensor";
  std::vector<std::string> dims;
  if (facts.shape.open) dims.emplace_back("...");
  for (int64_t axis = -facts.shape.min_rank(); axis < 0; ++axis) {
    if (is_number(facts.shape.at(axis))) {
      dims.push_back(std::to_string(facts.shape.at(axis)));
    } else {
      dims.push_back(example != nullptr && is_number(example->at(axis)) ? fmt::format("?={}", example->at(axis))
                                                                        : "?");
    }
  }
  return fmt::format("{}[{}]", facts.dtype ? dtype_name(*facts.dtype) : "tensor", fmt::join(dims, ", "));
}

}  // namespace tracefold
