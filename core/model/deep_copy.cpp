#include <tracefold/core/model/deep_copy.h>

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

namespace tracefold {
namespace {

bool is_plain_view(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested() && !tensor.is_conj() &&
         !tensor.is_neg();
}

}  // namespace

c10::IValue DeepCopier::operator()(const c10::IValue& value) {
  if (!value.isTensor() && !value.isTuple() && !value.isList() && !value.isGenericDict() && !value.isObject())
    return value;
  const void* identity = value.isTensor() ? value.unsafeToTensorImpl() : value.internalToPointer();
  if (const auto known = copies_.find(identity); known != copies_.end()) return known->second;
  return copies_[identity] = value.isTensor() ? copy_tensor(value.toTensor()) : copy_container(value);
}

at::Tensor DeepCopier::copy_tensor(const at::Tensor& tensor) {
  if (!tensor.defined() || (tensor.has_storage() && shared_.contains(tensor.storage().unsafeGetStorageImpl())))
    return tensor;
  if (!is_plain_view(tensor)) return tensor.detach().clone();
  Part& part = storages_[tensor.storage().unsafeGetStorageImpl()];
  if (!part.copy) {
    const at::Tensor bytes = at::empty({0}, tensor.options().dtype(at::kByte)).set_(tensor.storage());
    part.copy = (part.end > 0 ? bytes.slice(0, part.begin, part.end) : bytes).clone().storage();
  }
  const int64_t offset = std::max<int64_t>(tensor.storage_offset() - (part.begin / tensor.element_size()), 0);
  return at::empty({0}, tensor.options()).set_(part.copy, offset, tensor.sizes(), tensor.strides());
}

c10::IValue DeepCopier::copy_container(const c10::IValue& value) {
  if (value.isTuple()) {
    std::vector<c10::IValue> elements;
    for (const c10::IValue& element : value.toTupleRef().elements()) elements.push_back((*this)(element));
    const auto type = value.toTupleRef().type();
    return type->name() ? c10::ivalue::Tuple::createNamed(std::move(elements), type)
                        : c10::ivalue::Tuple::create(std::move(elements));
  }
  if (value.isList()) {
    const c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& element : value.toListRef()) list.push_back((*this)(element));
    return list;
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict original = value.toGenericDict();
    const c10::impl::GenericDict dict(original.keyType(), original.valueType());
    for (const auto& entry : original) dict.insert(entry.key(), (*this)(entry.value()));
    return dict;
  }
  if (value.isCustomClass()) return value;
  const auto object = value.toObjectRef().copy();
  copies_[value.internalToPointer()] = object;  // An object may hold itself.
  for (size_t slot = 0; slot < object->slots().size(); ++slot)
    object->setSlot(slot, (*this)(object->getSlot(slot)));
  return object;
}

std::vector<c10::IValue> copy_arguments(const std::vector<c10::IValue>& arguments) {
  constexpr int64_t kAlignment = 64;
  const c10::IValue all = c10::ivalue::Tuple::create(arguments);
  DeepCopier copy;
  all.visit([&](const c10::IValue& value) {
    if (!value.isTensor()) return value.isCustomClass() || value.isPyObject();
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined() || !is_plain_view(tensor) || tensor.numel() == 0) return true;
    const int64_t begin = tensor.storage_offset() * tensor.element_size() / kAlignment * kAlignment;
    const auto end = static_cast<int64_t>(at::detail::computeStorageNbytes(
        tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset()));
    DeepCopier::Part& part = copy.storages_[tensor.storage().unsafeGetStorageImpl()];
    part = {part.end > 0 ? std::min(part.begin, begin) : begin, std::max(part.end, end)};
    return true;
  });
  return copy(all).toTupleRef().elements().vec();
}

}  // namespace tracefold
