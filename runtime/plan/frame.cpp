#include <tracefold/runtime/plan/frame.h>

namespace tracefold::runtime {

bool is_bound_by_value(const c10::IValue& value) {
  return value.isInt() || value.isDouble() || value.isBool() || value.isNone() || value.isDevice();
}

Binding bind_constant(const c10::IValue& constant) {
  if (constant.isTensor() && is_addressable(constant.toTensor()))
    return Binding(std::in_place_type<View>, View::of_constant(constant.toTensor()));
  return Binding(std::in_place_type<c10::IValue>, constant);
}

Frame::Frame(ArenaPool& pool, size_t arena_bytes, std::vector<c10::IValue> inputs)
    : pool_(&pool), arena_(pool.take(arena_bytes + kernels::kByteSlack)), held_(std::move(inputs)) {}

void Frame::reserve(size_t arena_bytes, size_t used) {
  if (arena_bytes + kernels::kByteSlack <= arena_.size()) return;
  arena_ = pool_->grow(std::move(arena_), arena_bytes + kernels::kByteSlack, used);
  arena_storage_ = {};
}

at::Tensor Frame::tensor(const View& view) {
  const auto window = [&](c10::Storage storage, int64_t first) {
    at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), c10::scalarTypeToTypeMeta(view.dtype));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(view.sizes), view.strides,
                                                        first + view.offset);
    return tensor;
  };
  if (view.is_in_arena()) {
    if (!arena_storage_)
      arena_storage_ = {c10::Storage::use_byte_size_t(), arena_.size(), at::DataPtr(arena_.data(), at::kCPU)};
    return window(arena_storage_, 0);
  }
  // A Python number that the tracer wrapped promotes like a number only as long as it is this very tensor.
  const at::Tensor& owner = view.is_constant() ? view.buffer.constant : held_[view.buffer.number].toTensor();
  return view.offset == 0 && view.is_laid_out_like(owner) ? owner : window(owner.storage(), owner.storage_offset());
}

c10::IValue Frame::value(const Binding& binding) {
  if (const auto* view = std::get_if<View>(&binding)) return tensor(*view);
  const auto* box = std::get_if<Box>(&binding);
  return box != nullptr ? held_[box->number] : std::get<c10::IValue>(binding);
}

bool Frame::is_in_arena(const at::Tensor& tensor) const {
  return arena_storage_ && tensor.has_storage() && tensor.storage().is_alias_of(arena_storage_);
}

void Frame::hold(uint32_t number, c10::IValue value) {
  if (number >= held_.size()) held_.resize(number + 1);
  held_[number] = std::move(value);
}

}  // namespace tracefold::runtime
