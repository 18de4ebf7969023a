// Looking up rows of a table that is packed: held in fewer bits, or in the panels of a layer that shares it.
#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

template <class Index>
void add_look_up(Binder& binder, const CompressedWeight& table, const View& indices, const Matrix& out) {
  const Tasks tasks(binder.threads_for(static_cast<double>(2 * out.rows * out.columns)), {out.rows});
  binder.add_step({"packed embedding"}, [&table, indices, out, tasks](const Frame& frame) {
    const std::span rows(static_cast<const Index*>(frame.start(indices)), out.rows);
    const auto is_inside = [&](Index row) { return row >= 0 && row < table.weight.layout.panels.columns; };
    TORCH_CHECK_INDEX(std::ranges::all_of(rows, is_inside), "index out of range in self");
    tasks.run([&](const Task& task) {
      for (int64_t i = task.rows.begin; i < task.rows.end; ++i)
        table.read_row(rows[i], std::span(frame.floats(out)[i], out.columns));
    });
  });
}

bool bind_packed_embedding(Binder& binder, const Expr& expr, const CompressedWeight& table) {
  const View* given = binder.view(*expr.operand(1));
  if (given == nullptr || (given->dtype != at::kLong && given->dtype != at::kInt) || given->numel() == 0)
    return false;
  const View indices = as_dense(binder, *given, row_major(given->rank()));
  Dims sizes = indices.sizes;
  sizes.push_back(expr.operand(0)->tensor().size(1));
  const Matrix out = as_matrix(binder, binder.allocate_result(*expr.result(), sizes, row_major(std::ssize(sizes))));
  (indices.dtype == at::kLong ? add_look_up<int64_t> : add_look_up<int32_t>)(binder, table, indices, out);
  return true;
}

Bind packed_embedding(Parts& parts, const Shared& shared) {
  const Expr& expr = parts.advance();
  const CompressedWeight* compressed = shared.weights.compressed(*expr.operand(0));
  const PackedPart* floats = shared.weights.part(*expr.operand(0));
  if (compressed == nullptr && floats == nullptr) return {};
  return [&expr, table = compressed != nullptr ? *compressed : CompressedWeight{floats->weight}](Binder& binder) {
    return bind_packed_embedding(binder, expr, table);
  };
}

// It gives ATen's very bits, so like a view it serves for any rounding.
TRACEFOLD_REGISTER_LOWERING(packed_embedding, .aten = "embedding", .rank = Lowering::Rank::View);

}  // namespace
}  // namespace tracefold::runtime
