#include <tracefold/core/text/input_shape.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>
#include <tracefold/core/text/names.h>

#include <ATen/ops/empty.h>

#include <charconv>

namespace tracefold {

InputShape InputShape::parse(std::string_view text) {
  constexpr double kMostElements = 1e9;
  const size_t colon = text.find(':');
  const auto dtype = colon == std::string_view::npos ? at::kFloat : find_dtype(lowercase(text.substr(colon + 1)));
  if (!dtype) fail("unknown dtype; use one such as float32, int64 or uint8");

  InputShape shape{.dtype = *dtype};
  const std::string sizes = lowercase(text.substr(0, colon));
  double count = 1;
  for (const auto part : std::views::split(sizes, 'x')) {
    const std::string_view digits(part.begin(), part.end());
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), shape.sizes.emplace_back());
    if (error != std::errc() || end != digits.end() || shape.sizes.back() < 0)
      fail("not a shape; write it like 1x3x224x224 or 1x128:int64");
    count *= static_cast<double>(shape.sizes.back());
  }
  if (!(count <= kMostElements)) fail("an input may have at most {:g} elements", kMostElements);
  return shape;
}

at::Tensor InputShape::fill(const at::Generator& generator) const {
  constexpr int64_t kByteValues = 256;
  if (!c10::isIntegralType(dtype, /*includeBool=*/true)) return at::empty(sizes).normal_(0, 1, generator).to(dtype);
  return at::empty(sizes, at::kLong).random_(dtype == at::kByte ? kByteValues : 2, generator).to(dtype);
}

}  // namespace tracefold
