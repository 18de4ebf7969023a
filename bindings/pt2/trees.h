// How flat lists of inputs and outputs nest in tuples, lists and dicts.
#pragma once

#include <tracefold/bindings/pt2/archive.h>
#include <tracefold/core/model/emitter.h>

#include <span>

namespace tracefold::pt2 {

/// A named tuple counts as a tuple, and a dataclass or a model's output class as a dict of its fields.
struct Tree {
  enum class Kind : std::uint8_t { Leaf, Tuple, List, Dict };

  Kind kind = Kind::Leaf;
  std::vector<Tree> children;
  std::vector<c10::IValue> keys;  ///< Of a dict.

  /// Throws an Error that names a container which TorchScript has no match for.
  static Tree parse(const std::string& text);

  size_t leaf_count() const;
};

/// Both take their leaves from the front of the span. A list whose elements differ in type becomes a tuple.
c10::IValue nest(const Tree& tree, std::span<const c10::IValue>& leaves);
Value* emit_nested(const Emitter& emitter, const Tree& tree, std::span<Value* const>& leaves);

/// Emits the code that takes a nested value apart, and shows `see` each leaf with its path, such as `['a'][0]`.
void emit_leaves(const Emitter& emitter, const Tree& tree, Value* nested, const std::string& path,
                 const std::function<void(Value*, const std::string& path)>& see);

}  // namespace tracefold::pt2
