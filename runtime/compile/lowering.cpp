#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

struct Registry {
  std::map<Op, std::vector<Lowering>> by_op;
  std::map<std::string, std::vector<Lowering>> by_name;
};

Registry& registry() {
  static Registry all;
  return all;
}

std::span<const Lowering> find_in(const auto& map, const auto& key) {
  const auto found = map.find(key);
  return found != map.end() ? found->second : std::span<const Lowering>();
}

}  // namespace

bool register_lowering(const Lowering& lowering) {
  for (const Op op : lowering.ops) registry().by_op[op].push_back(lowering);
  for (const std::string& name : qualified_names(lowering.aten)) registry().by_name[name].push_back(lowering);
  return true;
}

std::span<const Lowering> lowerings_for(const Expr& expr) {
  return expr.op() == Op::Opaque ? find_in(registry().by_name, expr.callee()->qualified_name())
                                 : find_in(registry().by_op, expr.op());
}

std::vector<std::string> names_with_lowerings() {
  const auto names = std::views::keys(registry().by_name);
  return {names.begin(), names.end()};
}

}  // namespace tracefold::runtime
