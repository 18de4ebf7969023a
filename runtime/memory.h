#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

namespace tracefold::runtime {

inline constexpr size_t kAlignment = 64;

/// Uninitialized memory, straight from the system and back to it. A large block asks for huge pages: it takes fewer
/// faults to fill, and streaming through it misses the TLB less.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size);

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  struct Unmap {
    size_t size;
    void operator()(void* start) const;
  };

  std::unique_ptr<void, Unmap> mapping_{nullptr, Unmap{0}};
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

/// Gives back to the system what the C library holds of memory that was freed. It walks the whole heap.
void trim_heap();

/// Hands out zeroed floats that live as long as it does. Each run follows the one before it, so that a kernel that
/// prefetches past the end of one layer's weights gets the next layer's.
class Slab {
 public:
  float* take(size_t floats);
  size_t taken_bytes() const { return taken_; }

 private:
  std::vector<Pages> chunks_;
  size_t used_ = 0;  // Of the last chunk.
  size_t taken_ = 0;
};

}  // namespace tracefold::runtime
