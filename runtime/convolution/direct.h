#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// A convolution by its definition, on floats or on bytes, without the taps that read only padding. A transposed
/// one is several plain ones, its phases, whose results interleave. In a batch of tiny images, each pixel may be a
/// phase, since each meets the padding with other taps.
class Direct {
 public:
  enum class Use : std::uint8_t {
    Step,   ///< For `add_step`.
    Band,   ///< For `compute`.
    Plain,  ///< The same, where the input only gets its channels last, and no kernel stands in for the layer's own.
  };

  /// Adds the steps that lay out `x`, a batch.
  Direct(Binder& binder, const Convolution& convolution, const View& x, Use use);

  /// A matrix of pixels.
  const Matrix& input() const { return in_; }
  /// That of its first phase.
  const MatrixDriver& driver() const { return phases_.front().driver; }
  int64_t scratch_floats() const;
  /// Where it has one phase. `out` starts at the first of the rows.
  void compute(const Frame& frame, kernels::Range rows, kernels::Range columns, const kernels::Output& out,
               float* scratch) const {
    multiply(frame, phases_.front(), rows, columns, out, scratch);
  }
  void add_step(Binder& binder, Work work, const Destination& destination) const;

 private:
  struct Phase {
    kernels::Point first;  // Its first result.
    kernels::Windows windows;
    double padding;  // The share of their taps that miss the input.
    MatrixDriver driver;
    Requantizer requantizer;
  };

  void add_phase(const kernels::Point& first, const LayerShape& shape, const kernels::Volumes& in,
                 const MatrixDriver& plain);
  void multiply(const Frame& frame, const Phase& phase, kernels::Range rows, kernels::Range columns,
                const kernels::Output& out, float* scratch) const;
  int64_t result_floats() const;
  void compute_phases(const Frame& frame, const Task& task, const kernels::Output& out, float* scratch) const;
  void scatter(const Phase& phase, kernels::Range rows, kernels::Range columns, kernels::Rows<float> results,
               const kernels::Output& out) const;

  int64_t images_;
  kernels::Point out_sizes_;
  kernels::Point strides_{1, 1, 1};  // Between the inputs of a phase's results.
  kernels::Point steps_{1, 1, 1};    // Between those results.
  Matrix in_;
  const void* padding_;
  std::vector<Phase> phases_;
};

/// Adds the step of the direct method or, for a pointwise layer, of a matrix product. Only that can have a
/// prologue.
void add_direct_step(Binder& binder, const Convolution& convolution, const View& x, const Destination& destination,
                     std::shared_ptr<const Prologue> prologue = nullptr);

}  // namespace tracefold::runtime
