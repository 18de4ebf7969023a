#include <tracefold/bindings/torchscript/deep_copy.h>

#include <ATen/ops/empty.h>

namespace tracefold {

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
  if (tensor.layout() != at::kStrided || tensor.is_quantized() || tensor.is_nested() || tensor.is_conj() ||
      tensor.is_neg()) {
    return tensor.detach().clone();
  }
  c10::Storage& storage = storages_[tensor.storage().unsafeGetStorageImpl()];
  if (!storage)
    storage = at::empty({0}, tensor.options().dtype(at::kByte)).set_(tensor.storage()).clone().storage();
  return at::empty({0}, tensor.options()).set_(storage, tensor.storage_offset(), tensor.sizes(), tensor.strides());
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

}  // namespace tracefold
