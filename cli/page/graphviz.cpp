#include "graphviz.h"

#include <tracefold/tracefold.h>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <sstream>

namespace tracefold::cli {
namespace {

// Files, unlike pipes, cannot fill up while each side waits for the other.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view contents = {}) : file_(std::tmpfile(), std::fclose) {
    if (file_ == nullptr || pwrite(descriptor(), contents.data(), contents.size(), 0) != std::ssize(contents))
      fail("cannot write a temporary file");
  }

  int descriptor() const { return fileno(file_.get()); }

  std::string contents() const {
    std::string text(lseek(descriptor(), 0, SEEK_END), '\0');
    if (pread(descriptor(), text.data(), text.size(), 0) != std::ssize(text)) fail("cannot read a temporary file");
    return text;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace

std::vector<Json> run_dot(const std::string& graphs) {
  const ScratchFile input(graphs);
  const ScratchFile output;
  std::string program = "dot";
  std::string format = "-Tjson0";
  const std::array<char*, 3> words{program.data(), format.data(), nullptr};

  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("Graphviz's dot is not on PATH; install Graphviz");
  if (int status = 0; waitpid(child, &status, 0) != child || status != 0) fail("Graphviz's dot failed");

  std::vector<Json> layouts;
  for (std::istringstream text(output.contents()); !(text >> std::ws).eof();) text >> layouts.emplace_back();
  return layouts;
}

}  // namespace tracefold::cli
