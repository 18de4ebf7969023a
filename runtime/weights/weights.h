#pragma once

#include <tracefold/runtime/weights/packer.h>

#include <c10/util/FunctionRef.h>

#include <map>

namespace tracefold::runtime {

/// Says what is derived from a constant.
struct Form {
  enum class Kind : std::uint8_t {
    Panels,
    FloatDriver,
    IntegerProduct,
    IntegerDepthwise,
    IntegerWinograd,
    RoundedWeights,
    PlanarWeights,
    TermsByTap,
    WinogradWeights,
    RoundedWinogradWeights,
    WinogradGains,
    PaddedVector,
    Padding,
  };

  Kind kind = Kind::Panels;
  std::array<int64_t, 4> numbers{};  ///< Whatever else it depends on.
  WeightLayout layout;
  const kernels::MicroKernel* kernel = nullptr;

  auto operator<=>(const Form&) const = default;
};

/// A module's weights in the kernels' layouts, shared by all its programs, plans and threads.
class Weights {
 public:
  /// See `pack_weights`.
  Weights(std::span<Graph> graphs, GivenTensors given);

  const Placeholders& placeholders() const { return placeholders_; }
  bool is_placeholder(const Value& constant) const;
  at::Tensor original(const Value& constant) const { return placeholders_.original(constant.tensor()); }
  // These three are null unless the constant is such a placeholder.
  const PackedPart* part(const Value& constant) const;
  const Values* dequantized(const Value& constant) const;
  const CompressedWeight* compressed(const Value& constant) const;

  /// Unless the constant was given up for this very layout, it is packed at the first request.
  const PackedWeight& packed(const Value& constant, const WeightLayout& layout) const;

  /// What `make` gave at the first request for this form of the constant. It lives as long as the module.
  template <class Make>
  const auto& derived(const Value& constant, const Form& form, const Make& make) const {
    using Made = const std::invoke_result_t<Make>;
    return *static_cast<Made*>(find_or_make(constant, form, [&] { return std::make_shared<Made>(make()); }));
  }
  Slab& slab() const { return slab_; }

  size_t packed_bytes() const { return slab_.taken_bytes() + adopted_bytes_; }
  /// Those among them that lie in a mapped file, or in another module.
  size_t shared_bytes() const { return are_adopted_shared_ ? adopted_bytes_ : 0; }

 private:
  struct Derived {
    std::mutex mutex;  // Held while it is made, so that only those who need this very one wait.
    std::shared_ptr<const void> object;
  };

  const void* find_or_make(const Value& constant, const Form& form,
                           c10::function_ref<std::shared_ptr<const void>()> make) const;

  mutable Slab slab_;
  Placeholders placeholders_;
  size_t adopted_bytes_ = 0;  // Of the weights that were given packed, and are used so.
  bool are_adopted_shared_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<Identity, Form>, Derived> derived_;
};

}  // namespace tracefold::runtime
