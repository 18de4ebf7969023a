#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>

#include <set>

namespace tracefold {
namespace {

constexpr int64_t kMostSpatialAxes = 3;

class ReduceToGlobalPool final : public BackwardPass {
  const Pattern x_ = is_var();

  static Pattern mean(const Pattern& x) { return is_op(Op::Mean, {x}); }

  Pattern pattern() const override { return mean(mean(mean(x_))) | mean(mean(x_)) | mean(x_); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Shape& shape = match[x_]->shape();
    if (shape.open) return decline("the rank of {} is unknown; an example would help", describe(*match[x_]));
    const int64_t spatial_rank = shape.min_rank() - 2;
    if (spatial_rank < 1 || spatial_rank > kMostSpatialAxes) return Outcome::ignored();

    // The axes of x that no step has reduced, and the one that each axis of the current value came from.
    std::set<int64_t> left;
    for (int64_t axis = 0; axis < shape.min_rank(); ++axis) left.insert(axis);
    std::vector<int64_t> places(left.begin(), left.end());
    for (const Expr* step : match.exprs()) {
      const auto& [axes, keep_axes] = step->attrs<ReduceAttrs>();
      if (axes.empty()) return Outcome::ignored();
      for (const int64_t axis : axes) left.erase(places.at(axis < 0 ? axis + places.size() : axis));
      if (!keep_axes) std::erase_if(places, [&](int64_t axis) { return !left.contains(axis); });
      if (step != &match.root_expr() && step->result()->shape().rank() != std::ssize(places))
        return Outcome::ignored();
    }
    const auto rank = match.root()->shape().rank();
    if (left != std::set<int64_t>{0, 1} || (rank != 2 && rank != shape.rank())) return Outcome::ignored();
    if (const Checked<> floating = check_floating(*match[x_]); !floating) return floating.why();
    return rewriter.replace(match.root(),
                            rewriter.create(Op::GlobalPool, {match[x_]}, GlobalPoolAttrs{spatial_rank, rank == 2}));
  }
};

TRACEFOLD_REGISTER_PASS(ReduceToGlobalPool,
                        {.summary = "Turns means over all spatial axes into a global average pool",
                         .example = "mean(mean(x, 3), 2)  =>  global_pool(x, flat)"});

}  // namespace
}  // namespace tracefold
