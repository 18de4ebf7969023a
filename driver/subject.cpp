#include <tracefold/driver/subject.h>

namespace tracefold {

void change_floats(const c10::IValue& value, const TensorChange& change) {
  value.visit([&](const c10::IValue& part) {
    const bool is_plain = part.isTensor() && part.toTensor().defined() && part.toTensor().layout() == at::kStrided;
    if (is_plain && part.toTensor().is_floating_point() && part.toTensor().is_non_overlapping_and_dense())
      change(part.toTensor());
    return part.isCustomClass();
  });
}

}  // namespace tracefold
