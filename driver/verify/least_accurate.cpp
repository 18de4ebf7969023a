#include <tracefold/driver/verify/least_accurate.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/driver/verify/compare.h>

#include <ATen/ScalarOps.h>

namespace tracefold {
namespace {

bool is_marked(const Expr* expr) { return is_reduced(expr->precision()); }

// Veltkamp's splitting keeps the leading bits of a float. Where it overflows, the float stays as it is.
template <class Tensor>
Tensor rounded(const Tensor& x, const Tensor& factor, const auto& call) {
  const Tensor large = call("aten::mul.Tensor", {x, factor});
  const Tensor high = call("aten::sub.Tensor", {large, call("aten::sub.Tensor", {large, x})});
  return call("aten::where.self", {call("aten::eq.Tensor", {high, high}), high, x});
}

c10::IValue call_now(const std::string& name, Stack stack) {
  const auto callee = Callee::get(name);
  callee->schema()->checkAndNormalizeInputs(stack);
  callee->call(stack);
  return stack.front();
}

// A weight is rounded here, and not at each call.
Value* round_operand(Graph& graph, Expr& product, Value* x) {
  const c10::IValue factor = at::scalar_to_tensor((product.precision() == Precision::Tf32 ? 0x1p13 : 0x1p16) + 1);
  if (x->is_constant_tensor() && !x->pins().any()) return graph.constant(rounded(x->constant(), factor, call_now));
  return rounded(x, graph.constant(factor), [&](const std::string& name, Values operands) {
    return graph.insert(&product, call_of(graph, name, std::move(operands)))->result();
  });
}

class RoundingBackend final : public Backend {
  void compile(Model& model, const Keep& /*keep*/, Report& /*report*/) override {
    for (auto& [schema, graph] : model.methods) {
      for (Expr* expr : graph.exprs(Nesting::ControlFlow)) {
        if (expr->op() == Op::Fused) unfuse(graph, expr);
      }
      for (Expr* product : graph.exprs()) {
        if (!is_marked(product)) continue;
        const bool is_attention = product->op() == Op::Attention || product->op() == Op::Opaque;
        for (size_t slot = 0; slot < (is_attention ? 3U : 2U); ++slot)
          Graph::set_operand(product, slot, round_operand(graph, *product, product->operand(slot)));
      }
    }
  }

  void report_coverage(Report& /*report*/) const override {}
};

}  // namespace

std::optional<Accuracy> compare_least_accurate(const Model& rewritten, const Ends& ends,
                                               const std::vector<Example>& examples, double tolerance,
                                               const std::function<void()>& poll) {
  const auto has_marks = [](const Method& method) { return std::ranges::any_of(method.graph.exprs(), is_marked); };
  if (std::ranges::none_of(rewritten.methods, has_marks)) return std::nullopt;
  RoundingBackend backend;
  Report unwanted;
  return compare(*ends.original, *finish_model(rewritten.clone(), ends, backend, unwanted), examples, tolerance,
                 poll);
}

Accuracy decisive(Accuracy own, std::optional<Accuracy> least, const Config& config) {
  return least && (least->failure(config) || !own.failure(config)) ? *std::move(least) : std::move(own);
}

}  // namespace tracefold
