#include <tracefold/driver/targets/cpu/aten_observer.h>

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>

namespace tracefold {
namespace {

AtenObserver*& active() {
  thread_local AtenObserver* observer = nullptr;
  return observer;
}

double per_output(const at::Tensor& weight) {
  return static_cast<double>(weight.numel()) / static_cast<double>(std::max<int64_t>(weight.size(0), 1));
}

// A transposed convolution's weight is [inputs, outputs of a group, taps...], and each input meets it once.
double terms_of_convolution(c10::ArrayRef<const c10::IValue> inputs) {
  const at::Tensor& weight = inputs[1].toTensor();
  if (!inputs[6].toBool()) return per_output(weight);
  return per_output(weight) * static_cast<double>(weight.size(0)) /
         static_cast<double>(weight.size(1) * inputs[8].toInt() * c10::multiply_integers(inputs[3].toIntVector()));
}

// PyTorch's quantized layers hold their weights in an object.
double terms_of_quantized(const c10::IValue& packed) {
  auto* unpack = packed.isCustomClass() ? packed.toObjectRef().type()->findMethod("unpack") : nullptr;
  const at::RecordFunctionGuard unobserved(false);
  return unpack != nullptr ? per_output((*unpack)({packed}).toTupleRef().elements()[0].toTensor()) : 0;
}

// How many products each element of the result sums. Zero unless it is one of the ops at which all layers and
// matrix products end up.
double terms_of(std::string_view name, c10::ArrayRef<const c10::IValue> inputs) {
  static const std::map<std::string_view, size_t> left_operands = {
      {"aten::mm", 0},      {"aten::bmm", 0},     {"aten::mv", 0},
      {"aten::dot", 0},     {"aten::_int_mm", 0}, {"aten::addmm", 1},
      {"aten::baddbmm", 1}, {"aten::addmv", 1},   {"aten::_addmm_activation", 1}};
  if (const auto left = left_operands.find(name); left != left_operands.end()) {
    const at::Tensor& matrix = inputs[left->second].toTensor();
    return matrix.dim() > 0 && !matrix.is_nested() && matrix.layout() == at::kStrided
               ? static_cast<double>(matrix.size(-1))
               : 0;
  }
  if (name == "aten::_convolution" || name == "aten::convolution")
    return inputs[1].toTensor().dim() > 2 && inputs[1].toTensor().numel() > 0 ? terms_of_convolution(inputs) : 0;
  if (name == "aten::_scaled_dot_product_flash_attention_for_cpu")
    return 2.0 * static_cast<double>(inputs[1].toTensor().size(-2));
  if (name == "aten::mkldnn_rnn_layer") {
    const at::Tensor& recurrent = inputs[2].toTensor();
    return static_cast<double>(inputs[1].toTensor().numel() + recurrent.numel()) /
           static_cast<double>(recurrent.size(-1));
  }
  return name.starts_with("quantized::") && inputs.size() > 1 ? terms_of_quantized(inputs[1]) : 0;
}

// A call from TorchScript shows its whole stack, on top of which lie the op's own values.
template <class Item>
c10::ArrayRef<Item> top_of(c10::ArrayRef<Item> stack, size_t count) {
  return stack.slice(stack.size() - std::min(count, stack.size()));
}

}  // namespace

AtenObserver::AtenObserver(const Subject& subject, bool counts, std::function<void(const AtenOp&)> see)
    : subject_(&subject),
      counts_(counts),
      see_(std::move(see)),
      handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end)
                                             .needsInputs(counts)
                                             .needsOutputs(counts)
                                             .scopes({at::RecordScope::FUNCTION}))) {
  active() = this;
}

AtenObserver::~AtenObserver() {
  at::removeCallback(handle_);
  active() = nullptr;
}

// Threads that ATen starts inherit the callbacks, but have no observer.
std::unique_ptr<at::ObserverContext> AtenObserver::begin(const at::RecordFunction& call) {
  AtenObserver* self = active();
  if (self == nullptr) return nullptr;
  if (++self->depth_ == 1) {
    self->op_ = {call.name(), self->subject_->running_origin()};
    self->start_ = std::chrono::steady_clock::now();
  }
  if (self->counts_ && self->product_depth_ == 0) {
    self->terms_ = terms_of(call.name(), top_of(call.inputs(), call.num_inputs()));
    if (self->terms_ > 0) self->product_depth_ = self->depth_;
  }
  return nullptr;
}

void AtenObserver::end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  AtenObserver* self = active();
  if (self == nullptr) return;
  if (self->depth_ == self->product_depth_) {
    self->product_depth_ = 0;
    const auto outputs = top_of<c10::IValue>(call.outputs(), call.num_outputs());
    if (!outputs.empty() && outputs.front().isTensor()) {
      const at::Tensor& result = outputs.front().toTensor();
      self->op_.multiply_adds += self->terms_ * static_cast<double>(result.numel());
      self->op_.dtype = result.scalar_type();
    }
  }
  if (--self->depth_ > 0) return;
  self->op_.milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - self->start_).count();
  self->see_(self->op_);
}

}  // namespace tracefold
