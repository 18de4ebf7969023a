// Reads the types and constants of the text form.
#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/text/scanner.h>

#include <ATen/core/Generator.h>

#include <span>

namespace tracefold {

/// The sizes written after `?=` go to `example`.
Facts read_facts(Scanner& scanner, Shape& example);

void read_field(Scanner& scanner, int64_t& field);
void read_field(Scanner& scanner, double& field);
void read_field(Scanner& scanner, bool& field);
void read_field(Scanner& scanner, std::string& field);
void read_field(Scanner& scanner, c10::ScalarType& field);
void read_field(Scanner& scanner, Precision& field);
void read_field(Scanner& scanner, Ints& field);

/// Reads constants into a graph. The values of `random[...]` depend only on how many came before.
class ConstantReader {
 public:
  ConstantReader(Scanner& scanner, Graph& graph, std::span<const at::Tensor> tensors);

  Value* read();

 private:
  c10::IValue read_list();
  Value* read_tensor();
  at::Tensor read_elements(const Ints& sizes, c10::ScalarType dtype);

  Scanner* scanner_;
  Graph* graph_;
  std::span<const at::Tensor> tensors_;
  at::Generator generator_;
  double random_elements_ = 0;
};

}  // namespace tracefold
