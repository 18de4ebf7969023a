#include "support/expect.h"

#include <gtest/gtest.h>

namespace tracefold {

void expect_contains(std::string_view text, std::string_view part) {
  EXPECT_NE(text.find(part), std::string_view::npos) << "no \"" << part << "\" in:\n" << text;
}

void expect_error(const std::function<void()>& action, std::string_view part) {
  try {
    action();
    ADD_FAILURE() << "no error; expected one with \"" << part << '"';
  } catch (const std::exception& error) {
    expect_contains(error.what(), part);
  }
}

}  // namespace tracefold
