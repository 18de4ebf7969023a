#include <tracefold/core/support/zip.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

#include <unzip.h>
#include <zlib.h>

#include <array>

namespace tracefold {
namespace {

[[noreturn]] void fail_as_damaged() { fail("the file is truncated or damaged; copy or save it again"); }

std::istream& as_stream(void* handle) { return *static_cast<std::istream*>(handle); }

// Without this record, minizip-ng would salvage the entries before the cut, and say nothing.
bool has_end_record(std::istream& archive) {
  constexpr std::streamoff kMostBytesOfRecord = 22 + UINT16_MAX;
  std::string tail(std::min<std::streamoff>(archive.seekg(0, std::ios::end).tellg(), kMostBytesOfRecord), '\0');
  archive.seekg(-std::ssize(tail), std::ios::end).read(tail.data(), std::ssize(tail));
  return tail.find("PK\x05\x06") != std::string::npos;
}

// NOLINTBEGIN(google-runtime-int): these are minizip's types.
void* open_zip(std::istream& archive) {
  zlib_filefunc64_def functions{
      .zopen64_file = [](void* stream, const void* /*name*/, int /*mode*/) { return stream; },
      .zread_file = [](void* stream, void* /*file*/, void* to, unsigned long count) -> unsigned long {
        return as_stream(stream).rdbuf()->sgetn(static_cast<char*>(to), static_cast<std::streamsize>(count));
      },
      .ztell64_file = [](void* stream, void* /*file*/) -> ZPOS64_T { return as_stream(stream).tellg(); },
      .zseek64_file = [](void* stream, void* /*file*/, ZPOS64_T offset, int origin) -> long {
        constexpr std::array kOrigins{std::ios::beg, std::ios::cur, std::ios::end};
        return as_stream(stream).rdbuf()->pubseekoff(static_cast<std::streamoff>(offset), kOrigins.at(origin),
                                                     std::ios::in) < 0
                   ? -1
                   : 0;
      },
      .zclose_file = [](void* /*stream*/, void* /*file*/) { return 0; },
      .zerror_file = [](void* /*stream*/, void* /*file*/) { return 0; },
      .opaque = &archive};
  return unzOpen2_64("", &functions);
}
// NOLINTEND(google-runtime-int)

}  // namespace

ZipReader::ZipReader(std::istream& archive) : archive_(open_zip(archive), unzClose) {
  if (archive_ == nullptr || !has_end_record(archive)) fail_as_damaged();
}

bool ZipReader::next() {
  const int status =
      std::exchange(has_begun_, true) ? unzGoToNextFile(archive_.get()) : unzGoToFirstFile(archive_.get());
  if (status == UNZ_END_OF_LIST_OF_FILE) return false;
  unz_file_info64 info{};
  std::array<char, FILENAME_MAX> name{};
  if (status != UNZ_OK || unzGetCurrentFileInfo64(archive_.get(), &info, name.data(), name.size() - 1, nullptr, 0,
                                                  nullptr, 0) != UNZ_OK)
    fail_as_damaged();
  name_ = name.data();
  size_ = info.uncompressed_size;
  is_compressed_ = info.compression_method != 0;
  has_checksum_ = info.crc != 0;  // PyTorch can be told to store none.
  return true;
}

std::string ZipReader::read() {
  std::string contents;
  read_pieces(&contents);
  return contents;
}

void ZipReader::check() { read_pieces(nullptr); }

// The stored size is not trusted with an allocation.
void ZipReader::read_pieces(std::string* contents) {
  constexpr size_t kPieceBytes = 64 << 10;
  if (unzOpenCurrentFile(archive_.get()) != UNZ_OK) fail_as_damaged();
  std::string piece(std::min<uint64_t>(size_ + 1, kPieceBytes), '\0');
  uint64_t total = 0;
  int count = 0;
  while (total <= size_ && (count = unzReadCurrentFile(archive_.get(), piece.data(), piece.size())) > 0) {
    total += count;
    if (contents != nullptr) contents->append(piece.data(), count);
  }
  const int status = unzCloseCurrentFile(archive_.get());
  if (count != 0 || total != size_) fail_as_damaged();
  if (status != UNZ_OK && has_checksum_)
    fail("the file is damaged: {} does not have its checksum; copy or save it again", quote(name_));
}

void check_zip(std::istream& archive) {
  for (ZipReader reader(archive); reader.next();) reader.check();
  archive.seekg(0);
}

uint32_t checksum_of(std::string_view bytes, uint32_t before) {
  return bytes.empty() ? before : crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace tracefold
