#include <tracefold/runtime/attention/mask_panels.h>

#include <tracefold/runtime/matrix/batches.h>

#include <cstring>

namespace tracefold::runtime {
namespace {

using kernels::Range;
using kernels::Rows;

bool repeats_first_rows(Rows<const float> mask, Range rows, int64_t keys) {
  return rows.begin > 0 && std::ranges::all_of(std::views::iota(rows.begin, rows.end), [&](int64_t row) {
           return std::memcmp(mask[row], mask[row - rows.begin], keys * sizeof(float)) == 0;
         });
}

// Lanes beyond the rows repeat the first.
void write_panel(Rows<const float> rows, int64_t count, int64_t keys, Rows<float> panel) {
  if (count < panel.stride) kernels::copy({rows.data, 1}, 0, panel, keys, panel.stride);
  kernels::copy({rows.data, 1}, rows.stride, panel, keys, count);
}

}  // namespace

MaskPanels::MaskPanels(Binder& binder, const View& mask) {
  const int64_t lanes = kernels::lanes();
  const int64_t keys = mask.sizes.back();
  const View distinct = mask.without_repeats();
  const int64_t queries = distinct.sizes[mask.rank() - 2];
  const auto with_panels = [&](Dims sizes) {
    sizes[mask.rank() - 2] = kernels::ceil_div(sizes[mask.rank() - 2], lanes);
    sizes.back() = (1 + keys) * lanes;
    return sizes;
  };
  const View panels = binder.allocate(with_panels(distinct.sizes), row_major(mask.rank()));
  panels_ = panels.broadcast_to(with_panels(mask.sizes));

  const Tasks tasks(binder.threads_for(static_cast<double>(panels.numel()) / 2),
                    {panels.numel() / panels.sizes.back()});
  binder.add_step({"mask"}, tasks, [=](const Frame& frame, const Task& task) {
    for (int64_t number = task.rows.begin; number < task.rows.end; ++number) {
      const auto [head, vector] = std::div(number, kernels::ceil_div(queries, lanes));
      const Rows<const float> terms = matrix_of(frame, distinct, head);
      const Range rows{vector * lanes, std::min((vector + 1) * lanes, queries)};
      float* panel = matrix_of(frame, panels, head)[vector];
      *panel = repeats_first_rows(terms, rows, keys) ? 0 : 1;
      if (*panel != 0) write_panel(terms.from(rows.begin), rows.size(), keys, {panel + lanes, lanes});
    }
  });
}

const float* MaskPanels::find(const Frame& frame, int64_t head, int64_t first) const {
  const int64_t lanes = kernels::lanes();
  const Rows<const float> panels = matrix_of(frame, panels_, head);
  return panels[*panels[first / lanes] != 0 ? first / lanes : 0] + lanes;
}

}  // namespace tracefold::runtime
