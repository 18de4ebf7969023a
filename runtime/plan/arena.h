#pragma once

#include <cstddef>
#include <vector>

namespace tracefold::runtime {

/// Decides where in an arena each block lies, as blocks come and go. It touches no memory.
class ArenaLayout {
 public:
  struct Block {
    size_t offset = 0;
    size_t bytes = 0;
  };

  Block allocate(size_t bytes);
  void free(Block block);

  /// The size that the arena needs so far.
  size_t bytes() const { return bytes_; }
  size_t most_live_bytes() const { return most_live_bytes_; }

 private:
  std::vector<Block> gaps_;  // By offset. No two touch.
  size_t bytes_ = 0;
  size_t live_bytes_ = 0;
  size_t most_live_bytes_ = 0;
};

}  // namespace tracefold::runtime
