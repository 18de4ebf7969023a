#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>
#include <variant>

namespace tracefold {

/// Why a rewrite is not safe, or not worth making. Users read it, after the name of the expression.
struct Decline {
  std::string reason;
};

template <class... Arguments>
Decline decline(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {fmt::format(format, std::forward<Arguments>(arguments)...)};
}

/// A value, or the reason why there is none.
template <class T = std::monostate>
class [[nodiscard]] Checked {
 public:
  Checked() = default;
  Checked(T value) : state_(std::move(value)) {}
  Checked(Decline why) : state_(std::move(why)) {}

  explicit operator bool() const { return state_.index() == 0; }
  const T& operator*() const { return std::get<0>(state_); }
  const T* operator->() const { return &**this; }
  const Decline& why() const { return std::get<1>(state_); }

 private:
  std::variant<T, Decline> state_;
};

}  // namespace tracefold
