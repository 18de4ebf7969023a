// The ops that hold a graph together: control flow, containers and a module's attributes. All but `own` stay when
// a graph is spelled out.
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

namespace tracefold::rules {
namespace {

// Facts

Facts attribute_facts(const Expr& expr) { return expr.attrs<AttributeAttrs>().is_state ? Facts{} : input(expr); }

// To ATen

Value* spell_own(Speller& speller) { return speller.call("aten::clone", {speller[0]}); }

}  // namespace

Family structure_ops() {
  return {
      {.info = {Op::Return, "return", kAny, NoAttrs{}}},
      {.info = {Op::Attribute, "attribute", 1, AttributeAttrs{}, attribute_facts}},
      {.info = {Op::SetAttribute, "set_attribute", 2, AttributeAttrs{}}},
      {.info = {Op::Opaque, "opaque", kAny, OpaqueAttrs{}}},
      {.info = {Op::If, "if", 1, NoAttrs{}}},
      {.info = {Op::Loop, "loop", kTwoOrMore, NoAttrs{}}},
      {.info = {Op::Fused, "fused", kAny, NoAttrs{}}},
      {.info = {Op::List, "list", kAny, NoAttrs{}}},
      {.info = {Op::Tuple, "tuple", kAny, NoAttrs{}}},
      {.info = {Op::Dict, "dict", kAny, NoAttrs{}}},
      {.info = {Op::Unpack, "unpack", 1, NoAttrs{}}},
      // `recognize` imports it, because its result is no tensor.
      {.info = {Op::Size, "size", 1, AxisAttrs{}}},
      {.info = {Op::Own, "own", 1, NoAttrs{}, same}, .spell_out = spell_own},
  };
}

}  // namespace tracefold::rules
