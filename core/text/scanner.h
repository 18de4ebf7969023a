#pragma once

#include <tracefold/core/support/error.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace tracefold {

/// Reads the tokens of the text form. It skips white space and `//` comments, and its errors give the place.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// The next character, or 0 at the end.
  char peek();
  bool at_end() { return peek() == 0 && position_ == text_.size(); }
  bool accept(std::string_view punctuation);
  void expect(std::string_view punctuation);

  /// Letters, digits, underscores, dots and `::`; a number, with its sign, is a word too. Empty if none comes next.
  std::string_view peek_word();
  /// The character after the next word.
  char peek_after_word();
  std::string_view word();
  bool accept_word(std::string_view expected);
  int64_t integer();
  double real();
  std::string string();

  /// Calls `read` for each of the comma-separated items up to `close`, which it consumes.
  void list(std::string_view close, auto&& read) {
    if (accept(close)) return;
    read();
    while (accept(",")) read();
    expect(close);
  }

  [[noreturn]] void reject(std::string_view message) const;

 private:
  template <class Number>
  Number number(std::string_view kind);

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace tracefold
