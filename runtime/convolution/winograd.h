#pragma once

#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/kernels/convolution/winograd.h>
#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// Winograd's convolution, a block of tiles of one group at a time: its input is transformed once; then, for each
/// block of output channels, come one product for each position, and the output transform. The direct method then
/// computes the results of uneven tiles again.
class Winograd {
 public:
  /// Nothing unless the layer allows it, and it is faster than the direct method.
  static std::optional<Winograd> choose(const Binder& binder, const Convolution& convolution);

  std::string name() const {
    return fmt::format("winograd {}x{}{}", tiling_.tile[1], tiling_.tile[2],
                       tiling_.strides[2] > 1 ? " strided" : "");
  }
  const Tasks& tasks() const { return tasks_; }
  /// For each task.
  int64_t scratch_floats() const { return tiling_.positions() * (input_stride() + product_stride()); }
  void run(const Task& task, const Convolution::Operands& operands, float* scratch) const;

 private:
  Winograd(const Binder& binder, const Convolution& convolution, const kernels::Tiling& tiling);

  int64_t padded_outputs() const { return kernels::round_up(convolution_.layer->outputs(), kernels::lanes()); }
  int64_t input_stride() const;
  int64_t product_stride() const;
  // The columns and the operands start at the group's first.
  void run_block(kernels::Range tiles, int64_t group, kernels::Range columns, const Convolution::Operands& operands,
                 float* scratch, bool* is_uneven) const;
  void run_directly(kernels::Range tiles, const bool* is_uneven, kernels::Range columns,
                    const Convolution::Operands& operands) const;

  Convolution convolution_;
  Direct direct_;
  kernels::Tiling tiling_;
  std::vector<kernels::Piece> pieces_;
  std::vector<std::pair<int64_t, int64_t>> positions_;  // Each after its form, in the order of the weights.
  int64_t depth_;
  const float* bias_;
  // Both have a row for each group.
  kernels::Rows<const float> weights_;
  kernels::Rows<const float> gains_;
  const float* zeros_ = nullptr;
  Tasks tasks_;
  int64_t block_ = 0;
};

}  // namespace tracefold::runtime
