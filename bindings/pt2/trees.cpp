#include <tracefold/bindings/pt2/trees.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/support/error.h>

namespace tracefold::pt2 {
namespace {

using Kind = Tree::Kind;
using Types = std::vector<c10::TypePtr>;

std::vector<c10::IValue> keys_of(const Json& node) {
  Json names =
      node.at("context").is_string() ? parse_json(node.at("context").get<std::string>()) : node.at("context");
  if (names.is_object()) names = Json(names.at("dict_context"));  // A defaultdict.
  // A dataclass lists the fields that have a value, then those that are None.
  if (names.is_array() && !names.empty() && names.front().is_array()) names = Json(names.front());
  std::vector<c10::IValue> keys;
  for (const Json& name : list_in(names))
    keys.push_back(name.is_string() ? c10::IValue(name.get<std::string>()) : c10::IValue(integer_in(name)));
  const auto differ = [](const c10::IValue& a, const c10::IValue& b) { return a.isString() != b.isString(); };
  if (keys.size() != node.at("children_spec").size() || std::ranges::adjacent_find(keys, differ) != keys.end())
    fail("its keys must be all strings or all integers");
  return keys;
}

Tree read_tree(const Json& node) {
  if (node.at("type").is_null()) return {};
  const std::string type = node.at("type");
  Tree tree{Kind::Dict};
  if (type == "builtins.tuple" || type == "collections.namedtuple" || type.starts_with("torch.return_types.")) {
    tree.kind = Kind::Tuple;
  } else if (type == "builtins.list" || type.ends_with(".immutable_list")) {
    tree.kind = Kind::List;
  } else {
    try {
      tree.keys = keys_of(node);
    } catch (const std::exception&) {
      fail(
          "the container {} is not supported; use tuples, lists, and dicts whose keys are all strings or all "
          "integers",
          type);
    }
  }
  for (const Json& child : list_in(node.at("children_spec"))) tree.children.push_back(read_tree(child));
  return tree;
}

c10::TypePtr type_of(const Tree& tree, const Types& parts) {
  const bool is_uniform =
      std::ranges::all_of(parts, [&](const c10::TypePtr& part) { return *part == *parts.front(); });
  if (tree.kind == Kind::Tuple || (tree.kind == Kind::List && !is_uniform)) return c10::TupleType::create(parts);
  c10::TypePtr element = parts.empty() ? c10::TensorType::get() : parts.front();
  if (tree.kind == Kind::List) return c10::ListType::create(element);
  if (!is_uniform) element = c10::AnyType::get();
  return c10::DictType::create(tree.keys.empty() ? c10::StringType::get() : tree.keys.front().type(), element);
}

template <class T>
T take_front(std::span<const T>& leaves) {
  return std::exchange(leaves, leaves.subspan(1)).front();
}

Value* emit_lookup(const Emitter& emitter, Value* dict, const c10::IValue& key, const c10::TypePtr& type) {
  const OpaqueAttrs attrs{
      Callee::get(key.isString() ? "aten::__getitem__.Dict_str" : "aten::__getitem__.Dict_int")};
  const ExprSpec spec{Op::Opaque, {dict, emitter.constant(key)}, attrs, {type}};
  return emitter.graph->append(*emitter.block, spec)->result();
}

}  // namespace

Tree Tree::parse(const std::string& text) { return read_tree(parse_json(text).at(1)); }

size_t Tree::leaf_count() const {
  size_t count = kind == Kind::Leaf ? 1 : 0;
  for (const Tree& child : children) count += child.leaf_count();
  return count;
}

c10::IValue nest(const Tree& tree, std::span<const c10::IValue>& leaves) {
  if (tree.kind == Kind::Leaf) return take_front(leaves);
  Stack parts;
  Types types;
  for (const Tree& child : tree.children)
    types.push_back(c10::unshapedType(parts.emplace_back(nest(child, leaves)).type()));
  const c10::TypePtr type = type_of(tree, types);
  if (type->kind() == c10::TypeKind::TupleType) return c10::ivalue::Tuple::create(std::move(parts));
  if (tree.kind == Kind::List) {
    const c10::impl::GenericList list(type->containedType(0));
    for (const c10::IValue& part : parts) list.push_back(part);
    return list;
  }
  if (type->containedType(1) == c10::AnyType::get())
    fail("a dict among the inputs has values of different types, which is not supported; pass them separately");
  const c10::impl::GenericDict dict(type->containedType(0), type->containedType(1));
  for (size_t i = 0; i < parts.size(); ++i) dict.insert(tree.keys[i], parts[i]);
  return dict;
}

Value* emit_nested(const Emitter& emitter, const Tree& tree, std::span<Value* const>& leaves) {
  if (tree.kind == Kind::Leaf) return take_front(leaves);
  Values operands;
  Types types;
  for (size_t i = 0; i < tree.children.size(); ++i) {
    if (tree.kind == Kind::Dict) operands.push_back(emitter.constant(tree.keys[i]));
    operands.push_back(emit_nested(emitter, tree.children[i], leaves));
    types.push_back(operands.back()->facts().type);
  }
  const c10::TypePtr type = type_of(tree, types);
  if (type->kind() == c10::TypeKind::TupleType) return emitter.emit(Op::Tuple, operands, {type})->result();
  return emitter.emit(tree.kind == Kind::List ? Op::List : Op::Dict, operands, {type})->result();
}

void emit_leaves(const Emitter& emitter, const Tree& tree, Value* nested, const std::string& path,
                 const std::function<void(Value*, const std::string& path)>& see) {
  if (tree.kind == Kind::Leaf) return see(nested, path);
  if (tree.children.empty()) return;
  const c10::TypePtr type = nested->facts().type;
  Types types = type->containedTypes().vec();
  if (type->kind() != c10::TypeKind::TupleType) types = Types(tree.children.size(), types.back());
  const Expr* unpacked = tree.kind == Kind::Dict ? nullptr : emitter.emit(Op::Unpack, {nested}, types);
  for (size_t i = 0; i < tree.children.size(); ++i) {
    const c10::IValue key = unpacked != nullptr ? c10::IValue(static_cast<int64_t>(i)) : tree.keys[i];
    Value* part = unpacked != nullptr ? unpacked->results()[i] : emit_lookup(emitter, nested, key, types[i]);
    const std::string step =
        key.isString() ? fmt::format("['{}']", key.toStringRef()) : fmt::format("[{}]", key.toInt());
    emit_leaves(emitter, tree.children[i], part, path + step, see);
  }
}

}  // namespace tracefold::pt2
