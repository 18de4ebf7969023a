#include "page.h"

#include <tracefold/tools.h>

#include "diagram.h"
#include "layers.h"
#include "page_source.h"

namespace tracefold::cli {
namespace {

// The copy has state of its own, so that running it changes no module.
Graph snapshot(const Graph& graph) {
  Graph copy = clone(graph);
  for (const Expr* expr : copy.exprs()) {
    Value* state =
        expr->op() == Op::Attribute && expr->attrs<AttributeAttrs>().is_state ? expr->operand(0) : nullptr;
    if (state != nullptr && state->is_constant_tensor()) copy.swap_tensor(state, state->tensor().clone());
  }
  return copy;
}

// Inside a script element, only `<` can end the text or change how it is read.
std::string for_script(const Json& json) {
  std::string text;
  for (const char letter : json.dump(-1, ' ', false, Json::error_handler_t::replace))
    text += letter == '<' ? "\\u003c" : std::string(1, letter);
  return text;
}

// A part that cannot be made is replaced by the reason, and the rest of the page still serves.
Json or_reason(std::string_view part, const std::function<Json()>& make) {
  try {
    return make();
  } catch (const std::exception& error) {
    fmt::print(stderr, "tracefold: warning: the report has no {}: {}\n", part, cause_of(error));
    return cause_of(error);
  }
}

}  // namespace

Hooks Page::hooks() {
  return {.before_passes =
              [this](const std::string& method, const Graph& graph) {
                if (method == "forward") before_ = snapshot(graph);
              },
          .after_passes =
              [this](const std::string& method, const Graph& graph) {
                if (method == "forward") after_ = snapshot(graph);
              }};
}

std::string Page::render(const Report& report, std::optional<torch::jit::Module> optimized) const {
  const auto graphs = [&] {
    if (!before_ || !after_) fail("the module has no forward method");
    return std::pair(&*before_, &*after_);
  };
  const Json data = {
      {"model", std::filesystem::path(job_->path).filename().string()},
      {"config", Json::parse(job_->config.to_json())},
      {"passed", optimized.has_value()},
      {"report", Json::parse(report.to_json())},
      {"graphs",
       or_reason("graphs",
                 [&] { return Json{{"before", diagram(*graphs().first)}, {"after", diagram(*graphs().second)}}; })},
      {"layers", or_reason("times or errors by layer",
                           [&] { return measure_layers(*job_, *graphs().first, *graphs().second, optimized); })}};
  constexpr std::string_view kPlace = "\"DATA\"";
  std::string page(kPageSource);
  return page.replace(page.find(kPlace), kPlace.size(), for_script(data));
}

}  // namespace tracefold::cli
