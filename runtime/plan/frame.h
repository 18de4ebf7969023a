#pragma once

#include <tracefold/runtime/plan/arena_pool.h>
#include <tracefold/runtime/plan/view.h>

#include <ATen/core/ivalue.h>

#include <variant>

namespace tracefold::runtime {

/// A value that a call holds, and that only ATen can look into, such as a list or a sparse tensor.
struct Box {
  uint32_t number = 0;
};

/// What a plan knows of a value: the value itself, if it is a number or a constant; where its elements lie; or only
/// where it is held.
using Binding = std::variant<c10::IValue, View, Box>;

/// Whether a plan is made for its very value, as for a size.
bool is_bound_by_value(const c10::IValue& value);
Binding bind_constant(const c10::IValue& constant);

/// The memory of one call.
class Frame {
 public:
  /// It holds the inputs under their numbers.
  Frame(ArenaPool& pool, size_t arena_bytes, std::vector<c10::IValue> inputs);
  Frame(const Frame&) = delete;
  Frame(Frame&&) = delete;
  Frame& operator=(const Frame&) = delete;
  Frame& operator=(Frame&&) = delete;
  ~Frame() { pool_->give_back(std::move(arena_)); }

  /// The arena may move, with its first `used` bytes.
  void reserve(size_t arena_bytes, size_t used);

  void* start(const View& view) const { return start(view.buffer) + (view.offset * c10::elementSize(view.dtype)); }
  kernels::Cells cells(const Matrix& matrix) const {
    return {start(matrix.buffer) + matrix.byte_offset, matrix.stride, matrix.encoding};
  }
  kernels::Rows<float> floats(const Matrix& matrix) const { return cells(matrix).floats(); }
  kernels::Rows<uint8_t> bytes(const Matrix& matrix) const { return cells(matrix).bytes(); }

  /// For ATen. It shares the view's memory.
  at::Tensor tensor(const View& view);
  c10::IValue value(const Binding& binding);
  bool is_in_arena(const at::Tensor& tensor) const;

  const c10::IValue& held(uint32_t number) const { return held_[number]; }
  /// None frees what was there.
  void hold(uint32_t number, c10::IValue value);

 private:
  std::byte* start(const Buffer& buffer) const {
    if (buffer.kind == Buffer::Kind::Arena) return arena_.data();
    if (buffer.kind == Buffer::Kind::Held)
      return static_cast<std::byte*>(held_[buffer.number].toTensor().data_ptr());
    // No step writes a constant. Asking for a pointer that could would tell the tensor's owner that it has changed.
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
    return static_cast<std::byte*>(const_cast<void*>(buffer.constant.const_data_ptr()));
  }

  ArenaPool* pool_;
  Pages arena_;
  c10::Storage arena_storage_;  // Made when ATen first needs it.
  std::vector<c10::IValue> held_;
};

}  // namespace tracefold::runtime
