#include <tracefold/serving/protocol/signature.h>

#include <tracefold/api/whole_graph.h>
#include <tracefold/core/text/input_shape.h>
#include <tracefold/serving.h>
#include <tracefold/serving/protocol/datatypes.h>

#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>
#include <fmt/ranges.h>

namespace tracefold::serving {
namespace {

c10::TypeKind kind_of(const c10::Argument& parameter) {
  const auto optional = parameter.type()->cast<c10::OptionalType>();
  return (optional != nullptr ? optional->getElementType() : parameter.type())->kind();
}

// A number comes as a tensor of one element.
std::optional<at::ScalarType> dtype_of_number(c10::TypeKind kind) {
  if (kind == c10::TypeKind::IntType) return at::kLong;
  if (kind == c10::TypeKind::FloatType) return at::kDouble;
  return kind == c10::TypeKind::BoolType ? std::optional(at::kBool) : std::nullopt;
}

std::optional<c10::IValue> default_of(const c10::Argument& parameter) {
  if (parameter.default_value()) return parameter.default_value();
  return c10::NoneType::get()->isSubtypeOf(*parameter.type()) ? std::optional(c10::IValue()) : std::nullopt;
}

c10::IValue as_argument(const at::Tensor& tensor, const c10::Argument& parameter) {
  const std::optional<at::ScalarType> dtype = dtype_of_number(kind_of(parameter));
  if (!dtype) return tensor;
  if (tensor.numel() != 1 || tensor.scalar_type() == at::kUInt64 || !at::canCast(tensor.scalar_type(), *dtype))
    fail("the input {} must be one number of the datatype {}", parameter.name(), datatype_name(*dtype));
  return tensor.to(*dtype).item();
}

Example example_call(const torch::jit::Module& module, const std::string& shapes) {
  Example call;
  for (const auto text : std::views::split(shapes, ',')) {
    const InputShape shape = InputShape::parse({text.begin(), text.end()});
    call.emplace_back(at::ones(shape.sizes, shape.dtype));
  }
  if (!call.empty()) return call;
  const auto stored = module.retrieve_traced_inputs();
  if (!stored.contains("forward")) fail("the file has no example");
  for (const c10::IValue& like : stored.at("forward").vec())
    call.push_back(like.isTensor() ? at::ones(like.toTensor().sizes(), like.toTensor().scalar_type()) : like);
  return call;
}

TensorInfo info_of(const std::string& name, const at::Tensor& tensor) {
  return {name, std::string(datatype_name(tensor.scalar_type())), std::vector<int64_t>(tensor.dim(), -1)};
}

void collect_outputs(const c10::IValue& value, const std::string& name, NamedTensors& found) {
  const auto inner = [&](const std::string& key, bool is_number) {
    return name.empty() ? (is_number ? "output_" : "") + key : name + "." + key;
  };
  if (value.isTensor() || value.isScalar()) {
    found.emplace_back(
        name.empty() ? "output" : name,
        value.isTensor() ? value.toTensor() : at::scalar_tensor(value.toScalar(), value.toScalar().type()));
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const c10::IValue& key = entry.key();
      collect_outputs(entry.value(), inner(key.isString() ? key.toStringRef() : c10::str(key), !key.isString()),
                      found);
    }
  } else if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<c10::IValue> parts =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (size_t i = 0; i < parts.size(); ++i) collect_outputs(parts[i], inner(std::to_string(i), true), found);
  } else if (!value.isNone()) {
    fail("the model returns a {}, which is no tensor or number", value.tagKind());
  }
}

}  // namespace

Signature::Signature(const torch::jit::Module& module, const std::string& shapes) {
  const auto forward = module.find_method("forward");
  if (!forward) fail("the module has no method forward");
  const std::vector<c10::Argument>& all = forward->function().getSchema().arguments();
  parameters_.assign(all.begin() + 1, all.end());
  for (const c10::Argument& parameter : parameters_) {
    const bool is_optional = default_of(parameter).has_value();
    if (const auto dtype = dtype_of_number(kind_of(parameter))) {
      inputs_.push_back(
          {parameter.name(), std::string(datatype_name(*dtype)), std::vector<int64_t>{1}, is_optional});
    } else if (kind_of(parameter) == c10::TypeKind::TensorType) {
      inputs_.push_back({.name = parameter.name(), .is_optional = is_optional});
    } else if (!is_optional) {
      fail(
          "the argument {} is a {}, but a request has only tensors and numbers; wrap the model in a module that "
          "takes those",
          parameter.name(), parameter.type()->repr_str());
    }
  }
  try {
    learn_from_graph(module);
    learn_from_example(module, shapes);
  } catch (const std::exception& error) {
    why_outputs_are_unknown_ = cause_of(error);
  }
}

void Signature::learn_from_example(const torch::jit::Module& module, const std::string& shapes) {
  const Example call = example_call(module, shapes);
  for (size_t i = 0; i < std::min(call.size(), parameters_.size()); ++i) {
    const auto input = std::ranges::find(inputs_, parameters_[i].name(), &TensorInfo::name);
    if (input == inputs_.end() || !call[i].isTensor()) continue;
    const TensorInfo seen = info_of(input->name, call[i].toTensor());
    input->datatype = seen.datatype;
    if (!input->shape) input->shape = seen.shape;
  }
  const at::NoGradGuard no_grad;
  for (const auto& [name, tensor] : named_outputs(copy_module(module).forward(call)))
    outputs_.push_back(info_of(name, tensor));
}

// The dtypes and the sizes that the module insists on.
void Signature::learn_from_graph(const torch::jit::Module& module) {
  const Graph graph = whole_graph(module);
  for (const Value* value : graph.inputs()) {
    const auto input = std::ranges::find(inputs_, value->name(), &TensorInfo::name);
    if (input == inputs_.end() || !value->facts().is_tensor() || value->shape().open) continue;
    const auto sizes =
        std::views::transform(value->shape().dims, [](Dim dim) { return std::max(dim, kUnknownDim); });
    input->shape.emplace(sizes.begin(), sizes.end());
    if (const std::optional<at::ScalarType> dtype = value->facts().dtype) input->datatype = datatype_name(*dtype);
  }
}

const std::vector<TensorInfo>& Signature::outputs() const {
  if (!why_outputs_are_unknown_.empty())
    fail("the model's outputs are unknown: {}; give the shapes of a call to warm up with",
         why_outputs_are_unknown_);
  return outputs_;
}

Example Signature::arguments(const NamedTensors& given) const {
  const auto names = std::views::transform(inputs_, &TensorInfo::name);
  for (const std::string& name : std::views::keys(given)) {
    if (std::ranges::count(names, name) == 0)
      fail("there is no input {}; the model takes {}", name, fmt::join(names, ", "));
    if (std::ranges::count(std::views::keys(given), name) > 1) fail("the input {} is given twice", name);
  }
  Example call;
  for (const c10::Argument& parameter : parameters_) {
    const auto found = std::ranges::find(given, parameter.name(), &NamedTensors::value_type::first);
    const std::optional<c10::IValue> value =
        found != given.end() ? std::optional(as_argument(found->second, parameter)) : default_of(parameter);
    if (!value) fail("the input {} is missing", parameter.name());
    call.push_back(*value);
  }
  return call;
}

NamedTensors named_outputs(const c10::IValue& result) {
  NamedTensors found;
  collect_outputs(result, "", found);
  return found;
}

}  // namespace tracefold::serving
