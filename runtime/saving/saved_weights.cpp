#include <tracefold/runtime/saving/saved_weights.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/shared_bytes.h>

#include <ATen/ops/empty.h>

namespace tracefold::runtime {
namespace {

// A row of the matrix, as docs/formats.md has it.
struct Description {
  int64_t format = 0;
  kernels::PanelLayout panels;
  int64_t segment_length = 0;
  int64_t transposed_groups = 0;
  std::array<int64_t, 3> parts{-1, -1, -1};
};
constexpr int64_t kDescriptionNumbers = 12;
static_assert(sizeof(Description) == kDescriptionNumbers * sizeof(int64_t));

// The panels of a layer with few outputs are mostly zeros.
bool is_worth_saving_packed(const kernels::PanelLayout& layout) {
  constexpr int64_t kLeastBytes = 4096;
  const int64_t needed = layout.columns * layout.column_bytes();
  return needed >= kLeastBytes && layout.bytes() <= needed + (needed / 8);
}

// Whatever is used as it lies is also compared with the layout that its layer wants. This is for unpacking.
bool can_be_read(const Description& description, const at::Tensor& bytes) {
  const auto [columns, units, unit_bytes, width, last_width_step, bundle] = description.panels;
  const std::array sizes{columns, units, width, last_width_step, bundle};
  const double most = 2 * static_cast<double>(std::max(columns, bundle)) * static_cast<double>(units) *
                      static_cast<double>(last_width_step);
  return std::ranges::min(sizes) > 0 && std::ranges::max(sizes) <= INT32_MAX && most < 0x1p58 &&
         (unit_bytes == 2 || unit_bytes == 4) && width % last_width_step == 0 && description.format >= 0 &&
         description.format <= static_cast<int64_t>(kernels::Format::I4InGroups) &&
         bytes.scalar_type() == at::kByte && bytes.is_contiguous() && bytes.storage_offset() == 0 &&
         bytes.numel() == description.panels.bytes() && bytes.storage().nbytes() >= bytes.nbytes();
}

// A slab has huge pages, and lays the weights out in the order of their use.
std::shared_ptr<const std::byte> move_to(Slab& slab, const at::Tensor& bytes) {
  const std::shared_ptr<std::byte> copy = slab.take(bytes.nbytes());
  std::memcpy(copy.get(), bytes.const_data_ptr(), bytes.nbytes());
  discard_pages(bytes.mutable_data_ptr(), bytes.nbytes());
  return copy;
}

}  // namespace

int64_t append_packed(std::vector<at::Tensor>& tensors, const Placeholders& placeholders) {
  std::vector<Description> descriptions;
  std::vector<at::Tensor> packed;
  std::unordered_map<const std::byte*, size_t> places;
  std::unordered_map<Identity, at::Tensor> unpacked;  // Programs that share a weight go on doing so.
  for (int64_t number = 0; number < std::ssize(tensors); ++number) {
    const auto part = placeholders.parts.find(identity_of(tensors[number]));
    if (part == placeholders.parts.end()) continue;
    const auto& [layout, panels] = part->second.weight;
    if (!is_worth_saving_packed(layout.panels)) {
      at::Tensor& original = unpacked[part->first];
      if (!original.defined()) original = placeholders.original(tensors[number]);
      tensors[number] = original;
      continue;
    }
    const auto [place, is_new] = places.try_emplace(panels.get(), packed.size());
    if (is_new) {
      descriptions.push_back(
          {static_cast<int64_t>(layout.format), layout.panels, layout.segment_length, layout.transposed_groups});
      packed.push_back(at::empty({0}, at::kByte).set_(storage_over(panels, layout.panels.bytes())));
    }
    descriptions[place->second].parts.at(part->second.slot) = number;
  }
  if (packed.empty()) return 0;
  tensors.insert(tensors.end(), packed.begin(), packed.end());
  const at::Tensor& matrix = tensors.emplace_back(at::empty({std::ssize(packed), kDescriptionNumbers}, at::kLong));
  std::memcpy(matrix.mutable_data_ptr(), descriptions.data(), matrix.nbytes());
  return std::ssize(packed);
}

GivenTensors take_packed(std::vector<at::Tensor>& tensors, int64_t count) {
  if (count == 0) return {};
  const int64_t first = std::ssize(tensors) - count - 1;
  if (first < 0 || tensors.back().scalar_type() != at::kLong ||
      !tensors.back().sizes().equals({count, kDescriptionNumbers}))
    fail("it lacks the descriptions of its packed weights");
  std::vector<Description> descriptions(count);
  std::memcpy(static_cast<void*>(descriptions.data()), tensors.back().contiguous().const_data_ptr(),
              tensors.back().nbytes());

  GivenTensors given{.are_packed_shared = true};
  Slab slab;
  for (int64_t number = 0; number < count; ++number) {
    const auto& [format, layout, segment_length, transposed_groups, parts] = descriptions[number];
    const at::Tensor& bytes = tensors[first + number];
    if (!can_be_read(descriptions[number], bytes) || std::ranges::max(parts) >= first)
      fail("packed weight {} does not fit its description", number);
    const std::shared_ptr<const std::byte> shared = bytes_under(bytes.storage());
    given.are_packed_shared = given.are_packed_shared && shared != nullptr;
    const PackedWeight weight{{static_cast<kernels::Format>(format), layout, segment_length, transposed_groups},
                              shared != nullptr ? shared : move_to(slab, bytes)};
    for (size_t slot = 0; slot < parts.size(); ++slot) {
      if (parts.at(slot) >= 0) given.packed.push_back({tensors[parts.at(slot)], weight, slot});
    }
  }
  tensors.resize(first);
  return given;
}

}  // namespace tracefold::runtime
