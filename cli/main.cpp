#include <tracefold/tracefold.h>

#include "commands.h"

#include <CLI/CLI.hpp>
#include <dlfcn.h>

#include <filesystem>

namespace tracefold::cli {
namespace {

constexpr int kMostThreads = 1024;

CLI::Option* add_repeated(CLI::App& command, const std::string& name, auto& values, const std::string& help) {
  return command.add_option(name, values, help)->allow_extra_args(false);
}

void add_plugins(CLI::App& command, Arguments& arguments) {
  add_repeated(command, "--plugin", arguments.plugins, "A library with passes or custom ops to load first")
      ->type_name("LIBRARY");
}

void add_inputs(CLI::App& command, Arguments& arguments) {
  CLI::Option* shapes = add_repeated(command, "--input", arguments.inputs,
                                     "One argument, filled at random, such as 1x3x224x224 or 1x128:int64")
                            ->type_name("SHAPE");
  command.add_option("--examples", arguments.examples, "Calls from torch.save, or a .npy or .npz file")
      ->type_name("FILE")
      ->excludes(shapes);
  command
      .add_option("--tolerance", arguments.tolerance,
                  "The largest difference over the output's largest magnitude (1e-3)")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--min-sqnr", arguments.min_sqnr, "A quantized module's least signal-to-noise ratio")
      ->type_name("DB")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--min-agreement", arguments.min_agreement, "Its least top-1 agreement with the original")
      ->type_name("FRACTION")
      ->check(CLI::Range(0.0, 1.0));
  add_plugins(command, arguments);
}

CLI::App& add_optimizing_command(CLI::App& app, const std::string& name, const std::string& help,
                                 Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("MODEL", arguments.model, "A TorchScript or .pt2 file")->required();
  add_inputs(command, arguments);
  command.add_option("--config", arguments.config, "Passes and settings in JSON; flags override it")
      ->type_name("FILE");
  add_repeated(command, "--passes", arguments.passes, "The passes to run")->delimiter(',')->type_name("A,B");
  add_repeated(command, "--disable", arguments.disable, "Passes not to run")->delimiter(',')->type_name("A,B");
  add_repeated(command, "--keep", arguments.keep, "Module paths that no pass may rewrite")->type_name("GLOB");
  command.add_option("--target", arguments.target, "cpu needs libtracefold to load; portable is plain TorchScript")
      ->transform(CLI::IsMember({"cpu", "portable"}, CLI::ignore_case));
  command.add_option("--precision", arguments.precision, "How layers multiply; int8 calibrates on --examples")
      ->transform(CLI::IsMember({"fp32", "tf32", "bf16", "int8"}, CLI::ignore_case));
  command.add_option("--weights", arguments.weights, "Store linear layers and embedding tables in fewer bits")
      ->transform(CLI::IsMember({"bf16", "int8", "int4"}, CLI::ignore_case));
  command.add_option("--ranges", arguments.ranges, "For int8: ranges from --save-ranges, in place of calibration")
      ->type_name("FILE");
  return command;
}

void add_json(CLI::App& command, Arguments& arguments) { command.add_flag("--json", arguments.json, "Print JSON"); }

void declare_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& optimizing = add_optimizing_command(
      app, "optimize", "Write a faster module, after checking it against the original", arguments);
  optimizing.add_option("-o,--output", arguments.output, "The file to write")->required()->type_name("FILE");
  optimizing
      .add_option("--report", arguments.report,
                  "Write what each pass did: a page if FILE ends in .html, otherwise JSON")
      ->type_name("FILE");
  optimizing.add_option("--save-ranges", arguments.save_ranges, "For int8: write the calibrated ranges, in JSON")
      ->type_name("FILE");
  optimizing.add_flag("--no-verify", arguments.no_verify, "Do not compare with the original");

  CLI::App& timing = add_optimizing_command(
      app, "bench", "Time the original, PyTorch's optimizers, both targets and each precision", arguments);
  timing.add_option("--threads", arguments.threads, "Threads for each call")->check(CLI::Range(1, kMostThreads));
  timing.add_option("--clients", arguments.clients, "Callers at the same time")->check(CLI::Range(1, kMostThreads));
  timing.add_option("--seconds", arguments.seconds, "How long to time each engine (1)")->check(CLI::PositiveNumber);
  CLI::Option* profiling = timing.add_flag("--profile", arguments.profile, "Also time each step of the cpu target");
  timing.add_option("--group", arguments.group, "Add up the profile's steps by kernel or by module")
      ->check(CLI::IsMember({"kernel", "module"}))
      ->needs(profiling);
  timing.add_option("--min-speedup", arguments.min_speedup,
                    "Fail unless the target is this many times as fast as eager");
  timing.add_option("--max-p99", arguments.max_p99,
                    "Fail if the target's 99th percentile is over this many milliseconds");
  add_json(timing, arguments);

  CLI::App& checking = *app.add_subcommand("check", "Compare the outputs of two modules");
  checking.add_option("ORIGINAL", arguments.model)->required();
  checking.add_option("OPTIMIZED", arguments.optimized)->required();
  add_inputs(checking, arguments);
  add_json(checking, arguments);

  add_json(add_optimizing_command(app, "explain", "List what was rewritten, what was not, and why", arguments),
           arguments);

  CLI::App& showing = add_optimizing_command(app, "show", "Print the graph after the passes", arguments);
  showing
      .add_option("--after", arguments.after, "Print it after the last change by this pass, or after \"import\"")
      ->type_name("PASS");
  showing.add_option("--format", arguments.format, "text, or dot for Graphviz")
      ->check(CLI::IsMember({"text", "dot"}));

  CLI::App& listing = *app.add_subcommand("passes", "List the passes, or describe one");
  listing.add_option("NAME", arguments.pass);
  listing.add_flag("--markdown", arguments.markdown, "Print the pass reference");
  listing.add_flag("--schema", arguments.schema, "Print the JSON Schema of a config file");
  add_plugins(listing, arguments);
  add_json(listing, arguments);
}

CLI::App& add_serving_command(CLI::App& app, const std::string& name, const std::string& help,
                              Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.option_defaults()->always_capture_default();
  command.add_option("FILE", arguments.model, "A module from tracefold optimize")->required();
  command.add_option("--name", arguments.serving.name, "The model's name in requests");
  command.add_option("--threads", arguments.threads, "Threads for each call")->check(CLI::Range(1, kMostThreads));
  add_repeated(command, "--warm-up", arguments.serving.warm_up,
               "A call to prepare for, such as 1x128:int64,1x128:int64")
      ->type_name("SHAPES");
  add_plugins(command, arguments);
  return command;
}

void declare_serving_commands(CLI::App& app, Arguments& arguments) {
  ServeArguments& given = arguments.serving;
  CLI::App& serving = add_serving_command(app, "serve", "Answer the Open Inference Protocol over HTTP", arguments);
  serving.add_option("--host", given.host, "The address to listen on; there is no authentication");
  serving.add_option("--port", given.port, "0 picks a free one")->check(CLI::Range(0, UINT16_MAX));
  serving.add_option("--workers", given.workers, "Calls at the same time")->check(CLI::Range(1, kMostThreads));
  serving.add_option("--max-rows", given.max_rows, "Of a joined call; 1 turns joining off")
      ->check(CLI::PositiveNumber);
  serving.add_option("--queue", given.queue, "Requests at one time; more get 503")->check(CLI::Range(1, 1 << 20));
  serving.add_option("--max-request-bytes", given.max_request_bytes, "Larger ones get 413")
      ->check(CLI::PositiveNumber);
  serving.add_flag("--mmap", given.mmap, "Share the weights with other processes that map the file");

  add_serving_command(app, "triton", "Write the model into a repository for Triton", arguments)
      .add_option("-o,--output", arguments.output, "The repository")
      ->required()
      ->type_name("FOLDER");
}

void load_plugin(const std::string& path) {
  if (dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr) return;
  const std::string cause = dlerror();  // NOLINT(concurrency-mt-unsafe): no other thread runs yet.
  if (!std::filesystem::exists(path)) fail("{}: cannot load the plug-in: {}", path, cause);
  fail("{}: cannot load the plug-in: {}; if it was built for another release than {}, build it again", path, cause,
       kVersion);
}

int run(int count, char** words) {
  CLI::App app("Makes a traced PyTorch module faster, and checks that it gives the same answers.", "tracefold");
  app.set_help_flag("-h,--help", "Print this help");  // The wheel's copy of CLI11 has none by default.
  app.set_version_flag("--version", std::string(kVersion));
  app.require_subcommand(1);
  Arguments arguments;
  declare_commands(app, arguments);
  declare_serving_commands(app, arguments);
  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail("{}; see tracefold --help", error.what());
  }
  for (const std::string& plugin : arguments.plugins) load_plugin(plugin);
  const std::map<std::string, int (*)(const Arguments&)> commands = {
      {"optimize", optimize}, {"bench", bench},   {"check", check}, {"explain", explain},
      {"show", show},         {"passes", passes}, {"serve", serve}, {"triton", triton}};
  return commands.at(app.get_subcommands().front()->get_name())(arguments);
}

}  // namespace
}  // namespace tracefold::cli

int main(int count, char** words) {
  try {
    return tracefold::cli::run(count, words);
  } catch (const std::exception& error) {
    const bool is_ours = dynamic_cast<const tracefold::Error*>(&error) != nullptr;
    std::cerr << "tracefold: " << (is_ours ? error.what() : tracefold::cause_of(error)) << '\n';
    return tracefold::cli::kBadInput;
  }
}
