#pragma once

#include <vector>

namespace tracefold::runtime {

/// The memory that binding each node reads. Between two calls, the weights push the graph out of every cache, and
/// binding would wait for one pointer after another.
class ReadAhead {
 public:
  void begin_node() { starts_.push_back(lines_.size()); }
  template <class Object>
  void add(const Object* objects, size_t count = 1) {
    constexpr size_t kLineBytes = 64;
    for (size_t at = 0; at < count * sizeof(Object); at += kLineBytes)
      lines_.push_back(reinterpret_cast<const char*>(objects) + at);
  }

  /// Starts to fetch for a node that comes soon after this one.
  void fetch_after(size_t node) const {
    constexpr size_t kNodesAhead = 4;
    if (node + kNodesAhead + 1 >= starts_.size()) return;
    for (size_t i = starts_[node + kNodesAhead]; i < starts_[node + kNodesAhead + 1]; ++i)
      __builtin_prefetch(lines_[i]);
  }

 private:
  std::vector<const char*> lines_;
  std::vector<size_t> starts_;
};

}  // namespace tracefold::runtime
