// What each entry of a batch really attends with, and to. Working on that alone, a padded text costs no more than
// it does by itself, and gets the same bits.
#pragma once

#include <tracefold/runtime/attention/heads.h>
#include <tracefold/runtime/plan/holes.h>

namespace tracefold::runtime {

struct Crop {
  kernels::Range queries;  ///< The others are holes. They begin a vector.
  kernels::Range keys;  ///< No query sees the others. Under a mask, they are holes or tame. There is at least one.
};

class Crops {
 public:
  /// Adds a step that finds them, if there is a mask or a hole. It fills the holes inside them.
  Crops(Binder& binder, const Attention& attention);

  Crop of(const Frame& frame, int64_t head) const;
  /// Those of the queries, which the result will have too.
  const std::optional<Holes>& holes() const { return holes_; }

 private:
  Crop whole_;
  int64_t heads_of_entry_ = 1;
  std::optional<Holes> holes_;
  std::optional<View> found_;
};

}  // namespace tracefold::runtime
