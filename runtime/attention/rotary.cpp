// Rotary position embedding: `x * cos + concat(-second half of x, first half of x) * sin`.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/plan/walk.h>

namespace tracefold::runtime {
namespace {

struct Rotary {
  const Value* x;
  const Value* cosines;
  const Value* sines;
  const Value* first_half;
  const Value* second_half;
  int64_t axis;
  const Value* result;
};

bool bind_rotary(Binder& binder, const Rotary& rotary) {
  std::array<View, 5> views;
  for (size_t i = 0;
       const Value* value : {rotary.x, rotary.cosines, rotary.sines, rotary.first_half, rotary.second_half}) {
    const View* view = binder.floats(*value);
    if (view == nullptr || view->dtype != at::kFloat || view->rank() == 0 || view->strides.back() != 1)
      return false;
    views.at(i++) = *view;
  }
  auto& [x, cosines, sines, first_half, second_half] = views;
  if (first_half.buffer != x.buffer) std::swap(x, cosines);
  const int64_t last = x.rank() - 1;
  const int64_t half = x.sizes.back() / 2;
  const auto lower = [&](const View& view) { return view.broadcast_to(x.sizes).narrowed(last, 0, half); };
  const auto fits = [&](const View& table) {
    return table.sizes.back() == 2 * half && broadcast_sizes(table.sizes, x.sizes) == x.sizes;
  };

  if (half < 2 || wrap_axis(rotary.axis, x.rank()) != last || !fits(x) || !fits(cosines) || !fits(sines) ||
      !first_half.lies_at(x.narrowed(last, 0, half)) || !second_half.lies_at(x.narrowed(last, half, half)))
    return false;

  const View out = binder.allocate(x.sizes, x.order());
  binder.bind(*rotary.result, out);
  const Walk walk({lower(out), lower(x), lower(cosines), lower(sines)});
  const auto count = static_cast<double>(x.numel());
  binder.add_step({"rotary", 3 * count}, walk.split(binder.threads_for(count / 2)),
                  [walk, half](const Frame& frame, const Task& task) {
                    walk.run(frame, task, [&](const Walk::Piece& piece) {
                      kernels::rotate(piece.views[1].floats(), piece.views[2].floats(), piece.views[3].floats(),
                                      piece.views[0].floats(), half, piece.rows, piece.columns);
                    });
                  });
  return true;
}

// The parts are in the order that FuseRotary gives them.
Bind rotary(Parts& parts, const Shared& /*shared*/) {
  const Expr& negated = parts.advance();
  if (negated.operand(1)->immediate() != -1 || !parts.is_read_by(Op::Concat) || !parts.flows_on()) return {};
  const Expr& turned = parts.advance();
  if (turned.operands().size() != 2 || !parts.is_read_by(Op::Mul)) return {};
  const Value& sines = parts.other_operand();
  const Value& turned_term = *parts.advance().result();
  if (parts.next() == nullptr || parts.next()->op() != Op::Mul || turned_term.uses().size() != 1) return {};
  const Expr& straight = parts.advance();
  if (!parts.is_read_by(Op::Add) || &parts.other_operand() != &turned_term) return {};
  const Rotary found{straight.operand(0),     straight.operand(1), &sines,
                     turned.operand(1),       negated.operand(0),  turned.attrs<AxisAttrs>().axis,
                     parts.advance().result()};
  return [found](Binder& binder) { return bind_rotary(binder, found); };
}

TRACEFOLD_REGISTER_LOWERING(rotary, .ops = {Op::Mul});

}  // namespace
}  // namespace tracefold::runtime
