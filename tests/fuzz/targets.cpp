#include "fuzz/targets.h"

#include <tracefold/bindings/pt2/program.h>
#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/text/input_shape.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/saving/saved_context.h>
#include <tracefold/serving/protocol/replies.h>

#include "../cli/numpy.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>

#include <regex>
#include <sstream>

namespace tracefold::fuzz {
namespace {

// It takes the text up to the next zero byte.
std::string_view take_part(std::string_view& bytes) {
  const std::string_view part = bytes.substr(0, bytes.find('\0'));
  bytes.remove_prefix(std::min(part.size() + 1, bytes.size()));
  return part;
}

// A few letters can ask for a gigabyte of random numbers, which is within the limits but would stall the search.
bool asks_for_much(std::string_view text) {
  static const std::regex large(R"(random\s*\[([^\]]{16}|[^\]]{0,16}[0-9]{3}))");
  return std::regex_search(text.begin(), text.end(), large);
}

void graph(std::string_view bytes) {
  if (!asks_for_much(bytes)) print(parse(bytes));
}

void config(std::string_view bytes) {
  const std::string written = Config::from_json(bytes).to_json();
  if (Config::from_json(written).to_json() != written)
    throw std::logic_error("the config changed on being read back");
}

void shape(std::string_view bytes) {
  if (std::ranges::any_of(InputShape::parse(bytes).sizes, [](int64_t size) { return size < 0; }))
    throw std::logic_error("a negative size was accepted");
}

void numpy(std::string_view bytes) {
  if (cli::is_npy(bytes)) {
    cli::read_npy(bytes);
  } else {
    std::istringstream archive{std::string(bytes)};
    cli::read_npz(archive);
  }
}

// The first bytes are the version and the settings. The text can refer to a fixed set of tensors.
void program(std::string_view bytes) {
  const std::array names{"winograd", "max_plans", "max_arena_bytes", "max_onednn_kernels"};
  if (bytes.size() <= names.size() || asks_for_much(bytes)) return;
  const c10::Dict<std::string, int64_t> settings;
  for (size_t i = 0; i < names.size(); ++i) {
    if (bytes[i + 1] != '-') settings.insert(names.at(i), static_cast<int8_t>(bytes[i + 1]));
  }
  const std::vector tensors{at::ones({4, 4, 3, 3}),
                            at::ones({4}),
                            at::ones({4, 1, 3, 3}),
                            at::ones({4, 4}),
                            at::ones({4, 4}, at::kChar),
                            at::ones({4, 1}),
                            at::ones({4, 4, 3, 3}, at::kChar),
                            at::ones({0, 4})};
  const auto loaded =
      runtime::load_context({bytes.front(), std::string(bytes.substr(names.size() + 1)), tensors, settings});
  runtime::save_context(*loaded);
}

// The parts are the program, then the descriptions of its weights and of its constants. Every storage has 256
// bytes.
void pt2(std::string_view bytes) {
  std::map<std::string, std::string_view> records;
  for (const char* name : {"models/model.json", "data/weights/model_weights_config.json",
                           "data/constants/model_constants_config.json"})
    records[name] = take_part(bytes);
  const auto archive = [&](const std::string& name) -> std::optional<c10::Storage> {
    if (!records.contains(name) && !name.starts_with("data/")) return std::nullopt;
    const std::string contents = records.contains(name) ? std::string(records.at(name)) : std::string(256, '\0');
    const at::Tensor record = at::empty({std::ssize(contents)}, at::kByte);
    std::ranges::copy(contents, static_cast<char*>(record.data_ptr()));
    return record.storage();
  };
  export_module(pt2::read_program(archive));
}

// The first part is the header with the JSON's length, or empty. Its inputs are then written as outputs.
void request(std::string_view bytes) {
  const std::string_view length = take_part(bytes);
  const auto parsed = serving::InferRequest::parse(bytes, length.empty() ? std::nullopt : std::optional(length));
  infer_reply("model", parsed, parsed.inputs);
}

}  // namespace

Target find_target(std::string_view name) {
  const std::map<std::string_view, Target> targets = {{"graph", graph},    {"config", config},   {"shape", shape},
                                                      {"numpy", numpy},    {"program", program}, {"pt2", pt2},
                                                      {"request", request}};
  if (!targets.contains(name)) fail("set TRACEFOLD_FUZZ to one of {}", fmt::join(targets | std::views::keys, ", "));
  return targets.at(name);
}

}  // namespace tracefold::fuzz
