#include <tracefold/runtime/plan/arena.h>

#include <tracefold/runtime/memory.h>

#include <algorithm>

namespace tracefold::runtime {

// The largest buffer goes first, each into the lowest gap that holds it.
void lay_out_arena(Plan& plan) {
  std::vector<Buffer*> waiting;
  std::vector<size_t> live(plan.steps.size());
  for (Buffer& buffer : plan.buffers) {
    if (buffer.kind != Buffer::Kind::Arena || buffer.first_step > buffer.last_step) continue;
    buffer.bytes = (buffer.bytes + kAlignment - 1) / kAlignment * kAlignment;
    waiting.push_back(&buffer);
    for (size_t step = buffer.first_step; step <= buffer.last_step; ++step)
      plan.live_bytes = std::max(plan.live_bytes, live[step] += buffer.bytes);
  }
  std::ranges::stable_sort(waiting, std::greater(), &Buffer::bytes);

  std::vector<const Buffer*> placed;  // By offset.
  for (Buffer* buffer : waiting) {
    for (const Buffer* other : placed) {
      if (other->last_step < buffer->first_step || buffer->last_step < other->first_step) continue;
      if (other->place >= buffer->place + buffer->bytes) break;
      buffer->place = std::max(buffer->place, other->place + other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, buffer->place, {}, &Buffer::place), buffer);
    plan.arena_bytes = std::max(plan.arena_bytes, buffer->place + buffer->bytes);
  }
}

}  // namespace tracefold::runtime
