// Attention, a head at a time. Keys and values are packed as the right operands of two products, straight from
// their strided views, and the scores of a block of queries never leave the cache.
#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/lower/common/matrices.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;
using kernels::round_up;
using kernels::Rows;

constexpr int64_t kQueryBlock = 48;

// An attention op, or the same spelled out.
struct Spelling {
  const Value* queries = nullptr;
  const Value* keys = nullptr;
  const Value* values = nullptr;
  const Value* mask = nullptr;
  const Value* result = nullptr;
  std::optional<double> scale = 1;  // Nothing for one over the root of the width.
  int64_t softmax_axis = -1;
  bool is_causal = false;
  bool is_whole = false;
  bool has_groups = false;  // Several heads of queries may share one of keys and values.
};

// The last two axes of each view are a matrix; those before them count the heads.
struct Attention {
  View queries;  // [queries, width]
  View keys;     // [width, keys]
  View values;   // [keys, result width]
  std::optional<View> mask;
  float scale = 1;
  bool is_causal = false;
  bool is_whole = false;

  Dims score_sizes() const {
    Dims sizes = queries.sizes;
    sizes.back() = keys.sizes.back();
    return sizes;
  }

  bool is_consistent(bool has_groups) const {
    const int64_t rank = queries.rank();
    const auto fits_heads = [&](const View& view) {
      if (view.rank() != rank) return false;
      const bool is_shared = has_groups && rank > 2 && queries.sizes[rank - 3] % view.sizes[rank - 3] == 0;
      return std::equal(view.sizes.begin(), view.sizes.end() - (is_shared ? 3 : 2), queries.sizes.begin());
    };
    return fits_heads(keys) && fits_heads(values) && keys.sizes[rank - 2] == queries.sizes.back() &&
           values.sizes[rank - 2] == keys.sizes.back() &&
           (!mask || broadcast_sizes(mask->sizes, score_sizes()) == score_sizes());
  }

  // Which matrix of the keys or the values serves this head.
  int64_t serving(const View& view, int64_t head) const {
    return view.rank() > 2 ? head / (queries.sizes[view.rank() - 3] / view.sizes[view.rank() - 3]) : head;
  }
};

std::optional<Spelling> take_whole(Parts& parts) {
  const Expr& expr = parts.advance();
  const auto [scale, causal] = expr.attrs<AttentionAttrs>();
  const Value* mask = expr.operand(3)->is_none() ? nullptr : expr.operand(3);
  if (causal && mask != nullptr) return std::nullopt;
  return Spelling{expr.operand(0),
                  expr.operand(1),
                  expr.operand(2),
                  mask,
                  expr.result(),
                  scale != 0 ? std::optional(scale) : std::nullopt,
                  -1,
                  causal,
                  true};
}

// With grouped queries it is no core op, whose heads all have their own keys.
std::optional<Spelling> take_grouped(Parts& parts) {
  const Expr& expr = parts.advance();
  const auto is_fixed = [&](std::string_view name) { return argument_named(expr, name)->is_constant(); };
  const Value* mask = argument_named(expr, "attn_mask");
  if (has_effect(expr) || !is_fixed("is_causal") || !is_fixed("scale") || !is_fixed("enable_gqa"))
    return std::nullopt;
  const bool causal = argument_named(expr, "is_causal")->constant().toBool();
  if (causal && !mask->is_none()) return std::nullopt;
  return Spelling{expr.operand(0),
                  expr.operand(1),
                  expr.operand(2),
                  mask->is_none() ? nullptr : mask,
                  expr.result(),
                  argument_named(expr, "scale")->immediate(),
                  -1,
                  causal,
                  true,
                  argument_named(expr, "enable_gqa")->constant().toBool()};
}

// matmul, multiply by a number, add of a mask, softmax, matmul
std::optional<Spelling> take_spelled_out(Parts& parts) {
  const Expr& scores = parts.advance();
  Spelling spelling{scores.operand(0), scores.operand(1)};
  if (parts.is_read_by(Op::Mul) && parts.other_operand().is_immediate()) {
    spelling.scale = parts.other_operand().immediate();
    parts.advance();
  }
  if (parts.is_read_by(Op::Add)) {
    spelling.mask = &parts.other_operand();
    parts.advance();
  }
  if (!parts.is_read_by(Op::Softmax)) return std::nullopt;
  spelling.softmax_axis = parts.advance().attrs<AxisAttrs>().axis;
  if (!parts.is_read_by(Op::Matmul) || !parts.flows_on()) return std::nullopt;
  spelling.values = parts.advance().operand(1);
  spelling.result = &parts.result();
  return spelling;
}

std::optional<Attention> find_operands(const Binder& binder, const Spelling& spelling) {
  const View* queries = binder.reals(*spelling.queries);
  const View* keys = binder.reals(*spelling.keys);
  const View* values = binder.reals(*spelling.values);
  if (queries == nullptr || keys == nullptr || values == nullptr || queries->rank() < 2 ||
      wrap_axis(spelling.softmax_axis, queries->rank()) != queries->rank() - 1)
    return std::nullopt;
  Attention attention{*queries,
                      spelling.is_whole ? transposed(*keys) : *keys,
                      *values,
                      std::nullopt,
                      static_cast<float>(spelling.scale.value_or(1 / std::sqrt(queries->sizes.back()))),
                      spelling.is_causal,
                      spelling.is_whole};
  if (spelling.mask != nullptr) {
    const View* mask = binder.view(*spelling.mask);
    if (mask == nullptr || (!mask->has_reals() && (!spelling.is_whole || mask->dtype != at::kBool)))
      return std::nullopt;
    attention.mask = *mask;
  }
  return attention.is_consistent(spelling.has_groups) ? std::optional(std::move(attention)) : std::nullopt;
}

// Floats to add, with contiguous rows. Axes along which the mask is only repeated are not written out.
View additive_mask(Binder& binder, View mask, const Dims& score_sizes) {
  mask = as_floats(binder, mask).broadcast_to(score_sizes);
  if (mask.dtype == at::kFloat && mask.strides.back() == 1) return mask;
  for (int64_t axis = 0; axis + 1 < mask.rank(); ++axis) {
    if (mask.strides[axis] == 0) mask.sizes[axis] = 1;
  }
  if (mask.dtype == at::kFloat) return as_dense(binder, mask, row_major(mask.rank())).broadcast_to(score_sizes);
  const View floats = binder.allocate(mask.sizes, row_major(mask.rank()));
  const Matrix flags = as_matrix(binder, mask);
  const Matrix terms = as_matrix(binder, floats);
  binder.add_step({"mask"}, Tasks(binder.threads_for(static_cast<double>(floats.numel()) / 4), {flags.rows}),
                  [flags, terms](const Frame& frame, const Task& task) {
                    const int64_t count = flags.columns;
                    for (int64_t row = task.rows.begin; row < task.rows.end; ++row) {
                      const uint8_t* from = frame.bytes(flags)[row];
                      float* to = frame.floats(terms)[row];
#pragma omp simd
                      for (int64_t i = 0; i < count; ++i)
                        to[i] = from[i] != 0 ? 0 : -std::numeric_limits<float>::infinity();
                    }
                  });
  return floats.broadcast_to(score_sizes);
}

class Heads {
 public:
  Heads(const Attention& attention, View out)
      : attention_(attention),
        out_(std::move(out)),
        queries_(out_.sizes[out_.rank() - 2]),
        keys_(attention.keys.sizes.back()),
        width_(attention.queries.sizes.back()),
        padded_keys_(round_up(keys_, kernels::lanes())) {}

  int64_t all_queries() const { return out_.numel() / out_.sizes.back(); }
  double flops() const { return 2.0 * static_cast<double>(all_queries() * keys_ * (width_ + out_.sizes.back())); }
  int64_t scratch_floats() const {
    return padded_keys_ * (width_ + kQueryBlock + round_up(out_.sizes.back(), kernels::lanes()));
  }

  void run(const Frame& frame, Range own, float* scratch) const {
    const Rows<float> scores{scratch, padded_keys_};
    float* packed_keys = scores[kQueryBlock];
    float* packed_values = packed_keys + (width_ * padded_keys_);
    for (int64_t head = own.begin / queries_; head * queries_ < own.end; ++head) {
      const Rows<float> queries = matrix_of(frame, attention_.queries, head);
      const Range rows{std::max<int64_t>(own.begin - (head * queries_), 0),
                       std::min(own.end - (head * queries_), queries_)};
      const int64_t key_head = attention_.serving(attention_.keys, head);
      const int64_t value_head = attention_.serving(attention_.values, head);
      if (is_read_in_place(attention_.keys, queries_) && is_read_in_place(attention_.values, queries_)) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          multiply_row(frame, queries[row], attention_.keys, key_head, {0, keys_}, scores.data);
          normalize(frame, head, {row, row + 1}, scores);
          multiply_row(frame, scores.data, attention_.values, value_head, {0, out_.sizes.back()},
                       matrix_of(frame, out_, head)[row]);
        }
        continue;
      }
      pack_matrix(frame, attention_.keys, key_head, {0, keys_}, packed_keys);
      pack_matrix(frame, attention_.values, value_head, {0, out_.sizes.back()}, packed_values);
      const int64_t blocks = kernels::ceil_div(rows.size(), kQueryBlock);
      for (int64_t i = 0; i < blocks; ++i) {
        const Range block = rows.part(i, blocks, kernels::kTileRows);
        kernels::gemm({queries.data, queries.stride, width_}, block, packed_keys, padded_keys_, nullptr, {},
                      scores);
        normalize(frame, head, block, scores);
        kernels::gemm({scores.data, scores.stride, keys_}, {0, block.size()}, packed_values, out_.sizes.back(),
                      nullptr, {}, matrix_of(frame, out_, head).from(block.begin));
      }
    }
  }

 private:
  void normalize(const Frame& frame, int64_t head, Range block, Rows<float> scores) const {
    const Rows<float> mask =
        attention_.mask ? matrix_of(frame, *attention_.mask, head).from(block.begin) : Rows<float>();
    const kernels::SoftmaxOptions options{attention_.scale, mask, attention_.is_whole};
    if (!attention_.is_causal) return kernels::softmax(scores, options, scores, block.size(), keys_);
    for (int64_t row = 0; row < block.size(); ++row) {
      const int64_t seen = std::min(keys_, block.begin + row + 1);
      kernels::softmax(scores.from(row), options, scores.from(row), 1, seen);
      std::fill(scores[row] + seen, scores[row] + keys_, 0);
    }
  }

  Attention attention_;
  View out_;
  int64_t queries_;
  int64_t keys_;
  int64_t width_;
  int64_t padded_keys_;
};

bool bind_attention(Binder& binder, const Spelling& spelling) {
  std::optional<Attention> attention = find_operands(binder, spelling);
  if (!attention) return false;
  const int64_t rank = attention->queries.rank();
  for (View* operand : {&attention->queries, &attention->keys, &attention->values})
    *operand = as_floats(binder, *operand);
  if (attention->queries.strides.back() != 1)
    attention->queries = as_dense(binder, attention->queries, row_major(rank));
  if (attention->mask) attention->mask = additive_mask(binder, *attention->mask, attention->score_sizes());

  // With the heads of a query side by side, the transpose and reshape that usually follow are views.
  Dims order = row_major(rank);
  if (rank > 3) std::swap(order[rank - 3], order[rank - 2]);
  Dims sizes = attention->queries.sizes;
  sizes.back() = attention->values.sizes.back();
  const View out = binder.allocate(sizes, order);
  binder.bind(*spelling.result, out);

  const Heads heads(*attention, out);
  const Tasks tasks(binder.threads_for(heads.flops() / static_cast<double>(2 * kernels::lanes())),
                    {heads.all_queries()});
  const Matrix scratch = binder.allocate_scratch(tasks, heads.scratch_floats());
  binder.add_step({"attention", heads.flops(), true}, tasks,
                  [heads, scratch](const Frame& frame, const Task& task) {
                    heads.run(frame, task.rows, frame.floats(scratch)[task.index]);
                  });
  return true;
}

Bind attention(Parts& parts, const Shared& /*shared*/) {
  const Op op = parts.next()->op();
  std::optional<Spelling> spelling =
      op == Op::Matmul ? take_spelled_out(parts) : (op == Op::Attention ? take_whole : take_grouped)(parts);
  if (!spelling) return {};
  return [spelling = *spelling](Binder& binder) { return bind_attention(binder, spelling); };
}

TRACEFOLD_REGISTER_LOWERING(attention, .ops = {Op::Attention, Op::Matmul}, .aten = "scaled_dot_product_attention");

}  // namespace
}  // namespace tracefold::runtime
