// ZIP archives: TorchScript files, exports, what `torch.save` writes, and NumPy's `.npz`.
#pragma once

#include <cstdint>
#include <istream>
#include <memory>
#include <string>
#include <string_view>

namespace tracefold {

/// Reads the entries of an archive in order. It throws an Error if the archive is damaged, or an entry does not
/// have the checksum that was stored for it.
class ZipReader {
 public:
  /// The stream must outlive it.
  explicit ZipReader(std::istream& archive);

  /// Moves to the first entry, and then to each next one. False after the last.
  bool next();
  const std::string& name() const { return name_; }
  /// Of the entry's contents, once they are unpacked.
  uint64_t size() const { return size_; }
  bool is_compressed() const { return is_compressed_; }

  std::string read();
  /// Reads the entry only to check it.
  void check();

 private:
  void read_pieces(std::string* contents);

  std::unique_ptr<void, int (*)(void*)> archive_;
  bool has_begun_ = false;
  std::string name_;
  uint64_t size_ = 0;
  bool is_compressed_ = false;
  bool has_checksum_ = false;
};

/// Checks every entry, and leaves the stream at its start.
void check_zip(std::istream& archive);

/// ZIP's CRC-32 of the bytes, continued from that of the bytes before them.
uint32_t checksum_of(std::string_view bytes, uint32_t before = 0);

}  // namespace tracefold
