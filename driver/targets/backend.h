// What the driver asks of a target.
#pragma once

#include <tracefold/driver/subject.h>

#include <functional>

namespace tracefold {

/// Gives the tensor, or a copy if it lies in the original module's memory.
using Keep = std::function<at::Tensor(const at::Tensor&)>;

/// One target's work on one model.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend(Backend&&) = delete;
  Backend& operator=(const Backend&) = delete;
  Backend& operator=(Backend&&) = delete;
  virtual ~Backend() = default;

  /// Turns the rewritten graphs into those that the module will have. Tensors that it holds on to go through
  /// `keep`.
  virtual void compile(Model& model, const Keep& keep, Report& report) = 0;
  /// A copy of the finished module, whose first call shows how much of it is compiled. The module must outlive it.
  virtual Callable observed_instance(const Subject& module) { return module.instance(); }
  /// Tells the report what that call showed, or what the weights do if there was none.
  virtual void report_coverage(Report& report) const = 0;
};

std::unique_ptr<Backend> make_backend(const Config& config);
/// Throws an Error in a build without the runtime.
std::unique_ptr<Backend> make_cpu_backend(const RuntimeConfig& config);

}  // namespace tracefold
