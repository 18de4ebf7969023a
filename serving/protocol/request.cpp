#include <tracefold/serving/protocol/request.h>

#include <tracefold/serving/protocol/datatypes.h>

#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>
#include <nlohmann/json.hpp>

#include <charconv>
#include <set>

namespace tracefold::serving {
namespace {

// It is parsed and freed without recursion, at any depth. Copying or printing it would recurse, so nothing here
// does.
using RequestJson = nlohmann::json;

constexpr int kMostAxes = 16;

// Null if it is absent, or null itself.
const RequestJson* member(const RequestJson& object, const char* key, RequestJson::value_t type) {
  if (!object.is_object()) fail("expected a JSON object with \"{}\", not {}", key, object.type_name());
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return nullptr;
  if (found->type() != type) {
    fail("\"{}\" must be {}", key,
         type == RequestJson::value_t::number_unsigned ? "a count"
                                                       : fmt::format("a JSON {}", RequestJson(type).type_name()));
  }
  return &*found;
}

const RequestJson& required(const RequestJson& object, const char* key, RequestJson::value_t type) {
  const RequestJson* found = member(object, key, type);
  if (found == nullptr) fail("\"{}\" is missing", key);
  return *found;
}

const RequestJson* parameter(const RequestJson& object, const char* key, RequestJson::value_t type) {
  const RequestJson* parameters = member(object, "parameters", RequestJson::value_t::object);
  if (parameters == nullptr) return nullptr;
  for (const char* extension : {"shared_memory_region", "classification"}) {
    if (parameters->contains(extension))
      fail("the parameter {} belongs to an extension that this server lacks", extension);
  }
  return member(*parameters, key, type);
}

bool flag(const RequestJson& object, const char* key, bool otherwise) {
  const RequestJson* found = parameter(object, key, RequestJson::value_t::boolean);
  return found != nullptr ? found->get<bool>() : otherwise;
}

std::vector<int64_t> sizes_from(const RequestJson& shape) {
  constexpr uint64_t kLargest = uint64_t{1} << 40U;
  if (shape.size() > kMostAxes) fail("its shape has more than {} axes", kMostAxes);
  uint64_t product = 1;
  for (const RequestJson& size : shape) {
    if (!size.is_number_unsigned()) fail("its shape must have whole numbers from 0 on");
    if (c10::mul_overflows(product, std::max<uint64_t>(size.get<uint64_t>(), 1), &product) || product > kLargest)
      fail("its shape is too large");
  }
  // No bytes of the request would bound what the model then makes of the other sizes.
  constexpr uint64_t kLargestEmpty = uint64_t{1} << 20U;
  if (product > kLargestEmpty && std::ranges::count(shape, RequestJson(0)) > 0) fail("its shape is too large");
  return shape.get<std::vector<int64_t>>();
}

template <class Number>
Number number_from(const RequestJson& element) {
  if constexpr (std::is_same_v<Number, bool>) {
    if (element.is_boolean()) return element.get<bool>();
  } else if constexpr (std::is_floating_point_v<Number>) {
    if (element.is_number()) return element.get<Number>();
  } else if (element.is_number_unsigned()
                 ? std::in_range<Number>(element.get<uint64_t>())
                 : element.is_number_integer() && std::in_range<Number>(element.get<int64_t>())) {
    return element.get<Number>();
  }
  fail("its datatype cannot hold {}",
       element.is_number() || element.is_boolean() ? element.dump() : element.type_name());
}

// The data is flat, or nested as the shape is.
template <class Number>
void read_numbers(const RequestJson& data, c10::IntArrayRef sizes, c10::SmallVector<Number>& numbers) {
  const bool is_nested = !data.empty() && data.front().is_array() && sizes.size() > 1;
  const int64_t expected = is_nested ? sizes.front() : c10::multiply_integers(sizes);
  if (!data.is_array() || std::ssize(data) != expected)
    fail("its data has {} elements where its shape calls for {}", data.size(), expected);
  for (const RequestJson& element : data) {
    if (is_nested) {
      read_numbers(element, sizes.slice(1), numbers);
    } else {
      numbers.push_back(number_from<Number>(element));
    }
  }
}

template <class Number>
at::Tensor tensor_of(const RequestJson& data, c10::IntArrayRef sizes) {
  c10::SmallVector<Number> numbers;
  read_numbers(data, sizes, numbers);
  at::Tensor tensor = at::empty(sizes, c10::CppTypeToScalarType<Number>::value);
  std::ranges::copy(numbers, static_cast<Number*>(tensor.data_ptr()));
  return tensor;
}

at::Tensor from_json(const RequestJson& data, c10::IntArrayRef sizes, c10::ScalarType dtype) {
  if (dtype == at::kBool) return tensor_of<bool>(data, sizes);
  if (dtype == at::kUInt64) return tensor_of<uint64_t>(data, sizes);
  const bool is_floating = c10::isFloatingType(dtype);
  const at::Tensor wide = is_floating ? tensor_of<double>(data, sizes) : tensor_of<int64_t>(data, sizes);
  at::Tensor tensor = wide.to(dtype);
  if (is_floating ? tensor.isinf().any().item<bool>() : !tensor.to(at::kLong).equal(wide))
    fail("its data has a number outside the range of {}", datatype_name(dtype));
  return tensor;
}

at::Tensor from_bytes(std::string_view& unread, uint64_t count, c10::IntArrayRef sizes, c10::ScalarType dtype) {
  const uint64_t expected = c10::multiply_integers(sizes) * c10::elementSize(dtype);
  if (count != expected) fail("its binary_data_size is {}, where its shape calls for {}", count, expected);
  if (count > unread.size()) fail("it needs {} bytes, and only {} are left after the JSON", count, unread.size());
  at::Tensor tensor = at::empty(sizes, dtype == at::kBool ? at::kByte : dtype);
  std::ranges::copy(unread.substr(0, count), static_cast<char*>(tensor.data_ptr()));
  unread.remove_prefix(count);
  return tensor.to(dtype);
}

std::pair<std::string, at::Tensor> read_input(const RequestJson& input, std::string_view& unread) {
  using enum RequestJson::value_t;
  const auto name = required(input, "name", string).get<std::string>();
  try {
    const std::vector<int64_t> sizes = sizes_from(required(input, "shape", array));
    const c10::ScalarType dtype = dtype_named(required(input, "datatype", string).get<std::string>());
    const RequestJson* bytes = parameter(input, "binary_data_size", number_unsigned);
    if (bytes == nullptr) return {name, from_json(required(input, "data", array), sizes, dtype)};
    if (input.contains("data")) fail("it has both data and a binary_data_size");
    return {name, from_bytes(unread, bytes->get<uint64_t>(), sizes, dtype)};
  } catch (const Error& error) {
    fail("the input {}: {}", name, error.what());
  }
}

std::vector<InferRequest::Output> read_outputs(const RequestJson& outputs, bool wants_binary) {
  std::vector<InferRequest::Output> wanted;
  std::set<std::string> names;
  for (const RequestJson& output : outputs) {
    const auto name = required(output, "name", RequestJson::value_t::string).get<std::string>();
    if (!names.insert(name).second) fail("the output {} is asked for twice", name);
    wanted.push_back({name, flag(output, "binary_data", wants_binary)});
  }
  return wanted;
}

size_t json_length(std::string_view body, std::optional<std::string_view> given) {
  if (!given) return body.size();
  size_t length = 0;
  const auto [end, error] = std::from_chars(given->begin(), given->end(), length);
  if (error != std::errc() || end != given->end() || length > body.size())
    fail("{} must be a number from 0 to the body's {} bytes", Service::kHeaderLength, body.size());
  return length;
}

}  // namespace

InferRequest InferRequest::parse(std::string_view body, std::optional<std::string_view> header_length) try {
  using enum RequestJson::value_t;
  const size_t length = json_length(body, header_length);
  const RequestJson json = RequestJson::parse(body.substr(0, length));
  std::string_view unread = body.substr(length);
  InferRequest request;
  for (const RequestJson& input : required(json, "inputs", array))
    request.inputs.push_back(read_input(input, unread));
  if (!unread.empty()) fail("{} bytes after the JSON belong to no input", unread.size());
  if (const RequestJson* id = member(json, "id", string)) request.id = id->get<std::string>();
  request.wants_binary = flag(json, "binary_data_output", false);
  if (const RequestJson* outputs = member(json, "outputs", array))
    request.outputs = read_outputs(*outputs, request.wants_binary);
  return request;
} catch (const RequestJson::exception& error) {
  constexpr size_t kMostLetters = 300;  // It quotes the text that it could not read.
  fail("the request is not valid JSON: {}", std::string_view(error.what()).substr(0, kMostLetters));
}

}  // namespace tracefold::serving
