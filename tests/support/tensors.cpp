#include "support/tensors.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

namespace tracefold {

at::Tensor noise(c10::IntArrayRef sizes, uint64_t seed) {
  return at::empty(sizes).normal_(0, 1, at::detail::createCPUGenerator(seed));
}

Stack inputs_for(const Graph& graph, int64_t size) {
  Stack inputs;
  for (const Value* input : graph.inputs()) {
    const Shape& shape = graph.example_shapes().at(input);
    Ints sizes;
    for (int64_t axis = -shape.min_rank(); axis < 0; ++axis) {
      sizes.push_back(is_number(shape.at(axis)) ? shape.at(axis) : size - axis);
    }
    inputs.emplace_back(noise(sizes, inputs.size()).mul(2).to(input->facts().dtype.value_or(at::kFloat)));
  }
  return inputs;
}

void expect_close(const c10::IValue& actual, const c10::IValue& expected, double tolerance) {
  ASSERT_EQ(actual.tagKind(), expected.tagKind());
  if (expected.isTuple()) {
    const auto& parts = expected.toTupleRef().elements();
    ASSERT_EQ(actual.toTupleRef().size(), parts.size());
    for (size_t i = 0; i < parts.size(); ++i) expect_close(actual.toTupleRef().elements()[i], parts[i], tolerance);
    return;
  }
  if (!expected.isTensor()) {
    EXPECT_TRUE(actual == expected) << actual << " is not " << expected;
    return;
  }
  ASSERT_EQ(actual.toTensor().sizes(), expected.toTensor().sizes());
  ASSERT_EQ(actual.toTensor().scalar_type(), expected.toTensor().scalar_type());
  const at::Tensor got = actual.toTensor().to(at::kDouble);
  const at::Tensor wanted = expected.toTensor().to(at::kDouble);
  const double largest = wanted.numel() > 0 ? wanted.nan_to_num(0, 0, 0).abs().max().item<double>() : 0;
  EXPECT_TRUE(got.allclose(wanted, 0, tolerance * largest, /*equal_nan=*/true))
      << "off by " << got.sub(wanted).abs().max().item<double>() << " in " << largest;
}

}  // namespace tracefold
