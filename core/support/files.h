#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>

namespace tracefold {

/// Throws an Error that names the file unless `path` is a regular file that can be read.
void require_readable(const std::filesystem::path& path);

/// Throws an Error, before it reads anything, if the file is larger than that.
std::string read_file(const std::filesystem::path& path, size_t most_bytes = size_t{1} << 40U);

/// Replaces the file with what `write` puts in the stream. If anything fails, the old file stays whole.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace tracefold
