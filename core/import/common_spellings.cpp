#include <tracefold/core/import/common_spellings.h>

#include <algorithm>

namespace tracefold {

bool all_at_least(const Ints& list, int64_t least) {
  return std::ranges::all_of(list, [&](int64_t n) { return n >= least; });
}

Spelling first_result(Spelling spelling) {
  return [spelling = std::move(spelling)](Call& call) {
    const auto is_unread = [](const Value* result) { return result->uses().empty(); };
    call.require(std::ranges::all_of(std::span(call.expr().results()).subspan(1), is_unread));
    return spelling(call);
  };
}

Spelling unary_if(Op op, bool (*condition)(Call&), const Attrs& attrs) {
  return [=](Call& call) {
    call.require(condition(call));
    return call.make(op, {call[0]}, attrs);
  };
}

}  // namespace tracefold
