#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

#include <deque>
#include <stdexcept>

namespace tracefold::kernels {
namespace {

std::deque<MicroKernel>& table() {
  static std::deque<MicroKernel> rows;
  return rows;
}

bool takes(const MicroKernel& kernel, const WeightKind& weight) {
  return kernel.weight == weight.format && kernel.is_for_small_groups == weight.has_small_groups &&
         (weight.is_finite || !kernel.needs_finite_weights) &&
         kernel.terms_in_16_bits <= weight.most_terms_in_16_bits &&
         (weight.panel_width == 0 || weight.panel_width == kernel.panel_width);
}

}  // namespace

bool add_micro_kernel(const MicroKernel& kernel) {
  table().push_back(kernel);
  return true;
}

std::vector<const MicroKernel*> micro_kernels() {
  std::vector<const MicroKernel*> found;
  const int64_t best = cpu().target;
  for (const MicroKernel& kernel : table()) {
    if (kernel.target >= best) found.push_back(&kernel);
  }
  return found;
}

const MicroKernel& choose_micro_kernel(Format input, WeightKind weight) {
  std::vector<const MicroKernel*> kernels = micro_kernels();
  std::erase_if(kernels,
                [&](const MicroKernel* kernel) { return kernel->input != input || !takes(*kernel, weight); });
  if (kernels.empty()) throw std::logic_error("no micro-kernel takes these formats");
  return **std::ranges::max_element(
      kernels, {}, [](const MicroKernel* kernel) { return std::pair(kernel->rate, -kernel->target); });
}

}  // namespace tracefold::kernels
