#include <tracefold/core/text/scanner.h>

#include <tracefold/core/support/strings.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace tracefold {

char Scanner::peek() {
  while (position_ < text_.size()) {
    if (text_.substr(position_).starts_with("//")) {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (std::isspace(static_cast<unsigned char>(text_[position_])) != 0) {
      ++position_;
    } else {
      return text_[position_];
    }
  }
  return 0;
}

bool Scanner::accept(std::string_view punctuation) {
  peek();
  if (!text_.substr(position_).starts_with(punctuation)) return false;
  position_ += punctuation.size();
  return true;
}

void Scanner::expect(std::string_view punctuation) {
  if (!accept(punctuation)) reject(fmt::format("expected {}", quote(punctuation)));
}

std::string_view Scanner::peek_word() {
  peek();
  size_t end = position_;
  while (end < text_.size()) {
    const char letter = text_[end];
    if (text_.substr(end).starts_with("::")) {
      end += 2;
    } else if (std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
               std::string_view("_.+-").find(letter) != std::string_view::npos) {
      ++end;
    } else {
      break;
    }
  }
  return text_.substr(position_, end - position_);
}

char Scanner::peek_after_word() {
  Scanner ahead = *this;
  const size_t length = ahead.peek_word().size();
  ahead.position_ += length;
  return ahead.peek();
}

std::string_view Scanner::word() {
  const std::string_view found = peek_word();
  if (found.empty()) reject("expected a name or a number");
  position_ += found.size();
  return found;
}

bool Scanner::accept_word(std::string_view expected) { return peek_word() == expected && accept(expected); }

template <class Number>
Number Scanner::number(std::string_view kind) {
  const std::string_view digits = peek_word();
  Number value{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) reject(fmt::format("expected {}", kind));
  position_ += digits.size();
  return value;
}

int64_t Scanner::integer() { return number<int64_t>("an integer"); }

double Scanner::real() { return number<double>("a number"); }

std::string Scanner::string() {
  expect("\"");
  std::string text;
  while (position_ < text_.size() && text_[position_] != '"') {
    const std::string_view rest = text_.substr(position_);
    unsigned char code = 0;
    if (rest.starts_with("\\x") && rest.size() > 4 &&
        std::from_chars(&rest[2], &rest[4], code, 16).ptr == &rest[4]) {
      text += static_cast<char>(code);
      position_ += 4;
    } else {
      if (rest[0] == '\\' && rest.size() > 1) ++position_;
      text += text_[position_++];
    }
  }
  expect("\"");
  return text;
}

void Scanner::reject(std::string_view message) const {
  const std::string_view before = text_.substr(0, position_);
  fail("line {}, column {}: {}", std::ranges::count(before, '\n') + 1, position_ - (before.rfind('\n') + 1) + 1,
       message);
}

}  // namespace tracefold
