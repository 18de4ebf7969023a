#include <tracefold/core/support/error.h>
#include <tracefold/core/support/shared_bytes.h>
#include <tracefold/runtime/saving/saved_context.h>

#include "support/expect.h"
#include "support/program_fixture.h"
#include "support/tensors.h"

#include <hwy/targets.h>

namespace tracefold::runtime {
namespace {

constexpr std::string_view kLayers = R"(
  graph(%x: f32[2, 64, 5, 5]) {
    %a = conv(conv(%x, random[64, 64, 3, 3]{-0.1, 0.1}, exact=true), random[64, 1, 5, 5], groups=64, pad_begin=[2, 2], pad_end=[2, 2])
    %b = conv(conv(%a, random[64, 32, 2, 2]{-0.1, 0.1}, transposed=true, groups=2), random[64, 2, 3, 3], groups=32)
    %c = linear(flatten(%b, first=1, second=3), random[250, 256]{-0.1, 0.1})
    return linear(%c, random[3, 250])
  })";

// As a file gives it: no tensor shares memory with the module.
SavedContext through_a_file(const Context& context) {
  SavedContext saved = save_context(context);
  for (at::Tensor& tensor : std::get<2>(saved))
    tensor = bytes_under(tensor.storage()) != nullptr ? tensor.clone() : tensor;
  return saved;
}

using Saving = ProgramFixture;

TEST_P(Saving, PackedWeightsOpenOnAnyInstructionSet) {
  const Stack inputs{noise({2, 64, 5, 5})};
  hwy::SetSupportedTargetsForTest(0);
  std::vector<SavedContext> files;
  c10::IValue expected;
  for (const int64_t target : instruction_sets()) {
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~(target - 1));
    const Context context(parse(kLayers), {});
    expected = context.run(inputs).front();
    files.push_back(through_a_file(context));
    EXPECT_EQ(std::get<3>(files.back()).at("packed_weights"), 5);
    hwy::SetSupportedTargetsForTest(0);
  }
  SetUp();
  for (SavedContext& file : files) expect_close(load_context(std::move(file))->run(inputs).front(), expected);
}

TEST_P(Saving, ACopySharesThePackedWeightsAndOutlivesItsOriginal) {
  const Stack inputs{noise({2, 64, 5, 5})};
  auto original = std::make_unique<const Context>(parse(kLayers), RuntimeConfig());
  const c10::IValue expected = original->run(inputs).front();
  const auto copy = load_context(save_context(*original));
  EXPECT_GT(10 * copy->weights().shared_bytes(), 9 * copy->weights().packed_bytes());
  EXPECT_EQ(load_context(through_a_file(*original))->weights().shared_bytes(), 0);
  expect_close(original->run(inputs).front(), expected, 0);
  original.reset();
  expect_close(copy->run(inputs).front(), expected, 0);
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(Saving);

TEST(SavedWeights, AWrongDescriptionIsRefusedOrUnpackedSafely) {
  const Context context(parse("graph(%x: f32[2, 64]) { return linear(%x, random[128, 64]) }"), {});
  int refused = 0;
  for (int64_t place = 0; place < 12; ++place) {
    for (const int64_t number : {int64_t{-2}, int64_t{0}, int64_t{3}, int64_t{64}, INT64_MAX}) {
      SavedContext saved = through_a_file(context);
      std::get<2>(saved).back()[0][place] = number;
      ASSERT_EQ(std::get<3>(saved).erase("checksum"), 1);
      try {
        load_context(std::move(saved))->run({noise({2, 64})});
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GE(refused, 35);
  SavedContext saved = through_a_file(context);
  std::get<2>(saved).back()[0][4] = 1;
  expect_error([&] { load_context(std::move(saved)); }, "checksum");
}

}  // namespace
}  // namespace tracefold::runtime
