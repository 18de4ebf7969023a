#include <tracefold/runtime/elementwise/selection.h>

#include <tracefold/runtime/elementwise/arithmetic.h>

namespace tracefold::runtime {

void add_select(Binder& binder, View flags, const View& a, const View& b, const View& out, const Dims& order) {
  // A bool is a byte on the grid of 0 and 1.
  flags.dtype = at::kByte;
  flags.encoding = {kernels::Format::U8, 1, 0, 1};
  const Walk walk(aligned_with(binder, out, order, {flags, a, b}));
  const auto count = static_cast<double>(out.numel());
  binder.add_step({"select", count}, walk.split(binder.threads_for(count / 2)),
                  [walk](const Frame& frame, const Task& task) {
                    walk.run(frame, task, [&](const Walk::Piece& piece) {
                      const auto choice = [&](size_t i) {
                        return kernels::Operand{piece.views.at(i).floats(), walk.column_stride(i) == 0};
                      };
                      kernels::select(piece.views[1].bytes(), walk.column_stride(1) == 0, {choice(2), choice(3)},
                                      piece.views[0].floats(), piece.rows, piece.columns);
                    });
                  });
}

}  // namespace tracefold::runtime
