#include <tracefold/core/model/deep_copy.h>
#include <tracefold/serving.h>

namespace tracefold {

torch::jit::Module copy_module(const torch::jit::Module& module) {
  return DeepCopier()(module._ivalue()).toObject();
}

}  // namespace tracefold
