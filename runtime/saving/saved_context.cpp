#include <tracefold/runtime/saving/saved_context.h>

#include <tracefold/core/analysis/filters.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/zip.h>
#include <tracefold/runtime/plan/view.h>
#include <tracefold/runtime/saving/saved_weights.h>

#include <ATen/Parallel.h>
#include <fmt/ranges.h>

namespace tracefold::runtime {
namespace {

constexpr int64_t kFormatVersion = 3;
constexpr char kBetweenGraphs = '\f';  // Graph text has it only as an escape.

using Settings = c10::Dict<std::string, int64_t>;

std::string first_tensor_key(size_t graph) { return fmt::format("first_tensor.{}", graph); }

std::optional<int64_t> read_count(const Settings& settings, const std::string& name) {
  if (!settings.contains(name)) return std::nullopt;
  if (settings.at(name) < 0) fail("{} is {}", name, settings.at(name));
  return settings.at(name);
}

RuntimeConfig read_config(const Settings& settings) {
  const RuntimeConfig defaults;
  return {read_count(settings, "winograd") != 0, read_count(settings, "max_plans").value_or(defaults.max_plans),
          read_count(settings, "max_arena_bytes").value_or(defaults.max_arena_bytes)};
}

// The archive has checksums too, but `torch::jit::load` does not look at them. Since version 3, what only repeats
// counts once, as the one element of a placeholder does.
int64_t checksum_of(int64_t version, std::string_view text, const std::vector<at::Tensor>& tensors) {
  std::vector<std::string> parts(tensors.size());
  at::parallel_for(0, std::ssize(tensors), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const at::Tensor& tensor = tensors[i];
      if (!is_addressable(tensor)) continue;
      const View view = View::of_constant(tensor);
      const at::Tensor dense =
          (version > 2 ? tensor.as_strided(view.without_repeats().sizes, view.strides) : tensor).contiguous();
      parts[i] =
          fmt::format("{} {}", fmt::join(tensor.sizes(), "x"),
                      tracefold::checksum_of({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()}));
    }
  });
  return tracefold::checksum_of(fmt::format("{}", fmt::join(parts, ",")), tracefold::checksum_of(text));
}

std::vector<Graph> read_graphs(std::string_view text, std::vector<at::Tensor> tensors, const Settings& settings) {
  std::vector<Graph> graphs;
  for (const auto letters : std::views::split(text, kBetweenGraphs)) {
    const int64_t first = read_count(settings, first_tensor_key(graphs.size())).value_or(0);
    graphs.push_back(
        parse({letters.begin(), letters.end()}, std::span(tensors).subspan(std::min(first, std::ssize(tensors)))));
  }
  if (graphs.empty()) fail("it has no graph");
  return graphs;
}

// Version 1 had Winograd's method for plain 3x3 windows alone, so it marked no other convolution as exact.
void keep_direct_method(const Graph& graph) {
  for (Expr* expr : graph.exprs()) {
    if (!suits_winograd(*expr)) continue;
    ConvAttrs attrs = expr->attrs<ConvAttrs>();
    const Shape& weight = expr->operand(1)->shape();
    attrs.exact |= attrs.groups != 1 || attrs.stride != Ints{1, 1} || attrs.dilation != Ints{1, 1} ||
                   weight.at(-1) != 3 || weight.at(-2) != 3;
    Graph::set_attrs(expr, attrs);
  }
}

}  // namespace

SavedContext save_context(const Context& context) {
  const RuntimeConfig& config = context.config();
  const Settings settings;
  settings.insert("winograd", config.winograd ? 1 : 0);
  settings.insert("max_plans", config.max_plans);
  settings.insert("max_arena_bytes", config.max_arena_bytes);

  std::string text;
  std::vector<at::Tensor> tensors;
  const std::vector<GraphText> graphs = context.printed();
  for (size_t i = 0; i < graphs.size(); ++i) {
    if (i > 0) {
      text += kBetweenGraphs;
      settings.insert(first_tensor_key(i), std::ssize(tensors));
    }
    text += graphs[i].text;
    tensors.insert(tensors.end(), graphs[i].tensors.begin(), graphs[i].tensors.end());
  }
  settings.insert("packed_weights", append_packed(tensors, context.weights().placeholders()));
  settings.insert("checksum", checksum_of(kFormatVersion, text, tensors));
  return {kFormatVersion, std::move(text), std::move(tensors), settings};
}

std::unique_ptr<const Context> load_context(SavedContext saved) {
  auto& [version, text, tensors, settings] = saved;
  if (version > kFormatVersion)
    fail("the module has format version {}, and this tracefold reads up to {}; upgrade it", version,
         kFormatVersion);
  try {
    for (at::Tensor& tensor : tensors) tensor = tensor.cpu();
    if (const auto stored = read_count(settings, "checksum");
        stored && stored != checksum_of(version, text, tensors))
      fail("it does not have its checksum, so the file is damaged; copy or save it again");
    GivenTensors given = take_packed(tensors, read_count(settings, "packed_weights").value_or(0));
    given.may_discard_weights = version == 2;  // Only there is each float weight sure to be a copy of its own.
    std::vector<Graph> graphs = read_graphs(text, std::move(tensors), settings);
    if (version == 1) std::ranges::for_each(graphs, keep_direct_method);
    return std::make_unique<const Context>(std::move(graphs), read_config(settings), std::move(given));
  } catch (const std::exception& error) {
    fail("cannot read the module's compiled program: {}", cause_of(error));
  }
}

}  // namespace tracefold::runtime
