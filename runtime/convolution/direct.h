#pragma once

#include <tracefold/runtime/convolution/dense_layer.h>
#include <tracefold/runtime/matrix/driver.h>

namespace tracefold::runtime {

/// A convolution by its definition, without the taps that read only padding. A transposed one is several plain
/// ones, its phases, whose results interleave.
class Direct {
 public:
  /// If it `joins_taps`, the input's pixels lie without gaps, and its rows hold their padding. A row of the window
  /// is then read as one tap.
  Direct(const Binder& binder, const Convolution& convolution, bool joins_taps);

  /// How many products of a weight and an input there are, apart from those with padding.
  static double count_products(const Convolution& convolution);

  const Tasks& tasks() const { return tasks_; }
  /// For each task.
  int64_t scratch_floats() const { return is_scattered() ? driver_.block_rows() * columns() : 0; }
  void run(const Task& task, const Convolution::Operands& operands, float* scratch) const;

 private:
  struct Phase {
    kernels::Point first;  // Its first result.
    kernels::Point counts;
    c10::SmallVector<kernels::Tap, 9> taps;
  };

  void add_phase(const kernels::Point& first);
  int64_t columns() const { return convolution_.layer->outputs() * convolution_.layer->attrs().groups; }
  bool is_scattered() const { return kernels::volume_of(steps_) > 1; }
  void scatter(const Phase& phase, kernels::Range rows, kernels::Range columns, kernels::Rows<const float> results,
               const Convolution::Operands& operands) const;

  Convolution convolution_;
  int64_t joined_;
  kernels::Point strides_{1, 1, 1};  // Between the inputs of a phase's results.
  kernels::Point steps_{1, 1, 1};    // Between those results.
  std::vector<Phase> phases_;
  const float* bias_;
  const float* panels_;
  const float* zeros_;
  bool may_skip_zeros_;

  MatrixDriver driver_;
  Tasks tasks_;
};

}  // namespace tracefold::runtime
