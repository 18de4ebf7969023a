#include <tracefold/bindings/pt2/program.h>

#include <tracefold/bindings/pt2/bit_casts.h>
#include <tracefold/bindings/pt2/constraints.h>
#include <tracefold/bindings/pt2/nodes.h>
#include <tracefold/bindings/pt2/tensors.h>
#include <tracefold/bindings/pt2/trees.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/verifier.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

#include <ATen/ops/empty.h>

namespace tracefold::pt2 {
namespace {

// A higher minor version only adds to the format, and what it adds is named if it is met.
constexpr int64_t kSchemaMajor = 8;

Json read_model(const Archive& archive) {
  if (const auto version = archive("archive_version"); version && text_of(*version) != "0")
    fail("the archive has version {}, and this tracefold reads version 0; upgrade it", quote(text_of(*version)));
  if (const auto order = archive("byteorder"); order && text_of(*order) != "little")
    fail("big-endian archives are not supported");
  const auto record = archive("models/model.json");
  if (!record)
    fail("the archive holds no exported program; write one with torch.export.save, in PyTorch 2.8 or later");
  Json model = parse_json(text_of(*record));
  const Json& version = model.at("schema_version");
  if (integer_in(version.at("major")) != kSchemaMajor) {
    fail("the program has schema version {}.{}, and this tracefold reads version {}; upgrade whichever is older",
         integer_in(version.at("major")), integer_in(version.at("minor")), kSchemaMajor);
  }
  return model;
}

bool is_stored(const Choice& spec) { return is_among(spec.kind, "parameter buffer tensor_constant"); }

// Names end up in TorchScript source.
bool is_identifier(const std::string& name) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 && name != "self" &&
         std::ranges::all_of(name, is_allowed);
}

class ProgramReader {
 public:
  explicit ProgramReader(const Archive& archive) : model_(read_model(archive)), tensors_(read_tensors(archive)) {}

  Model read() && {
    const Values inputs = bind_inputs(read_arguments());
    const Values outputs = emit_graph(emitter_, Origins(module_), graph_, inputs);
    Graph::add_operand(emitter_.block->terminator(), bind_outputs(outputs));
    copy_bit_casts(forward_);
    verify(forward_);
    Model model = Model::of(Method::forward(std::move(forward_)));
    if (sample_) model.samples["forward"] = *sample_;
    return model;
  }

 private:
  const Json::array_t& specs(const char* which, size_t count) const {
    const Json::array_t& list = list_in(module_.at("signature").at(which));
    if (list.size() != count) fail("the archive is damaged: its {} do not fit its graph", which);
    return list;
  }

  Tree read_tree(const char* which, size_t leaves) const {
    Tree tree = Tree::parse(signature_.at(which));
    if (tree.leaf_count() != leaves) fail("the archive is damaged: its {} does not fit its graph", which);
    return tree;
  }

  // Makes the graph's inputs, and takes them apart into the leaves that the exported graph has as its own.
  std::vector<Input> read_arguments() {
    const Json::array_t& flat = list_in(graph_.at("inputs"));
    std::vector<Input> leaves;
    Stack samples;
    for (size_t i = 0; i < flat.size(); ++i) {
      const Choice spec(specs("input_specs", flat.size())[i]);
      if (is_stored(spec) || spec.kind == "token") continue;
      if (!is_among(spec.kind, "user_input constant_input"))
        fail("an input of the kind {} is not supported", spec.kind);
      leaves.push_back({.paths = {fmt::format("L['flat_args'][{}]", leaves.size())}, .argument = &flat[i]});
      samples.push_back(sample_of(graph_, flat[i]));
    }

    if (std::ranges::all_of(leaves, [&](const Input& leaf) { return has_sample(graph_, *leaf.argument); }))
      sample_.emplace();

    const Tree call = read_tree("in_spec", leaves.size());
    if (call.children.size() != 2) fail("the archive is damaged: its inputs are not arguments and keywords");
    std::span<const c10::IValue> unread(samples);
    auto leaf = leaves.begin();
    for (const Tree& group : call.children) {
      if (group.kind == Tree::Kind::Leaf) fail("the archive is damaged: its arguments are not a list");
      for (size_t i = 0; i < group.children.size(); ++i) {
        const std::string name = group.keys.empty() ? positional_name(i) : group.keys[i].toStringRef();
        Value* argument = add_argument(name, nest(group.children[i], unread));
        emit_leaves(emitter_, group.children[i], argument, "", [&](Value* value, const std::string& path) {
          leaf->value = value;
          leaf->name = name + path;
          for (const std::string& root : roots_of(name, i)) leaf->paths.push_back(root + path);
          ++leaf;
        });
      }
    }
    emit_constraints(emitter_, model_, leaves);
    return leaves;
  }

  std::string positional_name(size_t place) const {
    const Json names = signature_.value("forward_arg_names", Json());
    return place < names.size() ? names.at(place).get<std::string>() : fmt::format("args_{}", place);
  }

  // What `*inputs` collects is named `inputs_0` in the signature, but `inputs[0]` in the guards.
  static std::vector<std::string> roots_of(const std::string& name, size_t place) {
    const size_t bar = name.rfind('_');
    return {fmt::format("L['{}']", name), fmt::format("L['{}'][{}]", name.substr(0, bar), name.substr(bar + 1)),
            fmt::format("L['args'][{}]", place)};
  }

  Value* add_argument(const std::string& name, const c10::IValue& sample) {
    if (!is_identifier(name) || std::ranges::count(forward_.inputs(), name, &Value::name) > 0)
      fail("the argument name {} is not supported", quote(name));
    if (sample_) sample_->push_back(sample);
    return forward_.add_input(*emitter_.block, {.type = c10::unshapedType(sample.type())}, name);
  }

  Value* stored(const std::string& name) {
    if (!tensors_.contains(name)) fail("the archive is damaged: it lacks the tensor {}", name);
    return forward_.constant(tensors_.at(name), name);
  }

  Values bind_inputs(const std::vector<Input>& leaves) {
    Values inputs;
    auto leaf = leaves.begin();
    for (const Json& json : specs("input_specs", graph_.at("inputs").size())) {
      const Choice spec(json);
      if (spec.kind == "token") {
        inputs.push_back(emitter_.constant(at::empty({0})));  // Branches and loops may pass it on; no op reads it.
      } else {
        inputs.push_back(is_stored(spec) ? stored(spec.value.at(spec.kind + "_name")) : (leaf++)->value);
      }
    }
    for (const Input& input : leaves) user_inputs_.define(emitter_, *input.argument, input.value);
    return inputs;
  }

  // A graph without in-place ops returns what its inputs and buffers should become.
  Value* bind_outputs(const Values& outputs) {
    Values returned;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto [kind, spec] = Choice(specs("output_specs", outputs.size())[i]);
      if (kind == "user_output") {
        returned.push_back(outputs[i]);
      } else if (kind.ends_with("_mutation")) {
        const std::string name = spec.at(kind.substr(0, kind.rfind('_')) + "_name");
        emitter_.call("aten::copy_",
                      {kind == "user_input_mutation" ? user_inputs_.find(name) : stored(name), outputs[i]});
      } else if (kind != "token") {
        fail("an output of the kind {} is not supported; export the model for inference", kind);
      }
    }
    std::span<Value* const> unread(returned);
    return emit_nested(emitter_, read_tree("out_spec", returned.size()), unread);
  }

  Json model_;
  std::map<std::string, at::Tensor> tensors_;
  const Json& module_ = model_.at("graph_module");
  const Json& graph_ = module_.at("graph");
  const Json& signature_ = module_.at("module_call_graph").at(0).at("signature");
  Graph forward_;
  std::optional<Stack> sample_;  // Nothing if a size was exported without a hint.
  Emitter emitter_{&forward_, &forward_.body()};
  Scope user_inputs_;
};

}  // namespace

Model read_program(const Archive& archive) try {
  return ProgramReader(archive).read();
} catch (const Json::exception& error) {
  fail("the archive is damaged: {}", error.what());
} catch (const c10::Error& error) {
  fail("cannot read the exported program: {}", cause_of(error));
}

}  // namespace tracefold::pt2
