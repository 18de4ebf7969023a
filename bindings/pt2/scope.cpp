#include <tracefold/bindings/pt2/scope.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

namespace tracefold::pt2 {
namespace {

// Kinds such as `as_ints` are lists of `as_int`.
bool is_list(std::string_view kind) { return kind.ends_with('s'); }

}  // namespace

void Scope::define(const Emitter& emitter, const Json& argument, Value* value) {
  const auto [kind, content] = Choice(argument);
  if (kind == "as_tensors") {
    if (!value->facts().type->isSubtypeOf(*c10::ListType::ofTensors())) fail("its result is not a list of tensors");
    const Expr* pieces = emitter.emit(Op::Unpack, {value}, {list_in(content).size(), c10::TensorType::get()});
    for (size_t i = 0; i < content.size(); ++i) values_[content[i].at("name")] = pieces->results()[i];
  } else if (kind == "as_tensor") {
    values_[content.at("name")] = value;
  } else if (content.contains("as_name")) {
    values_[content.at("as_name")] = value;
  } else if (content.contains("as_tensor")) {
    define(emitter, content, value);
  }
}

Value* Scope::find(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) fail("the archive is damaged: {} is read before it is made", quote(name));
  return found->second;
}

Value* Scope::read(const Emitter& emitter, const Json& argument, const c10::TypePtr& element_type) const {
  const auto [kind, content] = Choice(argument);
  if (!is_list(kind)) return read_one(emitter, kind, content);
  if (element_type == nullptr) fail("a list is not supported in this place");
  Values elements = read_elements(emitter, argument);
  for (Value*& element : elements)
    element = element_type == c10::FloatType::get() ? emitter.to_real(element) : element;
  return emitter.list(std::move(elements), element_type);
}

Values Scope::read_elements(const Emitter& emitter, const Json& argument) const {
  const auto [kind, content] = Choice(argument);
  Values elements;
  for (const Json& element : list_in(content))
    elements.push_back(read_one(emitter, std::string_view(kind).substr(0, kind.size() - 1), element));
  return elements;
}

Value* Scope::read_one(const Emitter& emitter, std::string_view kind, const Json& value) const {
  if (kind == "as_tensor") return find(value.at("name"));
  if (kind == "as_name") return find(value);
  if (is_among(kind, "as_sym_int as_sym_float as_sym_bool as_optional_tensor")) return read(emitter, value);
  if (kind == "as_none") return emitter.graph->none();
  if (kind == "as_bool") return emitter.constant(value.get<bool>());
  if (kind == "as_int") return emitter.constant(integer_in(value));
  if (kind == "as_float") return emitter.constant(real_in(value));
  if (kind == "as_complex")
    return emitter.constant(c10::complex(real_in(value.at("real")), real_in(value.at("imag"))));
  if (kind == "as_string") return emitter.constant(value.get<std::string>());
  if (kind == "as_scalar_type") return emitter.constant(dtype_in(value));
  if (kind == "as_layout") return emitter.constant(layout_in(value));
  if (kind == "as_memory_format") return emitter.constant(memory_format_in(value));
  if (kind == "as_device") return emitter.constant(device_in(value));
  fail("an argument of the kind {} is not supported", kind);
}

}  // namespace tracefold::pt2
