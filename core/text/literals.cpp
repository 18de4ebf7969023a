#include <tracefold/core/text/literals.h>

#include <tracefold/core/support/strings.h>
#include <tracefold/core/text/names.h>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>

namespace tracefold {
namespace {

constexpr int kDeepestType = 32;
constexpr double kMostRandomElements = 1U << 28U;

bool is_integer(std::string_view word) { return word.find_first_not_of("-0123456789") == std::string_view::npos; }

c10::TypePtr read_type(Scanner& scanner, int depth) {
  if (depth > kDeepestType) scanner.reject("the type is nested too deeply");
  const std::string_view name = scanner.word();
  if (c10::TypePtr simple = find_simple_type(name)) return simple;
  std::vector<c10::TypePtr> parameters;
  if (scanner.accept("<")) scanner.list(">", [&] { parameters.push_back(read_type(scanner, depth + 1)); });
  if (name == "tuple") return c10::TupleType::create(parameters);
  if (name == "list" && parameters.size() == 1) return c10::ListType::create(parameters[0]);
  if (name == "optional" && parameters.size() == 1) return c10::OptionalType::create(parameters[0]);
  if (name == "dict" && parameters.size() == 2) return c10::DictType::create(parameters[0], parameters[1]);
  scanner.reject(fmt::format("{} is not a type", quote(name)));
}

int64_t read_size(Scanner& scanner) {
  const int64_t size = scanner.integer();
  if (size < 0) scanner.reject("a size cannot be negative");
  return size;
}

}  // namespace

Facts read_facts(Scanner& scanner, Shape& example) {
  if (scanner.peek_after_word() != '[') return {.type = read_type(scanner, 0)};
  Facts facts{.shape = Shape::of({})};
  if (!scanner.accept_word("tensor")) read_field(scanner, facts.dtype.emplace());
  scanner.expect("[");
  scanner.list("]", [&] {
    if (facts.shape.dims.empty() && scanner.accept("...")) {
      facts.shape.open = true;
    } else if (scanner.accept("?")) {
      facts.shape.dims.push_back(kUnknownDim);
      example.dims.push_back(scanner.accept("=") ? read_size(scanner) : kUnknownDim);
    } else {
      example.dims.push_back(facts.shape.dims.emplace_back(read_size(scanner)));
    }
  });
  example.open = facts.shape.open;
  return facts;
}

void read_field(Scanner& scanner, int64_t& field) { field = scanner.integer(); }
void read_field(Scanner& scanner, double& field) { field = scanner.real(); }
void read_field(Scanner& scanner, std::string& field) { field = scanner.string(); }

void read_field(Scanner& scanner, bool& field) {
  field = scanner.accept_word("true");
  if (!field && !scanner.accept_word("false")) scanner.reject("expected true or false");
}

void read_field(Scanner& scanner, c10::ScalarType& field) {
  const auto dtype = find_dtype(scanner.peek_word());
  if (!dtype) scanner.reject("expected a dtype, such as f32");
  scanner.word();
  field = *dtype;
}

void read_field(Scanner& scanner, Precision& field) {
  field = find_precision(scanner.peek_word()).value_or(Precision::Fp32);
  if (!is_reduced(field)) scanner.reject("expected tf32 or bf16");
  scanner.word();
}

void read_field(Scanner& scanner, Ints& field) {
  field.clear();
  scanner.expect("[");
  scanner.list("]", [&] { field.push_back(scanner.integer()); });
}

ConstantReader::ConstantReader(Scanner& scanner, Graph& graph, std::span<const at::Tensor> tensors)
    : scanner_(&scanner), graph_(&graph), tensors_(tensors), generator_(at::detail::createCPUGenerator(0)) {}

Value* ConstantReader::read() {
  Scanner& scanner = *scanner_;
  if (scanner.peek() == '"') return graph_->constant(scanner.string());
  if (scanner.accept("[")) return graph_->constant(read_list());
  if (scanner.peek_after_word() == '[') return read_tensor();
  if (scanner.accept_word("none")) return graph_->none();
  if (scanner.accept_word("true")) return graph_->constant(true);
  if (scanner.accept_word("false")) return graph_->constant(false);
  if (scanner.accept_word("device")) {
    scanner.expect("(");
    const c10::Device device(scanner.string());
    scanner.expect(")");
    return graph_->constant(device);
  }
  return is_integer(scanner.peek_word()) ? graph_->constant(scanner.integer()) : graph_->constant(scanner.real());
}

c10::IValue ConstantReader::read_list() {
  if (is_integer(scanner_->peek_word())) {
    Ints integers;
    scanner_->list("]", [&] { integers.push_back(scanner_->integer()); });
    return integers;
  }
  std::vector<double> reals;
  scanner_->list("]", [&] { reals.push_back(scanner_->real()); });
  return reals;
}

Value* ConstantReader::read_tensor() {
  Scanner& scanner = *scanner_;
  const bool is_random = scanner.accept_word("random");
  c10::ScalarType dtype = at::kFloat;
  if (!is_random) read_field(scanner, dtype);
  Ints sizes;
  double count = 1;
  scanner.expect("[");
  scanner.list("]", [&] { count *= static_cast<double>(sizes.emplace_back(read_size(scanner))); });

  at::Tensor tensor;
  if (is_random) {
    random_elements_ += count;
    if (!(random_elements_ <= kMostRandomElements)) scanner.reject("the random tensors are too large");
    const at::Tensor range = scanner.peek() == '{' ? read_elements({2}, at::kDouble) : at::tensor({-1.0, 1.0});
    tensor = at::empty(sizes).uniform_(range[0].item<double>(), range[1].item<double>(), generator_);
  } else if (scanner.accept("#")) {
    const int64_t index = scanner.integer();
    if (index < 0 || index >= std::ssize(tensors_))
      scanner.reject(fmt::format("there is no stored tensor {}", index));
    tensor = tensors_[index];
    if (tensor.sizes() != sizes || tensor.scalar_type() != dtype)
      scanner.reject("the stored tensor has another shape or dtype");
  } else {
    tensor = read_elements(sizes, dtype);
  }
  return graph_->constant(tensor, scanner.peek() == '"' ? scanner.string() : "");
}

at::Tensor ConstantReader::read_elements(const Ints& sizes, c10::ScalarType dtype) {
  Ints integers;
  std::vector<double> reals;
  const bool is_real = c10::isFloatingType(dtype);
  scanner_->expect("{");
  scanner_->list("}",
                 [&] { is_real ? reals.push_back(scanner_->real()) : integers.push_back(scanner_->integer()); });
  const at::Tensor flat = is_real ? at::tensor(reals) : at::tensor(integers);
  uint64_t count = 0;
  if (c10::safe_multiplies_u64(sizes, &count) || std::cmp_not_equal(flat.numel(), count))
    scanner_->reject("the number of elements does not fit the shape");
  return flat.to(dtype).reshape(sizes);
}

}  // namespace tracefold
