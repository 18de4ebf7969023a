#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

#include <tracefold/runtime/kernels/matrix/self_check.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <set>
#include <stdexcept>

namespace tracefold::kernels {
namespace {

struct Row {
  MicroKernel kernel;
  std::atomic<double> rate = -1;  // Negative until it is first asked for.
};

std::deque<Row>& table() {
  static std::deque<Row> rows;
  return rows;
}

struct Refusals {
  std::mutex mutex;
  std::set<std::string> reasons;
};

Refusals& refusals() {
  static Refusals all;
  return all;
}

bool takes(const MicroKernel& kernel, const WeightKind& weight) {
  return kernel.preparation == nullptr && kernel.weight == weight.format &&
         kernel.is_for_small_groups == weight.has_small_groups &&
         (weight.is_finite || !kernel.needs_finite_weights) &&
         kernel.terms_in_16_bits <= weight.most_terms_in_16_bits &&
         (weight.panel_width == 0 || weight.panel_width == kernel.panel_width);
}

double find_rate(const MicroKernel& kernel) {
  const double rate = kernel.rate * (kernel.share_of_rate != nullptr ? kernel.share_of_rate() : 1);
  if (rate == 0 || kernel.preparation == nullptr || agrees_with_plain_loop(kernel)) return rate;
  refuse_kernel(
      "the kernel " + std::string(kernel.name) +
      " gives wrong sums on this machine, so a slower one is used; please report it, with the CPU's name");
  return 0;
}

}  // namespace

bool add_micro_kernel(const MicroKernel& kernel) {
  table().emplace_back().kernel = kernel;
  return true;
}

std::vector<const MicroKernel*> micro_kernels() {
  std::vector<const MicroKernel*> found;
  const int64_t best = cpu().target;
  for (const Row& row : table()) {
    // A preparation writes whole vectors of the best instruction set.
    const bool is_too_narrow = row.kernel.preparation != nullptr && row.kernel.last_width_step < lanes();
    if (row.kernel.target >= best && !is_too_narrow) found.push_back(&row.kernel);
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

// Threads that ask at once each find the same rate, and none waits.
double rate_here(const MicroKernel& kernel) {
  Row& row = *std::ranges::find(table(), &kernel, [](const Row& some) { return &some.kernel; });
  if (row.rate < 0) row.rate = find_rate(kernel);
  return row.rate;
}

void refuse_kernel(std::string reason) {
  const std::scoped_lock lock(refusals().mutex);
  refusals().reasons.insert(std::move(reason));
}

std::vector<std::string> refused_kernels() {
  const std::scoped_lock lock(refusals().mutex);
  return {refusals().reasons.begin(), refusals().reasons.end()};
}

}  // namespace tracefold::kernels
