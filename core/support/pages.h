// Memory straight from the system, and back to it.
#pragma once

#include <cstddef>
#include <memory>

namespace tracefold {

/// From this size on, a block asks for huge pages: it takes fewer faults to fill, and misses the TLB less.
inline constexpr size_t kLeastHugeBlock = size_t{1} << 20U;

/// Zeroed memory, which takes up none until it is touched. Throws `std::bad_alloc`.
void* map_pages(size_t size);
void unmap_pages(void* start, size_t size);

/// Asks for huge pages within this memory, whoever allocated it.
void prefer_huge_pages(void* start, size_t size);

/// Gives the system back the whole pages within this memory, whoever allocated it. Their contents are lost.
void discard_pages(void* start, size_t size);

/// Gives the system back what the C library holds of memory that was freed. It walks the whole heap.
void trim_heap();

/// Owns the result of `map_pages`.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size) : data_(static_cast<std::byte*>(map_pages(size)), Unmap{size}) {}

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_ != nullptr ? data_.get_deleter().size : 0; }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* start) const { unmap_pages(start, size); }
  };

  std::unique_ptr<std::byte, Unmap> data_{nullptr, Unmap{0}};
};

}  // namespace tracefold
