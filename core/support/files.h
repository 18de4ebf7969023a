#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>

namespace tracefold {

/// Throws an Error that names the file unless `path` is a regular file that can be read.
void require_readable(const std::filesystem::path& path);

std::string read_file(const std::filesystem::path& path);

/// Replaces the file with what `write` puts in the stream. If anything fails, the old file stays whole.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace tracefold
