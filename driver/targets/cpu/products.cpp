#include <tracefold/driver/targets/cpu/products.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/analysis/reach.h>
#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/compile/lowering.h>

#include <c10/core/ScalarType.h>

namespace tracefold {
namespace {

bool multiplies(const Expr& expr) {
  return has_weight(expr) || expr.op() == Op::Matmul || expr.op() == Op::Attention ||
         has_property(expr, Property::Multiplies);
}

// The constant or the attribute that it is, or null.
const Value* stored_tensor(const Value& value) {
  const Expr* source = value.producer();
  if (source != nullptr &&
      (source->op() == Op::Attribute || source->op() == Op::Dequantize || source->op() == Op::Decompress))
    return stored_tensor(*source->operand(0));
  if (source == nullptr && !value.is_constant() && value.block()->owner() != nullptr &&
      value.block()->owner()->op() == Op::Fused)
    return stored_tensor(*value.block()->owner()->operand(std::ranges::find(value.block()->inputs(), &value) -
                                                          value.block()->inputs().begin()));
  return value.is_constant() ? &value : nullptr;
}

int64_t count_weights(const Expr& expr) {
  int64_t count = 0;
  for (const Value* operand : expr.operands()) {
    if (const Expr* list = operand->produced_by(Op::List)) count += count_weights(*list);
    const Value* stored = stored_tensor(*operand);
    if (stored == nullptr || stored->constant().isObject()) continue;
    stored->constant().visit([&](const c10::IValue& part) {
      if (part.isTensor() && part.toTensor().defined() && part.toTensor().dim() > 1)
        count += part.toTensor().numel();
      return false;
    });
  }
  return expr.op() == Op::Attention ? 0 : count;
}

// What reads strides, or makes it matter whether a reshape copies.
Values watched_for_layout(const Expr& expr) {
  const bool watches = has_property(expr, Property::ReadsLayout) || has_property(expr, Property::PicksNearest) ||
                       (copies_by_layout(expr) && expr.result()->pins().layout &&
                        (expr.result()->pins().written || expr.result()->pins().aliased));
  return watches && expr.operand(0)->pins().layout ? Values{expr.operand(0)} : Values();
}

class Judge {
 public:
  explicit Judge(const Graph& graph)
      : is_on_cpu_(is_on_cpu(graph)),
        sensitivity_(graph),
        layout_watchers_(trace_back(graph, watched_for_layout, [](const Expr& expr) {
          return expr.results().empty() || !expr.result()->pins().layout;
        })) {}

  std::optional<Hindrance> operator()(const Expr& expr) const {
    if (!is_on_cpu_) return {{"the model is not on the CPU", "move it there, or use the portable target"}};
    const Value& result = *expr.result();
    if (result.facts().dtype && result.facts().dtype != at::kFloat)
      return hindrance_of_dtype(*result.facts().dtype);
    if (expr.callee() != nullptr && (runtime::lowerings_for(expr).empty() || has_effect(expr)))
      return hindrance_of_op(op_name(expr));
    if (const Expr* watcher = result.pins().layout ? layout_watchers_[result.id()] : nullptr) {
      return {{fmt::format(
                   fmt::runtime(copies_by_layout(*watcher) ? "the model writes to, or returns, the result of {}, "
                                                             "and this op's strides decide whether that is a copy"
                                                           : "{} reads the strides that this op gives"),
                   describe(*watcher)),
               "in the model, give this op's result a layout of its own, with "
               "clone(memory_format=torch.contiguous_format)"}};
    }
    if (has_weight(expr)) return hindrance_of_weight(*expr.operand(1));
    if (const Expr* discontinuity = sensitivity_.discontinuity_after(result)) {
      return {{fmt::format("its result reaches {}, where a change in rounding could change the answer",
                           describe(*discontinuity)),
               "return its result, and do the rest outside the model"}};
    }
    return std::nullopt;
  }

 private:
  static std::optional<Hindrance> hindrance_of_weight(const Value& weight) {
    const Value* stored = stored_tensor(weight);
    const Expr* read = weight.produced_by(Op::Attribute);
    if (stored != nullptr && read == nullptr) return std::nullopt;
    if (read == nullptr)
      return {{"its weight is computed at each call", "compute it once, and keep it as a parameter"}};
    if (read->attrs<AttributeAttrs>().is_state)
      return {{fmt::format("the model writes to its weight {}, or returns it", describe(*read)),
               "leave the weight alone in forward, or work on a clone of it"}};
    return {{"its weight was not made a constant", "let the pass AttrToConstant run on it"}};
  }

  bool is_on_cpu_;
  Sensitivity sensitivity_;
  std::vector<const Expr*> layout_watchers_;
};

}  // namespace

bool is_on_cpu(const Graph& graph) {
  return std::ranges::all_of(graph.exprs(), [](const Expr* expr) {
    return std::ranges::all_of(expr->operands(), [](const Value* operand) {
      return !operand->is_constant_tensor() || !operand->tensor().defined() || operand->tensor().is_cpu();
    });
  });
}

std::vector<ProductSite> list_products(const Graph& graph) {
  const Judge judge(graph);
  std::vector<ProductSite> sites;
  for (const Expr* expr : graph.exprs()) {
    if (!multiplies(*expr) || expr->results().empty()) continue;
    const Expr* owner = expr->parent()->owner();
    const ProductSite site{describe(*expr), op_name(*expr), count_weights(*expr), judge(*expr)};
    sites.push_back(site);
    // A step goes by the name of the fused expression.
    if (owner != nullptr && owner->op() == Op::Fused && describe(*owner) != site.origin)
      sites.push_back({describe(*owner), site.op, 0, site.hindrance});
  }
  return sites;
}

Hindrance hindrance_of_dtype(c10::ScalarType dtype) {
  if (is_half(dtype)) {
    return {fmt::format("it stays in {}", c10::getDtypeNames(dtype).first),
            "see in explain why WidenHalves left it, or convert the model with .float()"};
  }
  return {
      fmt::format("it computes in {}, and the kernels are for float32 and int8", c10::getDtypeNames(dtype).first),
      "convert the model with .float()"};
}

Hindrance hindrance_of_op(std::string_view op) {
  const bool is_fused_by_pytorch = op.find("multi_head_attention") != std::string_view::npos ||
                                   op.find("encoder_layer") != std::string_view::npos;
  return {fmt::format("there is no kernel for {} with these arguments", op),
          is_fused_by_pytorch ? "give an example, and pass need_weights=False; or call "
                                "torch.backends.mha.set_fastpath_enabled(False) before tracing"
                              : "write it with linear layers, convolutions and matmul, if it can be"};
}

}  // namespace tracefold
