#include "numpy.h"

#include <tracefold/tools.h>
#include <tracefold/tracefold.h>

#include <ATen/ops/empty.h>

#include <charconv>
#include <cstring>
#include <map>

namespace tracefold::cli {
namespace {

constexpr uint64_t kMostBytes = uint64_t{2} << 30U;

std::string_view slice(std::string_view bytes, size_t start, size_t count) {
  if (start > bytes.size() || count > bytes.size() - start) fail("the file is truncated; save it again");
  return bytes.substr(start, count);
}

uint64_t little_endian(std::string_view bytes, size_t start, size_t count) {
  uint64_t number = 0;
  for (const char byte : slice(bytes, start, count) | std::views::reverse)
    number = (number << 8U) | static_cast<unsigned char>(byte);
  return number;
}

// The header is a Python dict. This is what stands between the brackets or quotes after a key.
std::string_view field(std::string_view header, std::string_view key, char open, char close) {
  const size_t at = header.find(key);
  const size_t start = at == std::string_view::npos ? at : header.find(open, at + key.size());
  const size_t end = start == std::string_view::npos ? start : header.find(close, start + 1);
  if (end == std::string_view::npos) fail("the array's header lacks {}", key);
  return header.substr(start + 1, end - start - 1);
}

c10::ScalarType dtype_of(std::string_view code) {
  static const std::map<std::string_view, c10::ScalarType> known = {
      {"<f2", at::kHalf}, {"<f4", at::kFloat}, {"<f8", at::kDouble}, {"|i1", at::kChar}, {"<i2", at::kShort},
      {"<i4", at::kInt},  {"<i8", at::kLong},  {"|u1", at::kByte},   {"|b1", at::kBool}};
  const auto found = known.find(code);
  if (found == known.end())
    fail("the array's dtype is not supported; convert it to a little-endian float, int, uint8 or bool");
  return found->second;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with("\x93NUMPY"); }

bool is_npz(std::istream& archive) {
  ZipReader reader(archive);
  return reader.next() && reader.name().ends_with(".npy");
}

at::Tensor read_npy(std::string_view bytes) {
  if (!is_npy(bytes)) fail("not a NumPy array");
  const size_t length_size = little_endian(bytes, 6, 1) == 1 ? 2 : 4;
  const std::string_view header = slice(bytes, 8 + length_size, little_endian(bytes, 8, length_size));
  const c10::ScalarType dtype = dtype_of(field(header, "'descr'", '\'', '\''));
  std::vector<int64_t> sizes;
  auto size = static_cast<double>(c10::elementSize(dtype));
  for (const auto part : std::views::split(field(header, "'shape'", '(', ')'), ',')) {
    std::string_view digits(part.begin(), part.end());
    digits.remove_prefix(std::min(digits.find_first_not_of(' '), digits.size()));
    if (digits.empty()) continue;
    if (std::from_chars(digits.begin(), digits.end(), sizes.emplace_back()).ec != std::errc() || sizes.back() < 0)
      fail("the array's shape is not valid");
    size *= static_cast<double>(std::max<int64_t>(sizes.back(), 1));  // An empty array has strides too.
  }
  if (!(size <= kMostBytes)) fail("an array may have at most {} bytes", kMostBytes);
  const std::string_view data =
      slice(bytes, 8 + length_size + header.size(), c10::multiply_integers(sizes) * c10::elementSize(dtype));

  const bool is_reversed = header.find("'fortran_order': True") != std::string_view::npos;
  if (is_reversed) std::ranges::reverse(sizes);
  const at::Tensor tensor = at::empty(sizes, dtype);
  std::ranges::copy(data, static_cast<char*>(tensor.data_ptr()));
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) axes.push_back(is_reversed ? tensor.dim() - 1 - axis : axis);
  return tensor.permute(axes).contiguous();
}

std::vector<NamedArray> read_npz(std::istream& archive) {
  constexpr uint64_t kMostHeaderBytes = 1U << 16U;
  std::vector<NamedArray> arrays;
  for (ZipReader reader(archive); reader.next();) {
    if (reader.size() > kMostBytes + kMostHeaderBytes) fail("an array may have at most {} bytes", kMostBytes);
    arrays.emplace_back(reader.name().substr(0, reader.name().rfind('.')), read_npy(reader.read()));
  }
  return arrays;
}

}  // namespace tracefold::cli
