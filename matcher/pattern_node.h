#pragma once

#include <tracefold/matcher/pattern.h>

#include <cstdint>

namespace tracefold {

/// What a Pattern is made of. Only the matcher needs this.
struct PatternNode {
  enum class Kind : std::uint8_t { Leaf, Expression, Alternatives };
  enum class OutsideReaders : std::uint8_t { None, OfSize, Any };

  struct Test {
    std::string description;
    std::function<bool(const Value&)> passes;
  };

  Kind kind = Kind::Leaf;
  std::vector<Test> tests;
  std::vector<Pattern> children;  ///< The operands, or the alternatives.
  OutsideReaders outside_readers = OutsideReaders::None;
};

}  // namespace tracefold
