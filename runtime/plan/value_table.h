#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/runtime/plan/frame.h>

#include <span>

namespace tracefold::runtime {

/// Neighbouring expressions that may become one step: the parts of a fused expression, or a plain one alone.
struct Group {
  std::vector<Expr*> parts;
  std::string origin;
};

/// Whether it is a list that gets no step, since its readers look inside.
bool is_operand_list(const Expr& expr);
/// The values that an expression reads, lists looked into, constants left out, and each once.
Values inputs_of(const Expr& expr);

/// All that binding needs to know of a program's values, worked out once.
class ValueTable {
 public:
  struct Entry {
    uint32_t slot = 0;  ///< Among the constants, or else among the slots, which values share in turn.
    bool is_output = false;
    bool is_returned = false;  ///< It is an output, or all that reads it is the `own` that gives one.
    kernels::Encoding
        encoding;  ///< The one on which a step may write it: that of the quantize that alone reads it.
    /// The result of the widest concat along the channels that holds it. Computing it there spares a copy. No two
    /// values get the same channels, unless one is a concat that holds the other.
    const Value* home = nullptr;
    int64_t first_channel = 0;
  };

  ValueTable(const Graph& graph, std::span<const Group> groups);

  const Entry& operator[](const Value& value) const { return entries_[value.id()]; }
  const Binding& constant(const Value& value) const { return constants_[(*this)[value].slot]; }
  size_t slot_count() const { return slot_count_; }
  /// The values that nothing reads after this part, counted over all groups.
  const Values& dying_at(size_t part) const { return dying_[part]; }

 private:
  void add_constants(const Graph& graph);
  void assign_slots(const Graph& graph, std::span<const Group> groups);
  void find_homes(const Graph& graph);
  void place(const Value& value, const Value* home, int64_t first_channel);

  std::vector<Entry> entries_;
  std::vector<Binding> constants_;
  std::vector<Values> dying_;
  uint32_t slot_count_ = 0;
};

/// Floats, for a quantize that finds its scales at run time.
kernels::Encoding encoding_of(const QuantizeAttrs& attrs);

}  // namespace tracefold::runtime
