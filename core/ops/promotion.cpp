#include <tracefold/core/ops/promotion.h>

#include <tracefold/core/ops/shape_rules.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/result_type.h>

#include <vector>

namespace tracefold::rules {
namespace {

// Promotion tells tensors without axes from the others, so a tensor of unknown rank has a stand-in of each kind.
std::vector<at::Tensor> stand_ins(const Facts& facts) {
  std::vector<at::Tensor> tensors;
  if (!facts.dtype || c10::isQIntType(*facts.dtype)) return tensors;
  if (facts.shape.min_rank() == 0) tensors.push_back(at::empty({}, *facts.dtype));
  if (facts.shape.rank() != 0) tensors.push_back(at::empty({1}, *facts.dtype));
  return tensors;
}

}  // namespace

Dtype promote(const Facts& a, const Facts& b) {
  if (!a.is_tensor() || !b.is_tensor()) {
    const Facts& tensor = a.is_tensor() ? a : b;
    const c10::TypeKind number = (a.is_tensor() ? b : a).type->kind();
    if (number == c10::TypeKind::IntType && tensor.dtype != c10::ScalarType::Bool) return tensor.dtype;
    return number == c10::TypeKind::FloatType && tensor.is_floating() ? tensor.dtype : std::nullopt;
  }
  if (a.dtype == b.dtype) return a.dtype;
  Dtype agreed;
  for (const at::Tensor& left : stand_ins(a)) {
    for (const at::Tensor& right : stand_ins(b)) {
      const c10::ScalarType dtype = at::result_type(left, right);
      if (agreed && agreed != dtype) return std::nullopt;
      agreed = dtype;
    }
  }
  return agreed;
}

Dtype common_dtype(const Expr& expr) { return input(expr, 1).dtype ? input(expr, 1).dtype : input(expr).dtype; }

}  // namespace tracefold::rules
