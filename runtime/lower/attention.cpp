// Attention, a head at a time. Keys and values are packed as the right operands of two products, straight from
// their strided views, and the scores of a block of queries never leave the cache.
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>
#include <tracefold/runtime/parallel.h>

#include <ATen/ExpandUtils.h>

#include <cmath>

namespace tracefold::runtime {
namespace {

using kernels::Range;
using kernels::round_up;
using kernels::Rows;

constexpr int64_t kQueryBlock = 48;

// The last two axes of each view are a matrix; those before them count the heads.
struct Attention {
  View queries;  // [queries, width]
  View keys;     // [width, keys]
  View values;   // [keys, result width]
  std::optional<View> mask;
  float scale = 1;
  bool is_causal = false;
  bool zeroes_masked_rows = false;

  Ints score_sizes() const {
    Ints sizes = queries.sizes;
    sizes.back() = keys.sizes.back();
    return sizes;
  }

  bool is_consistent() const {
    const int64_t rank = queries.rank();
    const auto has_same_heads = [&](const View& view) {
      return view.rank() == rank && std::equal(view.sizes.begin(), view.sizes.end() - 2, queries.sizes.begin());
    };
    return rank >= 2 && has_same_heads(keys) && has_same_heads(values) &&
           keys.sizes[rank - 2] == queries.sizes.back() && values.sizes[rank - 2] == keys.sizes.back() &&
           (!mask || at::is_expandable_to(mask->sizes, score_sizes()));
  }
};

View transposed(const View& view) {
  Ints axes = row_major(view.rank());
  if (view.rank() >= 2) std::swap(axes[view.rank() - 2], axes.back());
  return view.permuted(axes);
}

std::optional<Attention> take_whole(Builder& builder, Parts& parts) {
  const Expr& expr = parts.advance();
  const auto queries = builder.float_view(*expr.operand(0));
  const auto keys = builder.float_view(*expr.operand(1));
  const auto values = builder.float_view(*expr.operand(2));
  if (!queries || !keys || !values || queries->rank() < 2) return std::nullopt;
  const auto [scale, causal] = expr.attrs<AttentionAttrs>();
  Attention attention{*queries,
                      transposed(*keys),
                      *values,
                      std::nullopt,
                      static_cast<float>(scale != 0 ? scale : 1 / std::sqrt(queries->sizes.back())),
                      causal,
                      true};
  if (expr.operand(3)->is_none()) return attention;
  attention.mask = builder.view(*expr.operand(3));
  return !causal && (attention.mask->dtype == at::kFloat || attention.mask->dtype == at::kBool)
             ? std::optional(attention)
             : std::nullopt;
}

// matmul, multiply by a number, add of a mask, softmax, matmul
std::optional<Attention> take_spelled_out(Builder& builder, Parts& parts) {
  const Expr& scores = parts.advance();
  const auto comes = [&](Op op) { return parts.reader() != nullptr && parts.reader()->op() == op; };
  const auto other_operand = [&] {
    return parts.reader()->operand(parts.reader()->operand(0) == &parts.result() ? 1 : 0);
  };
  const auto queries = builder.float_view(*scores.operand(0));
  const auto keys = builder.float_view(*scores.operand(1));
  if (!queries || !keys) return std::nullopt;
  Attention attention{*queries, *keys};
  if (comes(Op::Mul) && other_operand()->is_immediate()) {
    attention.scale = static_cast<float>(other_operand()->immediate().value_or(1));
    parts.advance();
  }
  if (comes(Op::Add)) {
    attention.mask = builder.float_view(*other_operand());
    if (!attention.mask) return std::nullopt;
    parts.advance();
  }
  if (!comes(Op::Softmax)) return std::nullopt;
  const int64_t axis = parts.advance().attrs<AxisAttrs>().axis;
  if ((axis != -1 && axis != queries->rank() - 1) || !comes(Op::Matmul) ||
      parts.reader()->operand(0) != &parts.result())
    return std::nullopt;
  const auto values = builder.float_view(*parts.advance().operand(1));
  if (!values) return std::nullopt;
  attention.values = *values;
  return attention;
}

// Floats to add, with contiguous rows. Axes along which the mask is only repeated are not written out.
View additive_mask(Builder& builder, View mask, const Ints& score_sizes) {
  mask = mask.broadcast_to(score_sizes);
  if (mask.dtype == at::kFloat && mask.strides.back() == 1) return mask;
  for (int64_t axis = 0; axis + 1 < mask.rank(); ++axis) {
    if (mask.strides[axis] == 0) mask.sizes[axis] = 1;
  }
  const View dense = as_dense(builder, mask, row_major(mask.rank()));
  if (mask.dtype == at::kFloat) return dense.broadcast_to(score_sizes);
  const View floats = builder.allocate(mask.sizes, row_major(mask.rank()));
  builder.add_step("mask", 0, {dense, floats}, [=](Frame& frame) {
    const auto* flags = static_cast<const uint8_t*>(frame.tensor(dense).const_data_ptr());
    float* terms = frame[floats];
    const int64_t count = floats.numel();
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) terms[i] = flags[i] != 0 ? 0 : -std::numeric_limits<float>::infinity();
  });
  return floats.broadcast_to(score_sizes);
}

Rows<float> matrix_of(const Frame& frame, const View& view, int64_t head) {
  float* start = frame[view];
  for (int64_t axis = view.rank() - 3; head > 0; head /= view.sizes[axis--])
    start += head % view.sizes[axis] * view.strides[axis];
  return {start, view.strides[view.rank() - 2]};
}

void pack(const Frame& frame, const View& view, int64_t head, float* panels) {
  const Rows<float> matrix = matrix_of(frame, view, head);
  const int64_t depth = view.sizes[view.rank() - 2];
  const int64_t panel = kernels::panel_width();
  for (int64_t column = 0; column < view.sizes.back(); column += panel) {
    const int64_t columns = std::min(panel, view.sizes.back() - column);
    const Rows<float> to{panels + (column * depth), round_up(columns, kernels::lanes())};
    if (columns < to.stride) std::fill_n(to.data, depth * to.stride, 0);
    kernels::copy(matrix.from(0, column * view.strides.back()), view.strides.back(), to, depth, columns);
  }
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
      pack(frame, attention_.keys, head, packed_keys);
      pack(frame, attention_.values, head, packed_values);
      const Rows<float> queries = matrix_of(frame, attention_.queries, head);
      const Range rows{std::max<int64_t>(own.begin - (head * queries_), 0),
                       std::min(own.end - (head * queries_), queries_)};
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
    const kernels::SoftmaxOptions options{attention_.scale, mask, attention_.zeroes_masked_rows};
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

}  // namespace

bool lower_attention(Builder& builder, Parts& parts) {
  const Op op = parts.next()->op();
  if (op != Op::Attention && op != Op::Matmul) return false;
  Parts ahead = parts;
  std::optional<Attention> attention =
      op == Op::Attention ? take_whole(builder, ahead) : take_spelled_out(builder, ahead);
  if (!attention || !attention->is_consistent()) return false;
  parts = ahead;

  const int64_t rank = attention->queries.rank();
  if (attention->queries.strides.back() != 1)
    attention->queries = as_dense(builder, attention->queries, row_major(rank));
  std::vector<View> views{attention->queries, attention->keys, attention->values};
  if (attention->mask)
    attention->mask = views.emplace_back(additive_mask(builder, *attention->mask, attention->score_sizes()));
  // With the heads of a query side by side, the transpose and reshape that usually follow are views.
  Ints order = row_major(rank);
  if (rank > 3) std::swap(order[rank - 3], order[rank - 2]);
  Ints sizes = attention->queries.sizes;
  sizes.back() = attention->values.sizes.back();
  builder.bind(parts.result(), views.emplace_back(builder.allocate(sizes, order)));

  const Heads heads(*attention, views.back());
  const int64_t tasks = builder.tasks_for(heads.flops() / static_cast<double>(2 * kernels::lanes()));
  const View scratch = views.emplace_back(builder.allocate({tasks, heads.scratch_floats()}, {0, 1}));
  builder.add_step("attention", heads.flops(), views, [=](Frame& frame) {
    parallel(tasks, [&](int64_t task) {
      heads.run(frame, Range{0, heads.all_queries()}.part(task, tasks), rows_of(frame, scratch)[task]);
    });
  });
  return true;
}

}  // namespace tracefold::runtime
