#include <tracefold/runtime/plan/arena.h>

#include <tracefold/runtime/weights/slab.h>

#include <algorithm>

namespace tracefold::runtime {

// The tightest gap that holds it, or else the end, with any gap that lies there.
ArenaLayout::Block ArenaLayout::allocate(size_t bytes) {
  bytes = aligned(bytes);
  if (bytes == 0) return {};
  most_live_bytes_ = std::max(most_live_bytes_, live_bytes_ += bytes);
  const auto gap = std::ranges::min_element(
      gaps_, {}, [&](const Block& some) { return some.bytes >= bytes ? some.bytes : SIZE_MAX; });
  if (gap != gaps_.end() && gap->bytes >= bytes) {
    const Block block{gap->offset, bytes};
    *gap = {gap->offset + bytes, gap->bytes - bytes};
    if (gap->bytes == 0) gaps_.erase(gap);
    return block;
  }
  Block block{bytes_, bytes};
  if (!gaps_.empty() && gaps_.back().offset + gaps_.back().bytes == bytes_) {
    block.offset = gaps_.back().offset;
    gaps_.pop_back();
  }
  bytes_ = block.offset + bytes;
  return block;
}

void ArenaLayout::free(Block block) {
  if (block.bytes == 0) return;
  live_bytes_ -= block.bytes;
  auto next = std::ranges::upper_bound(gaps_, block.offset, {}, &Block::offset);
  if (next != gaps_.end() && next->offset == block.offset + block.bytes) {
    block.bytes += next->bytes;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin() && next[-1].offset + next[-1].bytes == block.offset) {
    next[-1].bytes += block.bytes;
  } else {
    gaps_.insert(next, block);
  }
}

}  // namespace tracefold::runtime
