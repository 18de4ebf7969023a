#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/verifier.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/strings.h>
#include <tracefold/core/text/literals.h>
#include <tracefold/core/text/text.h>

#include <algorithm>
#include <map>

namespace tracefold {
namespace {

constexpr int kDeepestNesting = 100;

struct Definition {
  std::string name;
  std::optional<Facts> facts;
  Shape example;
  Pins pins;
};

// Sums and products of attributes must not overflow. Only places along an axis may be as large as they like.
void check_magnitudes(Attrs& attrs) {
  constexpr int64_t kLargest = int64_t{1} << 31U;
  const auto check = [](std::string_view name, const auto& field) {
    if constexpr (std::is_same_v<decltype(field), const int64_t&> || std::is_same_v<decltype(field), const Ints&>) {
      const auto is_huge = [](int64_t number) { return number > kLargest || number < -kLargest; };
      if (!is_among(name, "start end step index size sizes chunks") &&
          std::ranges::any_of(c10::IntArrayRef(field), is_huge))
        fail("{} is out of range", name);
    }
  };
  std::visit([&](auto& typed) { typed.fields(check); }, attrs);
}

void fill_lists(ExprSpec& spec) {
  const auto fill = [](Ints& list, const Ints& implied) { list = list.empty() ? implied : list; };
  if (auto* conv = std::get_if<ConvAttrs>(&spec.attrs)) {
    const size_t rank = std::max<int64_t>(spec.operands[1]->shape().min_rank() - 2, 0);
    fill(conv->stride, Ints(rank, 1));
    fill(conv->dilation, Ints(conv->stride.size(), 1));
    for (Ints* list : {&conv->pad_begin, &conv->pad_end, &conv->output_padding})
      fill(*list, Ints(conv->stride.size()));
  } else if (auto* pool = std::get_if<PoolAttrs>(&spec.attrs)) {
    fill(pool->stride, pool->kernel);
    fill(pool->padding, Ints(pool->kernel.size()));
    fill(pool->dilation, Ints(pool->kernel.size(), 1));
  }
}

std::vector<c10::TypePtr> implied_types(const ExprSpec& spec, size_t count) {
  std::vector<c10::TypePtr> types;
  for (const Value* operand : spec.operands) types.push_back(operand->facts().type);
  if (spec.op == Op::Size) return {c10::IntType::get()};
  if (spec.op == Op::Tuple) return {c10::TupleType::create(types)};
  if (spec.op == Op::List) return {c10::ListType::create(types.empty() ? c10::IntType::get() : types.front())};
  if (spec.op == Op::Dict && types.size() > 1) return {c10::DictType::create(types[0], types[1])};
  if (spec.op != Op::Opaque) return {count, c10::TensorType::get()};
  types.clear();
  for (const c10::Argument& result : std::get<OpaqueAttrs>(spec.attrs).callee->schema()->returns())
    types.push_back(result.type());
  return types;
}

class Parser {
 public:
  Parser(std::string_view text, std::span<const at::Tensor> tensors)
      : scanner_(text), constants_(scanner_, graph_, tensors) {}

  Graph run() && {
    if (scanner_.accept_word("version") && scanner_.integer() > kGraphTextVersion) {
      scanner_.reject("this graph was written by a newer tracefold; upgrade to read it");
    }
    if (!scanner_.accept_word("graph")) scanner_.reject("expected \"graph\"");
    read_block(graph_.body());
    if (!scanner_.at_end()) scanner_.reject("expected the end of the text");
    verify(graph_);
    return std::move(graph_);
  }

 private:
  Definition read_definition() {
    scanner_.expect("%");
    Definition definition{.name = std::string(scanner_.word())};
    if (scanner_.accept(":")) definition.facts = read_facts(scanner_, definition.example);
    while (scanner_.accept("!")) read_named(definition.pins, "a pin", [](bool& pin) { pin = true; });
    return definition;
  }

  void read_named(auto& fields, std::string_view kind, auto&& read) {
    const std::string_view name = scanner_.word();
    std::vector<std::string> known;
    fields.fields([&](std::string_view field_name, auto& field) {
      if (known.emplace_back(field_name) == name) read(field);
    });
    if (std::ranges::count(known, name) == 0)
      scanner_.reject(fmt::format("{} is not {}{}", quote(name), kind, suggest(name, known)));
  }

  void define(const Definition& definition, Value* value) {
    if (!values_.emplace(definition.name, value).second)
      scanner_.reject(fmt::format("%{} is defined twice", definition.name));
    if (definition.pins.any()) Graph::set_pins(value, definition.pins);
  }

  void read_block(Block& block) {
    scanner_.expect("(");
    scanner_.list(")", [&] {
      const Definition input = read_definition();
      define(input,
             graph_.add_input(block, input.facts.value_or(Facts{}), block.owner() == nullptr ? input.name : ""));
      if (block.owner() == nullptr && !input.example.open)
        graph_.example_shapes()[block.inputs().back()] = input.example;
    });
    scanner_.expect("{");
    while (!scanner_.accept_word("return")) read_statement(block);
    scanner_.list("}", [&] { Graph::add_operand(block.terminator(), read_operand(block)); });
  }

  void read_statement(Block& block) {
    std::vector<Definition> results;
    if (scanner_.peek() == '%') scanner_.list("=", [&] { results.push_back(read_definition()); });
    if (results.size() == 1 && !is_call_next()) return define(results.front(), read_operand(block));
    Expr* expr = read_call(block, results);
    for (size_t i = 0; i < results.size(); ++i) define(results[i], expr->results()[i]);
    if (!scanner_.accept("@")) return;
    Origin origin;
    for (bool more = true; more; more = scanner_.accept(",")) {
      std::string path = scanner_.string();
      origin.merge(Origin({std::move(path), scanner_.peek() == '"' ? scanner_.string() : ""}));
    }
    Graph::set_origin(expr, std::move(origin));
  }

  bool is_call_next() { return scanner_.peek_after_word() == '(' && scanner_.peek_word() != "device"; }

  Value* read_operand(Block& block) {
    if (is_call_next()) return read_call(block, std::vector<Definition>(1))->result();
    if (!scanner_.accept("%")) return constants_.read();
    const auto found = values_.find(scanner_.peek_word());
    if (found == values_.end()) scanner_.reject(fmt::format("%{} is not defined", scanner_.peek_word()));
    scanner_.word();
    return found->second;
  }

  ExprSpec read_op() {
    const std::string name(scanner_.word());
    if (name.find("::") != std::string::npos) {
      const auto callee = Callee::find(name);
      if (callee == nullptr)
        scanner_.reject(fmt::format("the op {} is unknown; load the library that defines it", name));
      return {.op = Op::Opaque, .attrs = OpaqueAttrs{callee}};
    }
    std::vector<std::string> known;
    for (const OpInfo& row : core_ops()) {
      if (std::holds_alternative<OpaqueAttrs>(row.attrs) || row.op == Op::Return) continue;
      if (row.name == name || (row.op == Op::Clamp && name == "relu")) return {.op = row.op, .attrs = row.attrs};
      known.emplace_back(row.name);
    }
    scanner_.reject(fmt::format("{} is not an op{}", quote(name), suggest(name, known)));
  }

  void add_default_operands(ExprSpec& spec) {
    if (const auto* opaque = std::get_if<OpaqueAttrs>(&spec.attrs)) {
      const std::vector<c10::Argument>& arguments = opaque->callee->schema()->arguments();
      for (size_t slot = spec.operands.size(); slot < arguments.size(); ++slot) {
        const auto& value = arguments[slot].default_value();
        if (!value) break;
        spec.operands.push_back(graph_.constant(*value));
      }
    } else if (info(spec.op).operands > 2 && !spec.operands.empty()) {
      while (std::ssize(spec.operands) < info(spec.op).operands) spec.operands.push_back(graph_.none());
    }
  }

  Expr* read_call(Block& block, const std::vector<Definition>& results) {
    if (++depth_ > kDeepestNesting) scanner_.reject("the graph is nested too deeply");
    ExprSpec spec = read_op();
    scanner_.expect("(");
    scanner_.list(")", [&] {
      if (scanner_.peek_word().empty() || scanner_.peek_after_word() != '=')
        return spec.operands.push_back(read_operand(block));
      const auto read = [&](auto& field) {
        scanner_.expect("=");
        read_field(scanner_, field);
      };
      if (scanner_.accept_word("precision")) return read(spec.precision);
      std::visit([&](auto& attrs) { read_named(attrs, "an attribute of this op", read); }, spec.attrs);
    });
    add_default_operands(spec);
    if (!spec.operands.empty()) fill_lists(spec);
    spec.result_types = implied_types(spec, results.size());
    if (spec.result_types.size() < results.size()) scanner_.reject("the op has fewer results than names");
    for (size_t i = 0; i < results.size(); ++i) {
      if (const auto& facts = results[i].facts) spec.result_types[i] = facts->type;
    }

    Expr* expr = nullptr;
    try {
      check_magnitudes(spec.attrs);
      expr = graph_.append(block, std::move(spec));
    } catch (const std::exception& error) {
      scanner_.reject(cause_of(error));
    }
    while (scanner_.peek() == '(') read_block(graph_.add_block(expr));
    --depth_;
    return expr;
  }

  Scanner scanner_;
  Graph graph_;
  ConstantReader constants_;
  std::map<std::string, Value*, std::less<>> values_;
  int depth_ = 0;
};

}  // namespace

Graph parse(std::string_view text, std::span<const at::Tensor> tensors) {
  try {
    Graph graph = Parser(text, tensors).run();
    infer_facts(graph);
    return graph;
  } catch (const c10::Error& error) {
    throw Error(cause_of(error));
  }
}

}  // namespace tracefold
