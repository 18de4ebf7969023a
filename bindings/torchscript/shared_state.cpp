#include <tracefold/bindings/torchscript/shared_state.h>

#include <tracefold/core/aten/spell_out.h>

#include <map>
#include <set>

namespace tracefold {
namespace {

struct Read {
  Graph* graph;
  Expr* expr;

  const at::Tensor& tensor() const { return expr->operand(0)->tensor(); }
  const std::string& path() const { return expr->attrs<AttributeAttrs>().path; }
};

// By storage. An attribute that a method assigns, or reshapes in place, does not stay the view that it was.
std::map<const void*, std::vector<Read>> reads_of_state(Model& model) {
  std::set<std::string> moving;
  std::vector<Read> reads;
  for (Method& method : model.methods) {
    for (Expr* expr : method.graph.exprs()) {
      if (expr->op() == Op::SetAttribute) moving.insert(expr->attrs<AttributeAttrs>().path);
      if (expr->op() != Op::Attribute || !expr->operand(0)->is_constant_tensor()) continue;
      const Read read{&method.graph, expr};
      if (expr->result()->pins().shapeless) moving.insert(read.path());
      if (expr->attrs<AttributeAttrs>().is_state && read.tensor().defined() && read.tensor().has_storage() &&
          !read.tensor().is_quantized() && !read.tensor().is_conj() && !read.tensor().is_neg())
        reads.push_back(read);
    }
  }
  std::map<const void*, std::vector<Read>> groups;
  for (const Read& read : reads) {
    if (!moving.contains(read.path())) groups[read.tensor().storage().unsafeGetStorageImpl()].push_back(read);
  }
  return groups;
}

// A copy of such a tensor has the same layout.
bool fills_its_storage(const Read& read) {
  return read.tensor().is_non_overlapping_and_dense() && read.tensor().nbytes() == read.tensor().storage().nbytes();
}

void read_as_views(const std::vector<Read>& reads) {
  const auto filling = std::ranges::find_if(reads, fills_its_storage);
  const at::Tensor& first = reads.front().tensor();
  const at::Tensor whole = filling != reads.end() ? filling->tensor() : first.new_empty({0}).set_(first.storage());
  const std::string path = filling != reads.end() ? filling->path() : reads.front().path() + ".memory";
  for (const Read& read : reads) {
    if (read.path() == path) continue;
    Graph& graph = *read.graph;
    const auto call = [&](const std::string& name, Values operands) {
      return graph.insert(read.expr, call_of(graph, name, std::move(operands)))->result();
    };
    const at::Tensor& view = read.tensor();
    Value* base =
        graph.insert(read.expr, {Op::Attribute, {graph.constant(whole)}, AttributeAttrs{path, true}})->result();
    if (view.scalar_type() != whole.scalar_type()) {
      base = call("aten::as_strided", {base, graph.constant(Ints{whole.numel()}), graph.constant(Ints{1})});
      base = call("aten::view.dtype", {base, graph.constant(view.scalar_type())});
    }
    Graph::replace_uses(read.expr->result(), call("aten::as_strided", {base, graph.constant(view.sizes()),
                                                                       graph.constant(view.strides()),
                                                                       graph.constant(view.storage_offset())}));
  }
}

}  // namespace

void share_state_through_views(Model& model) {
  for (const auto& [storage, reads] : reads_of_state(model)) {
    const auto is_another = [&](const Read& read) { return read.path() != reads.front().path(); };
    if (std::ranges::any_of(reads, is_another)) read_as_views(reads);
  }
}

}  // namespace tracefold
