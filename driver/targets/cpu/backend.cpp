// The cpu target: each part of a method that the runtime can take becomes a call of a compiled program.
#include <tracefold/driver/targets/backend.h>

#include <tracefold/core/analysis/exact_sums.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/driver/targets/cpu/coverage.h>
#include <tracefold/driver/targets/cpu/holder.h>
#include <tracefold/runtime/partition.h>

namespace tracefold {
namespace {

void keep_sums_exact(const Graph& graph, Report& report) {
  for (const auto& [layer, reason] : find_exact_sums(graph)) {
    ConvAttrs attrs = layer->attrs<ConvAttrs>();

    attrs.exact = true;
    Graph::set_attrs(layer, attrs);
    report.slow_paths.push_back(
        {describe(*layer), layer->origin().line(), "it cannot use Winograd's convolution, since " + reason});
  }
}

// Replaces the part by a call, and returns it as a graph of its own.
Graph cut_out(Graph& graph, const std::vector<Expr*>& part, const c10::IValue& holder,
              std::optional<int64_t> number) {
  const std::unordered_set<const Expr*> inside(part.begin(), part.end());
  Values outputs;
  for (const Expr* expr : part) {
    std::ranges::copy_if(expr->results(), std::back_inserter(outputs), [&](const Value* result) {
      return std::ranges::any_of(result->uses(), [&](const Use& use) { return !inside.contains(use.reader); });
    });
  }
  auto [program, operands] = extract(part, outputs);
  for (size_t i = 0; i < operands.size(); ++i) Graph::set_pins(program.inputs()[i], operands[i]->pins());
  operands.insert(operands.begin(), graph.constant(holder));
  if (number) operands.push_back(graph.constant(*number));

  ExprSpec call{
      Op::Opaque,
      operands,
      OpaqueAttrs{std::make_shared<const Callee>(std::string(kRunProgram), std::any(), true, ContextHolder::run)},
      {}};
  for (const Value* output : outputs) call.result_types.push_back(output->facts().type);
  const Expr* compiled = graph.insert(part.back()->next(), std::move(call));
  for (size_t i = 0; i < outputs.size(); ++i) {
    Graph::set_pins(compiled->results()[i], outputs[i]->pins());
    Graph::replace_uses(outputs[i], compiled->results()[i]);
  }
  for (Expr* expr : part | std::views::reverse) graph.erase(expr);
  return std::move(program);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const RuntimeConfig& config) : config_(config) {}

  void compile(Model& model, const Keep& keep, Report& report) override {
    std::vector<std::pair<Graph*, std::vector<Expr*>>> parts;
    for (auto& [schema, graph] : model.methods) {
      if (schema.name() == "forward" || model.methods.size() == 1) products_ = list_products(graph);
      if (!is_on_cpu(graph)) continue;
      if (config_.winograd) keep_sums_exact(graph, report);
      for (std::vector<Expr*>& part : runtime::partition(graph)) parts.emplace_back(&graph, std::move(part));
    }
    if (parts.empty()) return;

    const auto holder = c10::make_intrusive<ContextHolder>();
    const c10::IValue attribute = as_attribute(holder);
    std::vector<Graph> programs;
    for (const auto& [graph, part] : parts)
      programs.push_back(
          cut_out(*graph, part, attribute, parts.size() > 1 ? std::optional(std::ssize(programs)) : std::nullopt));
    // A weight that a pass made is now the programs' alone, and goes as it is packed.
    for (Method& method : model.methods) method.graph.release_unread_constants();
    holder->context =
        std::make_unique<const runtime::Context>(std::move(programs), config_, runtime::GivenTensors{keep});
  }

  Callable observed_instance(const Subject& module) override {
    return [this, &module, instance = module.instance()](Example arguments) {
      c10::IValue result;
      const auto call = [&] { result = instance(std::move(arguments)); };
      measured_ ? call() : void(measured_ = measure_coverage(products_, module, call));
      return result;
    };
  }

  void report_coverage(Report& report) const override { tracefold::report_coverage(products_, measured_, report); }

 private:
  RuntimeConfig config_;
  std::vector<ProductSite> products_;
  std::optional<Measured> measured_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const RuntimeConfig& config) {
  return std::make_unique<CpuBackend>(config);
}

}  // namespace tracefold
