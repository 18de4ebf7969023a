#include <tracefold/core/import/functionalize.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/recognize.h>
#include <tracefold/core/import/spellings.h>
#include <tracefold/core/ops/op_info.h>

#include <algorithm>
#include <unordered_map>

namespace tracefold {
namespace {

// Past this many aliases of one tensor the write simply stays, which keeps the work linear.
constexpr size_t kMostAliases = 64;

std::shared_ptr<const Callee> pure_twin(const Expr& expr) {
  const Callee* callee = expr.callee();
  if (callee == nullptr || !callee->name().starts_with("aten::") || !callee->name().ends_with('_') ||
      callee->reshapes_in_place() || expr.results().size() != 1 ||
      written_operands(expr) != Values{expr.operand(0)}) {
    return nullptr;
  }
  std::string name = callee->qualified_name();
  name.erase(callee->name().size() - 1, 1);
  auto twin = Callee::find(name);
  if (twin == nullptr || twin->has_effect() || twin->may_alias(0)) return nullptr;
  const auto same_type = [](const c10::Argument& a, const c10::Argument& b) { return *a.type() == *b.type(); };
  const bool is_elementwise =
      (static_cast<unsigned>(twin->info().traits) & static_cast<unsigned>(Trait::Elementwise)) != 0;
  return (is_elementwise || find_spelling(name) != nullptr) &&
                 std::ranges::equal(twin->schema()->arguments(), callee->schema()->arguments(), same_type)
             ? twin
             : nullptr;
}

bool aliases(const Use& use) {
  return std::ranges::count(aliased_operands(*use.reader), use.reader->operand(use.slot)) > 0;
}

class Functionalizer {
 public:
  explicit Functionalizer(Graph& graph) : graph_(&graph) {}

  void run() {
    const std::vector<Expr*> exprs = graph_->exprs();
    for (const Expr* expr : exprs) places_.emplace(expr, places_.size());
    for (Expr* expr : exprs) {
      if (expr->parent() == nullptr) continue;
      if (const auto twin = pure_twin(*expr); twin != nullptr && is_unobserved(*expr)) make_pure(*expr, twin);
    }
  }

 private:
  // Expressions made by earlier steps have no place; they all lie before the write.
  bool is_after(const Expr& expr, const Expr& write) const {
    const auto place = places_.find(&expr);
    return expr.op() == Op::Return || (place != places_.end() && place->second > places_.at(&write));
  }

  // Whether this reader of an alias of the written value could tell a write from a pure op.
  bool observes(const Use& use, const Expr& write) const {
    if (use.reader->op() == Op::Size) return false;
    if (use.reader->parent() != write.parent()) return true;
    if (use.reader == &write || is_after(*use.reader, write))
      return use.reader->operand(use.slot) != write.operand(0);
    return aliases(use) && has_effect(*use.reader);
  }

  // The memory must be the graph's own, and be read afterwards only through the written value itself.
  bool is_unobserved(const Expr& write) const {
    Value* target = write.operand(0);
    Values members{target};
    const auto add = [&](const Values& values) {
      for (Value* value : values) {
        if (is_mutable(*value) && std::ranges::count(members, value) == 0) members.push_back(value);
      }
    };
    for (size_t i = 0; i < members.size(); ++i) {
      const Value* member = members[i];
      const Expr* producer = member->producer();
      if (i == kMostAliases || producer == nullptr || producer->parent() != write.parent() ||
          member->pins().any() || !producer->blocks().empty() || has_effect(*producer)) {
        return false;
      }
      if (const Values sources = aliased_operands(*producer); !sources.empty()) {
        add(sources);
        add(producer->results());
      }
      for (const Use& use : member->uses()) {
        if (observes(use, write)) return false;
        if (use.reader != &write && !is_after(*use.reader, write) && aliases(use)) add(use.reader->results());
      }
    }
    return !write.result()->pins().any() && (is_fresh(*target->producer()) || has_no_later_alias(write));
  }

  // The pure result of a view has other strides, which decide whether a later reshape copies.
  bool has_no_later_alias(const Expr& write) const {
    return std::ranges::none_of(write.result()->uses(), aliases) &&
           std::ranges::none_of(write.operand(0)->uses(),
                                [&](const Use& use) { return is_after(*use.reader, write) && aliases(use); });
  }

  void make_pure(Expr& write, const std::shared_ptr<const Callee>& twin) {
    Value* target = write.operand(0);
    const auto call = [&](const std::shared_ptr<const Callee>& callee, const Values& operands) {
      return graph_->insert(
          &write, {.op = Op::Opaque, .operands = operands, .attrs = OpaqueAttrs{callee}, .origin = write.origin()});
    };
    Expr* pure = call(twin, write.operands());
    Value* result = pure->result();
    // A write keeps its target's dtype, whatever the operands would promote to.
    const bool has_one_tensor =
        std::ranges::count_if(write.operands(), [](const Value* x) { return x->facts().is_tensor(); }) == 1;
    const bool promotes = !has_one_tensor || twin->is_aten("eq ne lt le gt ge logical_not");
    if (promotes && (!target->facts().dtype || result->facts().dtype != target->facts().dtype)) {
      result = call(Callee::get("aten::type_as"), {result, target})->result();
    }
    for (const Use use : Uses(target->uses())) {
      if (is_after(*use.reader, write)) Graph::set_operand(use.reader, use.slot, result);
    }
    Graph::replace_uses(write.result(), result);
    graph_->erase(&write);
    recognize(*graph_, *pure);
  }

  Graph* graph_;
  std::unordered_map<const Expr*, size_t> places_;
};

}  // namespace

void functionalize(Graph& graph) { Functionalizer(graph).run(); }

}  // namespace tracefold
