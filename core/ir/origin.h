#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tracefold {

/// One operation of the user's model.
struct Source {
  std::string path;  ///< `layer1.0.conv1`, or `layer1.0.add` for an operation between a module's children.
  std::string line;  ///< `resnet.py:92`, or empty.

  bool operator==(const Source&) const = default;
};

/// The path of an operation between a module's children: `layer1.0.add` for `add_` in `layer1.0`.
std::string path_of_op(const std::string& module, std::string_view op);

/// The operations of the user's model that an expression stands for. The first one names it.
class Origin {
 public:
  Origin() = default;
  explicit Origin(Source source) : sources_{std::make_shared<const Source>(std::move(source))} {}

  bool empty() const { return sources_.empty(); }
  std::span<const std::shared_ptr<const Source>> sources() const { return sources_; }
  std::string path() const { return empty() ? "" : sources_.front()->path; }
  std::string line() const { return empty() ? "" : sources_.front()->line; }

  void merge(const Origin& other);
  /// Whether a source lies in or under a module that fits the glob.
  bool is_under(std::string_view glob) const;

 private:
  std::vector<std::shared_ptr<const Source>> sources_;
};

}  // namespace tracefold
