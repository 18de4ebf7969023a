#include "random/generator.h"

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/text/text.h>

#include "random/motifs.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

namespace tracefold::random {
namespace {

constexpr int64_t kMostElements = 30'000;

// Replaces each `mark`, from left to right, and then looks for marks in the replacement too.
void fill(std::string& text, std::string_view mark, const std::function<std::string()>& make) {
  for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at))
    text.replace(at, mark.size(), make());
}

// Innermost choices go first.
void choose(std::string& text, Dice& dice) {
  for (size_t close = text.find('>'); close != std::string::npos; close = text.find('>')) {
    const size_t open = text.rfind('<', close);
    std::vector<std::string> choices(1);
    for (const char letter : text.substr(open + 1, close - open - 1)) {
      letter == '|' ? void(choices.emplace_back()) : choices.back().push_back(letter);
    }
    text.replace(open, close - open + 1, dice.pick(choices));
  }
}

std::string repeated(int number, int64_t count) {
  return fmt::to_string(fmt::join(std::vector(count, number), ", "));
}

// A value of the graph so far, as it is in each of the two calls.
struct Known {
  std::string name;
  std::array<at::Tensor, 2> tensors;
};

class Generator {
 public:
  explicit Generator(Dice& dice) : dice_(&dice) {}

  Sample run() && {
    Sample sample;
    std::vector<std::string> names;
    const std::array<Ints, 2> shapes = input_shapes();
    const at::Generator numbers = at::detail::createCPUGenerator(dice_->between(0, INT32_MAX));
    for (int64_t i = dice_->between(1, 2); i > 0; --i) {
      Known& input = known_.emplace_back(names.emplace_back(fmt::format("%input{}", i)));
      for (size_t call = 0; call < 2; ++call) {
        input.tensors.at(call) = at::empty(shapes.at(call)).normal_(0, 1, numbers);
        sample.inputs.at(call).emplace_back(input.tensors.at(call).clone());
      }
    }
    const size_t wanted = known_.size() + dice_->between(2, 7);
    while (known_.size() < wanted) try_motif(std::string(dice_->pick(motifs())));

    std::vector outputs{known_.back().name};
    while (dice_->one_in(3)) outputs.push_back(dice_->pick(known_).name);
    sample.text =
        fmt::format("graph({}) {{\n{}  return {}\n}}\n", fmt::join(names, ", "), body_, fmt::join(outputs, ", "));
    return sample;
  }

 private:
  // An axis of size 1 in the first call tempts passes to rely on it.
  std::array<Ints, 2> input_shapes() {
    const int64_t channels = dice_->pick(std::array{1, 3, 4, 4, 4, 4, 18});
    std::array<Ints, 2> shapes{Ints{dice_->between(1, 2), channels}, Ints{3, channels}};
    for (int64_t axes = dice_->pick(std::array{0, 1, 2, 2, 2, 2, 2, 2, 2, 3}); axes > 0; --axes) {
      shapes[0].push_back(dice_->pick(std::array<int64_t, 5>{1, channels, 4, 7, 9}));
      shapes[1].push_back(axes == 1 && dice_->one_in(2) ? shapes[0].back() : dice_->between(3, 9));
    }
    return shapes;
  }

  void try_motif(std::string text) {
    const Known x = dice_->one_in(4) ? dice_->pick(known_) : known_.back();
    std::vector<Known> peers;
    std::ranges::copy_if(known_, std::back_inserter(peers),
                         [&](const Known& other) { return other.tensors[1].sizes() == x.tensors[1].sizes(); });
    const Known y = dice_->pick(dice_->one_in(5) ? known_ : peers);
    expand(text, x.tensors[0].sizes());

    const std::string prefix = fmt::format("%v{}", known_.size());
    Known result{prefix + "r"};
    try {
      const Interpreter piece(parse(fmt::format("graph(%x, %y, %input1) {{ {} return %r }}", text)));
      for (size_t call = 0; call < 2; ++call) {
        const at::Tensor tensor =
            piece.run({x.tensors.at(call), y.tensors.at(call), known_.front().tensors.at(call)}).front().toTensor();
        if (tensor.dim() < 2 || tensor.numel() == 0 || tensor.numel() > kMostElements) return;
        result.tensors.at(call) = tensor;
      }
    } catch (const std::exception&) {
      return;
    }
    fill(text, "%", [] { return "@"; });
    fill(text, "@input", [] { return "%input"; });
    fill(text, "@x", [&] { return x.name; });
    fill(text, "@y", [&] { return y.name; });
    fill(text, "@", [&] { return std::string(prefix); });
    body_ += fmt::format("  {}\n", text);
    known_.push_back(std::move(result));
  }

  void expand(std::string& text, c10::IntArrayRef sizes) {
    const int64_t spatial_rank = std::max<int64_t>(std::ssize(sizes) - 2, 1);
    const int64_t outputs = dice_->pick(std::array{1, 3, 4, 4, 9, 20});
    fill(text, "$LAYER", [&] { return std::string(dice_->pick(layers())); });
    fill(text, "$ACT", [&] { return std::string(dice_->pick(activations())); });
    fill(text, "$CONST", [] {
      return "<2|0.5|-1.5|1.0|0.0|f32[]{0.25}|f32[1]{3.0}|random[$C, $ONE]|random[$C, $ONE]{0.5, 2.0}|"
             "random[1, $C, $ONE]{0.5, 2.0}|random[$L]|random[$C, $ONE]{0.0, 0.0}|random[$C]|random[1, 1, 1, "
             "$ONE]>";
    });
    fill(text, "$NORM", [] { return "<none|random[$C]>, random[$C], random[$C], random[$C]{0.5, 2.0}"; });
    fill(text, "$PAD", [] { return "pad_begin=[$ONE], pad_end=[$ONE]"; });
    fill(text, "$ONE", [&] { return repeated(1, spatial_rank); });
    fill(text, "$K", [&] { return repeated(3, spatial_rank); });
    fill(text, "$C", [&] { return std::to_string(sizes[1]); });
    fill(text, "$L", [&] { return std::to_string(sizes.back()); });
    fill(text, "$O", [&] { return std::to_string(outputs); });
    choose(text, *dice_);
  }

  Dice* dice_;
  std::vector<Known> known_;
  std::string body_;
};

}  // namespace

Sample generate(Dice& dice) { return Generator(dice).run(); }

}  // namespace tracefold::random
