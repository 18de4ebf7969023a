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
  /// Tells the report how much of the finished module is compiled.
  virtual void report_coverage(const Subject& module, const std::vector<Example>& examples,
                               Report& report) const = 0;
};

std::unique_ptr<Backend> make_backend(const Config& config);
/// Throws an Error in a build without the runtime.
std::unique_ptr<Backend> make_cpu_backend(const RuntimeConfig& config);

}  // namespace tracefold
