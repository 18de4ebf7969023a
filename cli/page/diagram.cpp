#include "diagram.h"

#include <tracefold/plugin.h>
#include <tracefold/tools.h>

#include "graphviz.h"

#include <set>

namespace tracefold::cli {
namespace {

struct Box {
  std::string title;
  std::string detail;
  std::string path;
  size_t parent = 0;
  size_t depth = 0;
  std::vector<size_t> children;
  std::set<std::pair<size_t, size_t>> edges;  // Between its children.
  size_t ops = 0;                             // Of a module, with those of the modules inside.
};

class Boxes {
 public:
  explicit Boxes(const Graph& graph) {
    for (const Value* input : graph.inputs()) sources_[input] = {add(0, {"input", input->name()})};
    for (const Expr* expr : graph.exprs(Nesting::ControlFlow)) add_expr(*expr);
    connect(sources_of(*graph.body().terminator()), add(0, {"output"}));
  }

  const std::vector<Box>& all() const { return boxes_; }

 private:
  size_t add(size_t parent, Box box) {
    box.parent = parent;
    box.depth = boxes_[parent].depth + 1;
    boxes_[parent].children.push_back(boxes_.size());
    boxes_.push_back(std::move(box));
    return boxes_.size() - 1;
  }

  // The module that holds this path, which counts one more op.
  size_t module_around(const std::string& path) {
    size_t module = 0;
    for (size_t start = 0, dot = path.find('.'); dot != std::string::npos; dot = path.find('.', start = dot + 1)) {
      const auto [known, is_new] = modules_.try_emplace(path.substr(0, dot));
      if (is_new) known->second = add(module, {.title = path.substr(start, dot - start), .path = known->first});
      ++boxes_[module = known->second].ops;
    }
    return module;
  }

  std::set<size_t> sources_of(const Expr& expr) {
    Values read = expr.operands();
    for (const Block* block : expr.blocks()) read.append(block->outputs());
    std::set<size_t> all;
    for (const Value* value : read) all.insert(sources_[value].begin(), sources_[value].end());
    return all;
  }

  // Only what computes a tensor is drawn. Containers pass their sources on, and numbers have none.
  void add_expr(const Expr& expr) {
    if (expr.results().empty() || expr.op() == Op::Attribute) return;
    std::set<size_t> sources = sources_of(expr);
    const Facts& facts = expr.result()->facts();
    if (facts.is_tensor() && expr.op() != Op::Own) {
      const std::string path = expr.origin().path();
      const size_t box = add(module_around(path),
                             {op_name(expr), path.substr(path.rfind('.') + 1), path + ": " + facts_text(facts)});
      connect(std::exchange(sources, {box}), box);
    } else if (!facts.is_tensor() && facts.type->containedTypes().empty()) {
      return;
    }
    for (const Value* result : expr.results()) sources_[result] = sources;
  }

  // An edge is drawn in the innermost module that holds both of its ends.
  void connect(const std::set<size_t>& sources, size_t reader) {
    for (size_t from : sources) {
      size_t to = reader;
      while (boxes_[from].parent != boxes_[to].parent) {
        size_t& deeper = boxes_[from].depth > boxes_[to].depth ? from : to;
        deeper = boxes_[deeper].parent;
      }
      boxes_[boxes_[from].parent].edges.emplace(from, to);
    }
  }

  std::vector<Box> boxes_{1};
  std::map<std::string, size_t> modules_;
  std::unordered_map<const Value*, std::set<size_t>> sources_;
};

// Graphviz sees only numbers, never a user's text. Sizes are in inches, of 72 pixels.
std::string dot_for(const std::vector<Box>& boxes, const Box& module) {
  constexpr size_t kMostLetters = 28;
  std::string text =
      "digraph { ranksep=0.3 nodesep=0.2 nslimit=2 splines=polyline\n"
      "node [shape=box fixedsize=true label=\"\" height=0.5] edge [arrowhead=none]\n";
  for (const size_t child : module.children) {
    const size_t letters =
        std::clamp<size_t>(std::max(boxes[child].title.size(), boxes[child].detail.size()), 8, kMostLetters);
    text += fmt::format("{} [width={:.2f}]\n", child, 0.4 + (0.1 * static_cast<double>(letters)));
  }
  for (const auto& [from, to] : module.edges) text += fmt::format("{} -> {}\n", from, to);
  return text + "}\n";
}

}  // namespace

Json diagram(const Graph& graph) {
  const Boxes boxes(graph);
  std::string graphs;
  for (const Box& box : boxes.all()) graphs += box.children.empty() ? "" : dot_for(boxes.all(), box);
  const std::vector<Json> layouts = run_dot(graphs);

  Json list = Json::array();
  size_t next = 0;
  for (const Box& box : boxes.all()) {
    Json& json = list.emplace_back(Json{{"title", box.title}, {"detail", box.detail}, {"path", box.path}});
    if (box.children.empty()) continue;
    const Json& layout = layouts.at(next++);
    json.update(
        {{"ops", box.ops}, {"bounds", layout.at("bb")}, {"children", Json::array()}, {"edges", Json::array()}});
    for (const Json& node : layout.at("objects"))
      json["children"].push_back({node.at("name"), node.at("pos"), node.at("width")});
    for (const Json& edge : layout.value("edges", Json::array()))
      json["edges"].push_back({edge.at("tail"), edge.at("head"), edge.at("pos")});
  }
  return list;
}

}  // namespace tracefold::cli
