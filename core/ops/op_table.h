// The whole definition of each core op, collected from the files in `families/`.
#pragma once

#include <tracefold/core/import/spellings.h>
#include <tracefold/core/ops/op_info.h>

#include <span>
#include <string_view>
#include <vector>

namespace tracefold {

class Speller;

/// ATen overloads that import in the same way.
struct NamedSpelling {
  std::string_view names;  ///< Words such as `add.Tensor add.Scalar`, as `qualified_names` reads them.
  Spelling spelling;
};

/// An op's facts, and both directions of its ATen spelling. `info.aten`, if set, serves for each direction that is
/// not given here. An op with no way to ATen is structure, and stays when a graph is spelled out.
struct OpDefinition {
  OpInfo info;
  /// The ATen calls that import as this op. For some arguments they may give other core ops.
  std::vector<NamedSpelling> spellings;
  /// Makes the ATen calls that give its result.
  Value* (*spell_out)(Speller&) = nullptr;
  /// The same for an op with any number of results.
  Values (*spell_out_results)(Speller&) = nullptr;
  /// For an op that keeps its ATen call, in place of all those: the overloads, as `qualified_names` reads them.
  std::string_view calls;
};

/// In the order of `Op`.
std::span<const OpDefinition> op_definitions();
const OpDefinition& definition_of(Op op);
/// The op that keeps a call of this overload, or `Op::Opaque`.
Op op_of_call(const std::string& qualified_name);

}  // namespace tracefold
