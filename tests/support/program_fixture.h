#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/runtime/kernels/fast_paths.h>

#include <gtest/gtest.h>

#include <string_view>

namespace tracefold {

/// Runs a test once for each instruction set that was compiled and that the CPU has. Since the cost of a
/// convolution's methods depends on that, it prefers the usual ones until a test calls `runtime::prefer_method`.
class ProgramFixture : public testing::TestWithParam<int64_t> {
 public:
  static std::vector<int64_t> instruction_sets();
  static std::string name_of(const testing::TestParamInfo<int64_t>& info);

 protected:
  void SetUp() override;
  void TearDown() override;

  /// Optimizes and compiles the graph, and compares it with the reference interpreter, at one thread and at three,
  /// which must give the same bits, and with a NaN among the inputs. The name of some step's kernel must begin with
  /// the words `kernel`. Returns the names of all.
  static std::vector<std::string> expect_runs_on(std::string_view kernel, std::string_view text);
  /// The same, and it takes that path.
  static void expect_runs_by(kernels::FastPath path, std::string_view kernel, std::string_view text) {
    EXPECT_TRUE(takes(path, [&] { expect_runs_on(kernel, text); })) << text;
  }
  /// The same for the first of these, and no step computes anything under a name that is not among them.
  static void expect_runs_only(const std::vector<std::string>& patterns, std::string_view text);
  /// Quantizes and compiles the graph, and compares it with its simulation. Steps must stay on bytes. `kernel` is a
  /// pattern for a whole name, as in a shell. It does so with each matrix unit, too.
  static void expect_runs_in_int8(std::string_view kernel, std::string_view text, bool may_use_floats = false);
  /// For each kernel that rounds, and that the precision allows: compiles the graph with that one preferred, and
  /// compares it with the reference interpreter, also with a NaN. Some step must be named `kernel` and its
  /// arithmetic.
  static void expect_runs_rounded(Precision precision, std::string_view kernel, std::string_view text);
  /// Stores the graph's weights so, compiles it, and compares it with its simulation, also with a NaN.
  static void expect_runs_with_weights(std::optional<WeightFormat> weights, std::string_view kernel,
                                       std::string_view text);
};

}  // namespace tracefold

#define TRACEFOLD_ON_EVERY_INSTRUCTION_SET(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(ProgramFixture::instruction_sets()), ProgramFixture::name_of)
