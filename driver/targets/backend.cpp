#include <tracefold/driver/targets/backend.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

namespace tracefold {
namespace {

// Export spells the graphs out in ATen calls, so nothing is left to do.
class PortableBackend final : public Backend {
  void compile(Model& model, const Keep& /*keep*/, Report& /*report*/) override {
    const auto calls_runtime = [](const Expr* expr) { return is_call_of(*expr, kRunProgram); };
    for (const Method& method : model.methods) {
      if (std::ranges::any_of(method.graph.exprs(), calls_runtime))
        fail("the module is already compiled for the cpu target; make the portable module from the original");
    }
  }

  void report_coverage(Report& report) const override { report.coverage.reset(); }
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Config& config) {
  return config.target == Target::Cpu ? make_cpu_backend(config.runtime) : std::make_unique<PortableBackend>();
}

}  // namespace tracefold
