#pragma once

#include <tracefold/core/model/model.h>
#include <tracefold/run_options.h>

namespace tracefold {

using TensorChange = std::function<void(const at::Tensor&)>;

/// A model in whatever form it is run: the original that the driver is given, or a result that it has built.
class Subject {
 public:
  Subject() = default;
  Subject(const Subject&) = delete;
  Subject(Subject&&) = delete;
  Subject& operator=(const Subject&) = delete;
  Subject& operator=(Subject&&) = delete;
  virtual ~Subject() = default;

  /// A copy that shares its code and its weights, but not its state.
  virtual Callable instance() const = 0;
  /// More such copies, one for each other way in which a user's call may be run. They must be called in order.
  virtual std::vector<Callable> other_instances() const { return {}; }
  /// A copy with weights of its own, each changed so in place.
  virtual Callable changed_instance(const TensorChange& change) const = 0;
  /// The module path of the op that a copy is calling on this thread, outside the compiled programs. Or empty.
  virtual std::string running_origin() const = 0;

  virtual bool can_import() const { return true; }
  /// Ready for passes. The examples are calls of `forward`.
  virtual Model import(const std::vector<Example>& examples) const = 0;
  /// None if the root has no such attribute.
  virtual c10::IValue attribute(const std::string& name) const = 0;
  /// Those that its owner may go on to change, so that a result must not share their memory.
  virtual std::vector<at::Tensor> own_tensors() const = 0;
};

/// Changes each dense floating-point tensor in it.
void change_floats(const c10::IValue& value, const TensorChange& change);

}  // namespace tracefold
