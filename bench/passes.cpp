// How the default passes' time grows with the graph. The ratio is the time for 20,000 expressions over that for
// 2,000.

#include <tracefold/core/pass/pipeline.h>
#include <tracefold/core/text/text.h>

#include "pairs.h"

#include <fmt/format.h>

namespace tracefold::bench {
namespace {

// Each is ten expressions from %x{0} to %x{1}.
constexpr std::string_view kResidualBlock = R"(
  %a{0} = relu(batch_norm(conv(%x{0}, random[4, 4, 1, 1]), random[4], random[4], random[4], random[4]{{0.5, 2.0}}))
  %b{0} = mul(add(conv(pad(%a{0}, amounts=[1, 1, 1, 1]), random[4, 4, 3, 3]), random[4, 1, 1]), 0.5)
  %x{1} = tanh(add(identity(%b{0}), %x{0})))";
// The same constants and the same input everywhere, which makes long use lists.
constexpr std::string_view kSharedValues = R"(
  %a{0} = add(mul(sub(div(conv(%x{0}, %w), 2.0), 1.0), 3.0), %x0)
  %x{1} = reshape(add(mul(%a{0}, sigmoid(%a{0})), %x0), -1, 4, 2, 2))";

Timed run_passes(std::string_view block, int expressions) {
  std::string text = "graph(%x0: f32[?, 4, 2, 2]) { %w = random[4, 4, 1, 1]";
  const int blocks = expressions / 10;
  for (int i = 0; i < blocks; ++i) text += fmt::format(fmt::runtime(block), i, i + 1);
  text += fmt::format(" return %x{} }}", blocks);
  return [text] {
    Graph graph = parse(text);
    const Config config;
    Report report;
    return seconds_for([&] { Pipeline(config, report).run(graph); });
  };
}

void add_growth(const std::string& name, std::string_view block) {
  add(name, [=](benchmark::State& state) {
    time_pair(state, run_passes(block, 2'000), run_passes(block, 20'000));
  })->Iterations(20);
}

}  // namespace
}  // namespace tracefold::bench

int main(int count, char** words) {
  benchmark::Initialize(&count, words);
  tracefold::bench::add_growth("residual blocks", tracefold::bench::kResidualBlock);
  tracefold::bench::add_growth("shared values", tracefold::bench::kSharedValues);
  benchmark::RunSpecifiedBenchmarks();
}
