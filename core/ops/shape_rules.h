// The facts of each op's result. A rule states only what holds whenever the op succeeds.
#pragma once

#include <tracefold/core/ir/expr.h>

namespace tracefold::rules {

/// What holds for a value that is one or the other. It has the first one's type, and no symbols.
Facts shared_facts(const Facts& first, const Facts& second);

Facts same(const Expr& expr);
/// The same shape; the same dtype if it is floating.
Facts floating(const Expr& expr);
Facts attribute(const Expr& expr);
Facts cast(const Expr& expr);

/// The shape to which all tensor operands broadcast.
Shape broadcast(const Expr& expr);
Facts arithmetic(const Expr& expr);
Facts division(const Expr& expr);

Facts threshold(const Expr& expr);
Facts dequantize(const Expr& expr);

Facts conv(const Expr& expr);
Facts linear(const Expr& expr);
Facts batch_norm(const Expr& expr);
Facts layer_norm(const Expr& expr);
Facts matmul(const Expr& expr);
Facts attention(const Expr& expr);
Facts pool(const Expr& expr);
Facts global_pool(const Expr& expr);
Facts reduce(const Expr& expr);

Facts reshape(const Expr& expr);
Facts flatten(const Expr& expr);
Facts squeeze(const Expr& expr);
Facts unsqueeze(const Expr& expr);
Facts permute(const Expr& expr);
Facts transpose(const Expr& expr);
Facts slice(const Expr& expr);
Facts select(const Expr& expr);
Facts concat(const Expr& expr);
Facts split(const Expr& expr, size_t piece);
/// The sizes of the pieces of a split, for an axis of this size. Empty if it would fail, or give other pieces.
Ints piece_sizes(const Expr& split, int64_t total);
Facts pad(const Expr& expr);

/// `shape`, with unknown axes in front where that is needed to list its last `rank` axes.
Shape with_min_rank(Shape shape, int64_t rank);
/// The size that an integer value is known to hold.
Dim dim_of(const Value& size);

}  // namespace tracefold::rules
