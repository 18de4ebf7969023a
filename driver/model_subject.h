#pragma once

#include <tracefold/driver/subject.h>

namespace tracefold {

/// A model that the interpreter runs, with its compiled programs if it has any.
class ModelSubject final : public Subject {
 public:
  struct Options {
    Reference reference;  ///< What the model stands for, which is then called in its place.
    bool lends_tensors = false;
  };

  ModelSubject(Model model, Options options) : model_(std::move(model)), options_(std::move(options)) {}

  Callable instance() const override;
  Callable changed_instance(const TensorChange& change) const override;
  std::string running_origin() const override;
  Model import(const std::vector<Example>& examples) const override;
  c10::IValue attribute(const std::string& name) const override;
  std::vector<at::Tensor> own_tensors() const override;

 private:
  const Method& forward() const;
  Callable interpret(Graph graph) const;

  Model model_;
  Options options_;
};

}  // namespace tracefold
