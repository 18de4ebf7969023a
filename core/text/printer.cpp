#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/strings.h>
#include <tracefold/core/text/names.h>
#include <tracefold/core/text/text.h>

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

namespace tracefold {
namespace {

constexpr int64_t kMostInlineElements = 4;

std::string literal(double number) {
  std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}
std::string literal(int64_t number) { return std::to_string(number); }
std::string literal(bool flag) { return flag ? "true" : "false"; }
std::string literal(const std::string& text) { return quote(text); }
std::string literal(c10::ScalarType dtype) { return dtype_name(dtype); }
std::string literal(const Ints& list) { return fmt::format("[{}]", fmt::join(list, ", ")); }

// Any constant but a tensor.
std::optional<std::string> plain_literal(const c10::IValue& constant) {
  if (constant.isNone()) return "none";
  if (constant.isBool()) return literal(constant.toBool());
  if (constant.isInt()) return literal(constant.toInt());
  if (constant.isDouble()) return literal(constant.toDouble());
  if (constant.isString()) return literal(constant.toStringRef());
  if (constant.isDevice()) return fmt::format("device({})", quote(constant.toDevice().str()));
  if (constant.isIntList()) return literal(constant.toIntVector());
  if (!constant.isDoubleList() || constant.toListRef().empty()) return std::nullopt;
  std::vector<std::string> numbers;
  for (const double number : constant.toDoubleVector()) numbers.push_back(literal(number));
  return fmt::format("[{}]", fmt::join(numbers, ", "));
}

std::vector<std::string> fields_of(Attrs attrs) {
  std::vector<std::string> fields;
  const auto add = [&](std::string_view name, const auto& field) {
    fields.push_back(fmt::format("{}={}", name, literal(field)));
  };
  std::visit([&](auto& typed) { typed.fields(add); }, attrs);
  return fields;
}

// The attributes that `parse` assumes when none are written.
Attrs implied_attrs(const Expr& expr) {
  if (expr.op() != Op::Conv || !expr.operand(1)->shape().rank()) return info(expr.op()).attrs;
  const size_t rank = expr.attrs<ConvAttrs>().stride.size();
  return ConvAttrs{Ints(rank, 1), Ints(rank), Ints(rank), Ints(rank, 1), Ints(rank)};
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(&graph) {}

  GraphText run() && {
    printed_.text = fmt::format("version {}\ngraph", kGraphTextVersion);
    print_block(graph_->body(), "");
    printed_.text += '\n';
    return std::move(printed_);
  }

 private:
  std::string definitions(const Values& values) {
    std::vector<std::string> parts;
    for (const Value* value : values) {
      const bool is_word =
          !value->name().empty() && std::isalpha(static_cast<unsigned char>(value->name()[0])) != 0 &&
          std::ranges::all_of(value->name(), [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
      names_[value] = "%" + (is_word ? value->name() : std::to_string(names_.size()));
      const auto example = graph_->example_shapes().find(value);
      std::string& part = parts.emplace_back(names_[value] + ": ");
      part += facts_text(value->facts(), example != graph_->example_shapes().end() ? &example->second : nullptr);
      Pins(value->pins()).fields([&](std::string_view name, bool is_set) {
        if (is_set) part += fmt::format(" !{}", name);
      });
    }
    return fmt::to_string(fmt::join(parts, ", "));
  }

  std::string tensor_literal(const Value& value, bool may_inline) {
    const at::Tensor& tensor = value.tensor();
    std::string text = facts_text(Facts::of(tensor));
    const c10::ScalarType dtype = tensor.scalar_type();
    if (may_inline && tensor.is_cpu() && tensor.numel() <= kMostInlineElements && value.name().empty() &&
        (dtype == at::kFloat || dtype == at::kDouble || dtype == at::kLong)) {
      std::vector<std::string> elements;
      const at::Tensor flat = tensor.flatten();
      for (int64_t i = 0; i < flat.numel(); ++i) elements.push_back(plain_literal(flat[i].item()).value_or(""));
      return fmt::format("{}{{{}}}", text, fmt::join(elements, ", "));
    }
    const auto [entry, is_new] = stored_.try_emplace(&value, stored_.size());
    if (is_new) printed_.tensors.push_back(tensor);
    return fmt::format("{}#{}{}", text, entry->second, value.name().empty() ? "" : " " + quote(value.name()));
  }

  std::vector<std::string> operands(const Expr& expr) {
    std::vector<std::string> parts;
    for (const Value* value : expr.operands()) {
      if (!value->is_constant()) {
        parts.push_back(names_.at(value));
      } else if (value->is_constant_tensor()) {
        parts.push_back(tensor_literal(*value, expr.op() != Op::Attribute));
      } else {
        parts.push_back(plain_literal(value->constant())
                            .value_or(fmt::format("object({})", quote(value->facts().type->annotation_str()))));
      }
    }
    return parts;
  }

  void print_expr(const Expr& expr, const std::string& indent) {
    std::vector<std::string> arguments = operands(expr);
    const std::vector<std::string> implied = fields_of(implied_attrs(expr));
    for (const std::string& field : fields_of(expr.attrs())) {
      if (std::ranges::count(implied, field) == 0) arguments.push_back(field);
    }
    if (is_reduced(expr.precision())) arguments.push_back(fmt::format("precision={}", name_of(expr.precision())));
    std::string name = expr.op() == Op::Fused ? "fused" : op_name(expr);
    if (expr.callee() != nullptr) name = expr.callee()->qualified_name();
    const std::string results = definitions(expr.results());
    printed_.text += fmt::format("{}{}{}{}({})", indent, results, results.empty() ? "" : " = ", name,
                                 fmt::join(arguments, ", "));
    for (const Block* block : expr.blocks()) {
      printed_.text += ' ';
      print_block(*block, indent);
    }
    std::string_view separator = " @ ";
    for (const auto& source : expr.origin().sources()) {
      printed_.text += fmt::format("{}{}", std::exchange(separator, ", "), quote(source->path));
      if (!source->line.empty()) printed_.text += " " + quote(source->line);
    }
    printed_.text += '\n';
  }

  void print_block(const Block& block, const std::string& indent) {
    printed_.text += fmt::format("({}) {{\n", definitions(block.inputs()));
    for (const Expr* expr : block.exprs()) print_expr(*expr, indent + "  ");
    printed_.text += fmt::format("{0}  return {1}\n{0}}}", indent, fmt::join(operands(*block.terminator()), ", "));
  }

  const Graph* graph_;
  GraphText printed_;
  std::unordered_map<const Value*, std::string> names_;
  std::unordered_map<const Value*, size_t> stored_;
};

}  // namespace

GraphText print(const Graph& graph) { return Printer(graph).run(); }

bool round_trips(const Expr& expr) {
  const auto is_readable = [](const Value* value) {
    if (!value->is_constant()) return type_name(*value->facts().type).has_value();
    return value->is_constant_tensor() ? value->tensor().defined() : plain_literal(value->constant()).has_value();
  };
  return (expr.callee() == nullptr || expr.callee()->is_callable()) &&
         std::ranges::all_of(expr.operands(), is_readable) && std::ranges::all_of(expr.results(), is_readable);
}

}  // namespace tracefold
