// Attention as two products on the matrix engine, with a head's keys and its values as their weights. Rounding
// those pays only for many queries. A block of queries goes through both products while its scores are in cache.
#pragma once

#include <tracefold/runtime/attention/heads.h>
#include <tracefold/runtime/matrix/driver.h>

namespace tracefold::runtime {

class RoundedAttention {
 public:
  /// Nothing if float32 is faster, or the precision allows nothing else. The operands are floats, and the rows of
  /// the queries and of the mask are contiguous.
  static std::optional<RoundedAttention> of(const Attention& attention, const View& out);

  const kernels::MicroKernel& kernel() const { return *kernel_; }
  /// Whether it gains for a head with so many keys. Padding has no say in that.
  bool pays_for(int64_t keys) const { return keys >= least_keys_; }
  int64_t scratch_floats() const;

  /// What a thread's scratch memory holds from one piece of work to the next.
  struct Loaded {
    std::pair<const float*, const float*> sources;
    int64_t count = 0;
    c10::SmallVector<MatrixDriver, 2> drivers;  ///< For the keys and for the values.
    bool is_finite = false;  ///< Only then are the keys left out that come after all which a query sees.
  };
  void run(const Frame& frame, int64_t head, kernels::Range queries, kernels::Range keys, float* scratch,
           Loaded& loaded) const;

 private:
  RoundedAttention(Attention attention, View out, const kernels::MicroKernel& kernel, int64_t least_keys);

  int64_t floats_of_weight(int64_t depth, int64_t columns) const;
  MatrixDriver load(const Frame& frame, const View& matrices, int64_t index, float* memory, bool meets_peaks,
                    bool& is_rounded) const;
  void attend(const Frame& frame, const Loaded& loaded, int64_t head, kernels::Range queries, kernels::Range keys,
              float* scratch) const;

  Attention attention_;
  View out_;
  const kernels::MicroKernel* plain_;
  const kernels::MicroKernel* kernel_;
  int64_t least_keys_;
  int64_t score_stride_;
  int64_t block_;  // Of queries.
  // The scratch memory holds these, and then the scores and the prepared rows.
  int64_t key_floats_;
  int64_t value_floats_;
};

}  // namespace tracefold::runtime
