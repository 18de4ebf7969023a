#include <tracefold/core/support/files.h>

#include <tracefold/core/support/error.h>

#include <cerrno>
#include <fstream>
#include <iterator>
#include <random>
#include <system_error>

namespace tracefold {

namespace fs = std::filesystem;

namespace {

std::string last_system_error() { return std::generic_category().message(errno); }

void write_in_place(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  std::ofstream stream(path, std::ios::binary);
  if (!stream) throw Error(last_system_error());
  write(stream);
  stream.close();
  if (!stream) throw Error(last_system_error());
}

}  // namespace

void require_readable(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) fail("{}: no such file; check the path", path.string());
  if (!fs::is_regular_file(path, ignored)) fail("{}: not a regular file; name the file itself", path.string());
  if (!std::ifstream(path)) fail("{}: cannot be read: {}", path.string(), last_system_error());
}

std::string read_file(const fs::path& path, size_t most_bytes) {
  require_readable(path);
  if (fs::file_size(path) > most_bytes)
    fail("{}: such a file may have at most {} bytes", path.string(), most_bytes);
  std::ifstream stream(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

void write_file(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  fs::path partial;
  try {
    // Renaming would replace a device or a pipe, and a link rather than its target.
    if (fs::exists(path) && !fs::is_regular_file(path)) return write_in_place(path, write);
    const fs::path target = fs::weakly_canonical(path);
    partial = target.parent_path() / fmt::format(".tracefold-{:08x}.partial", std::random_device()());
    write_in_place(partial, write);
    if (fs::exists(target)) fs::permissions(partial, fs::status(target).permissions());
    fs::rename(partial, target);
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    fail("{}: cannot be written: {}", path.string(), cause_of(error));
  }
}

void write_file(const fs::path& path, std::string_view contents) {
  write_file(path, [&](std::ostream& stream) { stream << contents; });
}

}  // namespace tracefold
