#include <tracefold/bindings/pt2/formula.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

#include <array>
#include <charconv>

namespace tracefold::pt2 {
namespace {

struct Infix {
  std::string_view text;
  std::string_view function;
  int binding;
};

constexpr int kNotBinding = 3;
constexpr int kSignBinding = 11;
// A longer operator stands before any that it begins with.
constexpr std::array<Infix, 20> kInfixes{
    {{"or ", "or_", 1}, {"and ", "and_", 2}, {"<<", "lshift", 8},    {">>", "rshift", 8},  {"==", "eq", 4},
     {"!=", "ne", 4},   {"<=", "le", 4},     {">=", "ge", 4},        {"<", "lt", 4},       {">", "gt", 4},
     {"|", "or_", 5},   {"^", "xor", 6},     {"&", "and_", 7},       {"+", "add", 9},      {"-", "sub", 9},
     {"**", "pow", 12}, {"*", "mul", 10},    {"//", "floordiv", 10}, {"/", "truediv", 10}, {"%", "mod", 10}}};

std::string function_named(std::string_view name) {
  static const std::map<std::string_view, std::string> sympy = {
      {"Add", "add"}, {"Mul", "mul"}, {"FloorDiv", "floordiv"}, {"Mod", "mod"},    {"PythonMod", "mod"},
      {"Max", "max"}, {"Min", "min"}, {"Pow", "pow"},           {"Integer", "pos"}};
  return sympy.contains(name) ? sympy.at(name) : std::string(name);
}

class FormulaReader {
 public:
  FormulaReader(const Emitter& emitter, std::string_view text, const Names& names)
      : emitter_(&emitter), names_(&names), rest_(text) {}

  Value* read_all() {
    Value* value = read(0);
    if (!rest_.empty()) fail("unexpected {}", quote(rest_));
    return value;
  }

 private:
  bool is_next(std::string_view text) {
    take_while([](char letter) { return letter == ' '; });
    return rest_.starts_with(text);
  }

  bool accept(std::string_view text) {
    const bool is_there = is_next(text);
    rest_.remove_prefix(is_there ? text.size() : 0);
    return is_there;
  }

  void expect(std::string_view text) {
    if (!accept(text)) fail("expected {}", quote(text));
  }

  std::string_view take_while(const auto& holds) {
    const std::string_view taken = rest_.substr(0, std::ranges::find_if_not(rest_, holds) - rest_.begin());
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_until(char end) {
    return take_while([&](char letter) { return letter != end; });
  }

  std::string_view take_word(bool with_dots) {
    return take_while([&](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || (with_dots && c == '.'); });
  }

  // Stops before an operator that binds less tightly than this.
  Value* read(int least_binding) {
    constexpr int kDeepest = 100;
    if (++depth_ > kDeepest) fail("it is nested too deeply");
    Value* value = read_operand();
    for (;;) {
      const auto* infix = std::ranges::find_if(kInfixes, [&](const Infix& known) { return is_next(known.text); });
      if (infix == kInfixes.end() || infix->binding < least_binding) break;
      expect(infix->text);
      value = emitter_->compute(infix->function, {value, read(infix->binding + (infix->text == "**" ? 0 : 1))});
    }
    if (least_binding == 0 && accept("if ")) {
      Value* condition = read_until("else ");
      value = emitter_->compute("ite", {condition, value, read(0)});
    }
    --depth_;
    return value;
  }

  Value* read_operand() {
    if (accept("-")) return emitter_->compute("neg", {read(kSignBinding)});
    if (accept("not ")) return emitter_->compute("not", {read(kNotBinding)});
    if (accept("(")) return read_until(")");
    if (is_next("L[")) return read_argument();
    if (accept("Symbol('")) {
      Value* value = (*names_)(std::string(take_until('\'')));
      take_until(')');  // What SymPy may assume about it.
      expect(")");
      return value;
    }
    if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_.front())) != 0) return read_number();
    if (accept("math.inf")) return emitter_->constant(std::numeric_limits<double>::infinity());
    const std::string_view word = take_word(/*with_dots=*/true);
    if (word == "True" || word == "False") return emitter_->constant(word == "True");
    if (accept("(")) return read_call(function_named(word));
    fail("{} is not a number", quote(word));
  }

  Value* read_number() {
    char last = 0;
    const std::string_view digits = take_while([&](unsigned char c) {
      const bool follows_exponent = std::exchange(last, c) == 'e';
      return std::isalnum(c) != 0 || c == '.' || (follows_exponent && (c == '-' || c == '+'));
    });
    return digits.find_first_of(".e") == std::string_view::npos ? number<int64_t>(digits) : number<double>(digits);
  }

  Value* read_until(std::string_view close) {
    Value* value = read(0);
    expect(close);
    return value;
  }

  template <class Number>
  Value* number(std::string_view digits) const {
    Number value{};
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc() || end != digits.end()) fail("{} is not a number", quote(digits));
    return emitter_->constant(value);
  }

  Value* read_call(const std::string& function) {
    Values arguments{read(0)};
    while (accept(",")) {
      // SymPy's sums and products, and Python's extremes, take any number of arguments.
      if (arguments.size() == 2 && is_among(function, "add mul max min"))
        arguments = {emitter_->compute(function, arguments)};
      arguments.push_back(read(0));
    }
    expect(")");
    return emitter_->compute(function, arguments);
  }

  Value* read_argument() {
    std::string path(take_word(/*with_dots=*/false));
    for (;;) {
      if (accept("[")) {
        path += fmt::format("[{}]", take_until(']'));
        expect("]");
      } else if (accept(".")) {
        const std::string_view member = take_word(/*with_dots=*/false);
        if (accept("()")) return read_property((*names_)(path), member);
        path += fmt::format("['{}']", member);
      } else {
        return (*names_)(path);
      }
    }
  }

  Value* read_property(Value* tensor, std::string_view name) {
    if (name == "storage_offset") return emitter_->call("aten::storage_offset", {tensor})->result();
    if (name != "size" && name != "stride") fail("{}() is unknown", name);
    expect("[");
    return emitter_->call(fmt::format("aten::{}.int", name), {tensor, read_until("]")})->result();
  }

  const Emitter* emitter_;
  const Names* names_;
  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

Value* emit_formula(const Emitter& emitter, std::string_view formula, const Names& names) try {
  return FormulaReader(emitter, formula, names).read_all();
} catch (const Error& error) {
  fail("the size constraint {} is not supported: {}", quote(formula), error.what());
}

}  // namespace tracefold::pt2
