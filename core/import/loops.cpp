#include <tracefold/core/import/loops.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/ops/shape_rules.h>

namespace tracefold {
namespace {

using rules::shared_facts;

// Whether the input had to give something up.
bool weaken(Value* input, const Facts& next) {
  const Facts before = shared_facts(input->facts(), input->facts());
  const Facts after = shared_facts(before, next);
  Graph::set_facts(input, after);
  return after.dtype != before.dtype || after.shape.open != before.shape.open ||
         after.shape.dims != before.shape.dims;
}

// By induction: what is assumed of one round must come out true of the next.
void infer_loop(const Expr& loop) {
  const Block& body = *loop.blocks().front();
  for (size_t i = 1; i < body.inputs().size(); ++i) {
    const Facts& entry = loop.operand(i + 1)->facts();
    if (body.inputs()[i]->facts().is_tensor() && entry.is_tensor())
      Graph::set_facts(body.inputs()[i], shared_facts(entry, entry));
  }
  for (bool is_settled = false; !is_settled;) {
    infer_loop_facts(body);
    is_settled = true;
    for (size_t i = 1; i < body.inputs().size(); ++i)
      is_settled = !weaken(body.inputs()[i], body.outputs()[i]->facts()) && is_settled;
  }
}

}  // namespace

void infer_loop_facts(const Block& block) {
  for (const Expr* expr : block.exprs()) {
    if (expr->op() == Op::Loop) {
      infer_loop(*expr);
    } else {
      for (const Block* inner : expr->blocks()) infer_loop_facts(*inner);
    }
    infer_facts(*expr);
  }
}

}  // namespace tracefold
