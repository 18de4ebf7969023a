#include <tracefold/core/ir/verifier.h>

#include <tracefold/core/ir/prefetch.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

#include <vector>

namespace tracefold {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : in_scope_(graph.value_count()), unseen_uses_(graph.value_count()) {}

  void check(const Block& block) {
    std::vector<std::pair<uint32_t, const Value*>> defined;
    const auto define = [&](const Values& values) {
      for (const Value* value : values) {
        in_scope_[defined.emplace_back(value->id(), value).first] = true;
        unseen_uses_[value->id()] = value->uses().size();
      }
    };
    define(block.inputs());
    const std::vector<Expr*> exprs = block.exprs();
    for (size_t i = 0; i < exprs.size(); ++i) {
      const Expr& expr = prefetching(exprs, i);
      check_operands(expr);
      check_signature(expr);
      check_blocks(expr);
      define(expr.results());
    }
    check_operands(*block.terminator());
    for (const auto& [id, value] : defined) {
      in_scope_[id] = false;
      if (unseen_uses_[id] != 0) fail("{} lists a reader outside its scope", describe(*value));
    }
  }

 private:
  void check_operands(const Expr& expr) {
    for (const Value* operand : expr.operands()) {
      if (!operand->is_constant() && !in_scope_[operand->id()]) {
        fail("{} reads {}, which is not defined before it", describe(expr), describe(*operand));
      }
      --unseen_uses_[operand->id()];
    }
  }

  void check_blocks(const Expr& expr) {
    const auto expect = [&](size_t blocks, size_t inputs, size_t outputs) {
      if (expr.blocks().size() != blocks) fail("{} needs {} blocks", describe(expr), blocks);
      for (const Block* block : expr.blocks()) {
        if (block->inputs().size() != inputs || block->outputs().size() != outputs) {
          fail("a block of {} needs {} inputs and {} outputs", describe(expr), inputs, outputs);
        }
        check(*block);
      }
    };
    const size_t results = expr.results().size();
    switch (expr.op()) {
      case Op::If:
        return expect(2, 0, results);
      case Op::Loop:
        if (expr.operands().size() != results + 2) fail("{} needs a result for each carried value", describe(expr));
        return expect(1, results + 1, results + 1);
      case Op::Fused:
        return expect(1, expr.operands().size(), 1);
      default:
        return expect(0, 0, 0);
    }
  }

  std::vector<bool> in_scope_;
  std::vector<uint32_t> unseen_uses_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).check(graph.body()); }

}  // namespace tracefold
