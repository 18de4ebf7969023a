#pragma once

#include <tracefold/bindings/pt2/archive.h>
#include <tracefold/core/model/emitter.h>

#include <unordered_map>

namespace tracefold::pt2 {

/// The named values of one exported graph.
class Scope {
 public:
  /// Gives the value the name that the argument has, if it has one. A list is taken apart for its elements' names.
  void define(const Emitter& emitter, const Json& argument, Value* value);

  /// The value that an argument stands for. `element_type` is for a list, which may be empty or hold None.
  Value* read(const Emitter& emitter, const Json& argument, const c10::TypePtr& element_type = nullptr) const;
  /// The same for each element of a list.
  Values read_elements(const Emitter& emitter, const Json& argument) const;

  Value* find(const std::string& name) const;

 private:
  Value* read_one(const Emitter& emitter, std::string_view kind, const Json& value) const;

  std::unordered_map<std::string, Value*> values_;
};

}  // namespace tracefold::pt2
