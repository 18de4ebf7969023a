#include <tracefold/runtime/context.h>

#include <tracefold/core/support/error.h>
#include <tracefold/runtime/program.h>

namespace tracefold::runtime {
namespace {

std::vector<Graph> alone(Graph graph) {
  std::vector<Graph> graphs;
  graphs.push_back(std::move(graph));
  return graphs;
}

// All plans together may keep a quarter of the limit, and none so much that many would weigh on the process.
size_t most_kept_by_plan(const RuntimeConfig& config, int64_t programs) {
  constexpr int64_t kMostBytes = 4 << 20;
  return std::min(kMostBytes, config.max_arena_bytes / 4 / std::max<int64_t>(config.max_plans, 1) / programs);
}

}  // namespace

Context::Context(std::vector<Graph> graphs, const RuntimeConfig& config, GivenTensors given)
    : graphs_(std::move(graphs)) {
  std::vector<std::vector<Group>> groups;
  for (Graph& graph : graphs_) {
    GraphText printed = print(graph);
    Source& source = sources_.emplace_back(std::move(printed.text));
    for (const at::Tensor& tensor : printed.tensors) source.tensors.push_back(graph.constant(tensor));
    groups.push_back(flatten(graph));
  }
  shared_ = std::make_unique<const Shared>(config, graphs_, std::move(given));
  for (size_t i = 0; i < graphs_.size(); ++i)
    programs_.push_back(std::make_unique<const Program>(graphs_[i], std::move(groups[i]), *shared_,
                                                        most_kept_by_plan(config, std::ssize(graphs_))));
}

Context::Context(Graph graph, const RuntimeConfig& config) : Context(alone(std::move(graph)), config) {}

Context::~Context() = default;

Stack Context::run(Stack inputs, size_t program) const {
  if (program >= programs_.size()) fail("the module has no program {}", program);
  return programs_[program]->run(std::move(inputs));
}

std::vector<GraphText> Context::printed() const {
  std::vector<GraphText> all;
  for (const Source& source : sources_) {
    GraphText& printed = all.emplace_back(source.text);
    for (const Value* constant : source.tensors) printed.tensors.push_back(constant->tensor());
  }
  return all;
}

const Weights& Context::weights() const { return shared_->weights; }
const RuntimeConfig& Context::config() const { return shared_->config; }

CacheCounts Context::plan_counts() const {
  CacheCounts sums;
  for (const auto& program : programs_) {
    const auto [held, made, hits] = program->plan_counts();
    sums = {sums.held + held, sums.made + made, sums.hits + hits};
  }
  return sums;
}

int64_t Context::fallbacks() const { return shared_->fallbacks; }
size_t Context::kept_bytes() const { return shared_->arenas.kept_bytes(); }

}  // namespace tracefold::runtime
