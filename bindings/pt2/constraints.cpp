#include <tracefold/bindings/pt2/constraints.h>

#include <tracefold/bindings/pt2/formula.h>
#include <tracefold/core/support/error.h>

#include <ATen/ops/empty.h>

namespace tracefold::pt2 {
namespace {

constexpr std::string_view kFix = "pass inputs that fit, or export the model with other dynamic_shapes";

const Json& meta_of(const Json& graph, const Json& tensor) {
  return graph.at("tensor_values").at(tensor.at("name").get<std::string>());
}

const Json& size_of(const Json& graph, const Json& number) {
  const Choice choice(number);
  return choice.kind == "as_name" ? graph.at("sym_int_values").at(choice.value.get<std::string>()) : number;
}

bool has_hint(const Json& size) {
  const Choice choice(size);
  return choice.kind != "as_expr" || !choice.value.value("hint", Json()).is_null();
}

int64_t sample_size(const Json& size) {
  if (!has_hint(size)) return 1;
  const Choice choice(size);
  return integer_in(choice.kind == "as_expr" ? Choice(choice.value.at("hint")).value : choice.value);
}

// A size or an integer argument, with the formula that the export has for it.
struct FreeSize {
  Value* value;
  std::string name;
  std::string formula;
};

class Constraints {
 public:
  Constraints(const Emitter& emitter, const Json& program)
      : emitter_(&emitter), program_(&program), graph_(&program.at("graph_module").at("graph")) {}

  void add(const Input& input) {
    for (const std::string& path : input.paths) names_.try_emplace(path, input.value);
    const Choice argument(*input.argument);
    if (argument.kind == "as_tensor") return add_tensor(input, meta_of(*graph_, argument.value));
    if (argument.kind == "as_sym_int" && size_of(*graph_, argument.value).contains("as_expr")) {
      sizes_.push_back({input.value, input.name, size_of(*graph_, argument.value).at("as_expr").at("expr_str")});
    } else if (const c10::IValue fixed = sample_of(*graph_, *input.argument); !fixed.isNone()) {
      emitter_->require(
          emitter_->compute("eq", {input.value, emitter_->constant(fixed)}),
          fmt::format("{} must be {}, as it was when the model was exported", input.name, c10::str(fixed)));
    }
  }

  void finish() {
    // A size that is just a symbol says most simply what that symbol is.
    std::ranges::stable_partition(sizes_, [](const FreeSize& size) { return size.formula.starts_with("Symbol("); });
    for (const FreeSize& size : sizes_) check_size(size);
    if (!program_->contains("guards_code")) return;
    for (const std::string guard : list_in(program_->at("guards_code"))) {
      emitter_->require(emit_formula(*emitter_, guard, [&](const std::string& name) { return find(name); }),
                        fmt::format("the export needs {}; {}", guard, kFix));
    }
  }

 private:
  void add_tensor(const Input& input, const Json& meta) {
    Facts facts{.dtype = dtype_in(meta.at("dtype")), .shape = Shape::of({})};
    const Json::array_t& sizes = list_in(meta.at("sizes"));
    for (const Json& size : sizes)
      facts.shape.dims.push_back(size.contains("as_int") ? std::max(sample_size(size), kUnknownDim) : kUnknownDim);
    emitter_->insist(input.value, facts, input.name);
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (sizes[axis].contains("as_int")) continue;
      sizes_.push_back({emitter_->call("aten::size.int", {input.value, emitter_->constant(axis)})->result(),
                        fmt::format("size {} of {}", axis, input.name), sizes[axis].at("as_expr").at("expr_str")});
    }
  }

  Value* find(const std::string& name) const {
    // The guards reach a keyword argument through the name of the dict that collected it.
    const size_t second = name.find("]['");
    for (const std::string& known : {name, second != std::string::npos ? "L" + name.substr(second + 1) : name}) {
      if (names_.contains(known)) return names_.at(known);
    }
    fail("{} is not among the inputs", name);
  }

  // The formula's value, if the one symbol that is still unknown were `guess`.
  Value* evaluate(const FreeSize& size, int64_t guess, std::string& unknown) const {
    return emit_formula(*emitter_, size.formula, [&](const std::string& name) {
      if (names_.contains(name) || (!unknown.empty() && name != unknown)) return find(name);
      unknown = name;
      return emitter_->constant(guess);
    });
  }

  // A size that brings in a new symbol is a * symbol + b.
  void check_size(const FreeSize& size) {
    std::string symbol;
    Value* expected = evaluate(size, 0, symbol);
    if (!symbol.empty()) {
      const bool is_bare = size.formula.starts_with("Symbol(");
      Value* factor = emitter_->compute("sub", {evaluate(size, 1, symbol), expected});
      names_[symbol] =
          is_bare ? size.value
                  : emitter_->compute("floordiv", {emitter_->compute("sub", {size.value, expected}), factor});
      check_range(symbol, is_bare ? size.name : "the dimension from which " + size.name + " is derived");
      if (is_bare) return;
      expected = evaluate(size, 0, symbol);
    }
    emitter_->require(
        emitter_->compute("eq", {size.value, expected}),
        fmt::format("{} does not stand in the exported relation to the other sizes; {}", size.name, kFix));
  }

  void check_range(const std::string& symbol, const std::string& what) const {
    const Json& ranges = program_->at("range_constraints");
    if (!ranges.contains(symbol)) return;
    const auto require = [&](std::string_view test, std::string_view words, const Json& bound) {
      emitter_->require(emitter_->compute(test, {names_.at(symbol), emitter_->constant(integer_in(bound))}),
                        fmt::format("{} must be {} {}; {}", what, words, integer_in(bound), kFix));
    };
    // Export records 2 as the least for any size. PyTorch runs the program on 0 and 1 all the same.
    if (const Json& least = ranges.at(symbol).at("min_val"); !least.is_null() && integer_in(least) > 2)
      require("ge", "at least", least);
    if (const Json& most = ranges.at(symbol).at("max_val"); !most.is_null()) require("le", "at most", most);
  }

  const Emitter* emitter_;
  const Json* program_;
  const Json* graph_;
  std::vector<FreeSize> sizes_;
  std::map<std::string, Value*> names_;  // Symbols, and the paths of inputs.
};

}  // namespace

void emit_constraints(const Emitter& emitter, const Json& program, const std::vector<Input>& inputs) {
  Constraints constraints(emitter, program);
  for (const Input& input : inputs) constraints.add(input);
  constraints.finish();
}

bool has_sample(const Json& graph, const Json& argument) {
  const auto [kind, value] = Choice(argument);
  if (kind == "as_sym_int") return has_hint(size_of(graph, value));
  return kind != "as_tensor" || std::ranges::all_of(list_in(meta_of(graph, value).at("sizes")), has_hint);
}

c10::IValue sample_of(const Json& graph, const Json& argument) {
  const auto [kind, value] = Choice(argument);
  if (kind == "as_none") return {};
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_int") return integer_in(value);
  if (kind == "as_float") return real_in(value);
  if (kind == "as_string") return value.get<std::string>();
  if (kind == "as_sym_int") return sample_size(size_of(graph, value));
  if (kind != "as_tensor") fail("an input of the kind {} is not supported", kind);
  const Json& meta = meta_of(graph, value);
  std::vector<int64_t> sizes;
  for (const Json& size : list_in(meta.at("sizes"))) sizes.push_back(sample_size(size));
  return at::empty(sizes,
                   at::dtype(dtype_in(meta.at("dtype"))).layout(layout_in(meta.at("layout"))).device(at::kMeta));
}

}  // namespace tracefold::pt2
