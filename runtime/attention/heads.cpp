// Attention, a head at a time. Many queries go in blocks over a compact copy of the head's keys and values. A few
// queries, as in decoding, read them where they lie, and so do any that meet only a few keys.
#include <tracefold/runtime/attention/heads.h>

#include <tracefold/runtime/attention/crops.h>
#include <tracefold/runtime/attention/mask_panels.h>
#include <tracefold/runtime/attention/rounded.h>
#include <tracefold/runtime/elementwise/selection.h>
#include <tracefold/runtime/kernels/attention.h>
#include <tracefold/runtime/kernels/fast_paths.h>
#include <tracefold/runtime/matrix/batches.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::Head;
using kernels::Range;
using kernels::Rows;

// Floats to add. Axes along which it only repeats are not written out.
View additive(Binder& binder, const View& mask) {
  const View distinct = mask.without_repeats();
  if (mask.dtype != at::kBool) return as_floats(binder, distinct);
  View terms = binder.allocate(distinct.sizes, distinct.order());
  add_select(binder, distinct, View::of_number(0).broadcast_to(terms.sizes),
             View::of_number(-kInfinity).broadcast_to(terms.sizes), terms, distinct.order());
  return terms;
}

View with_contiguous_rows(Binder& binder, const View& view) {
  return view.strides.back() == 1 || view.sizes.back() == 1 ? view : as_dense(binder, view, row_major(view.rank()));
}

// A cache of fixed capacity costs only as much as is in it, since what lies before and after is not read. Some
// neighbouring queries that see the same keys read them together.
void attend_in_place(const Frame& frame, const Attention& attention, int64_t head, Range queries, Range some,
                     Rows<float> out, float* scratch) {
  const auto matrix = [&](const View& view) { return matrix_of(frame, view, attention.serving(view, head)); };
  const Rows<const float> mask = attention.mask ? matrix_of(frame, *attention.mask, head) : Rows<float>();
  const Rows<float> rows = matrix_of(frame, attention.queries, head);
  const Rows<float> keys = matrix(attention.keys);
  const Rows<float> values = matrix(attention.values);
  const auto seen_by = [&](int64_t query) { return attention.seen_by(query, mask.from(query).data, some); };
  for (int64_t first = queries.begin, count = 0; first < queries.end; first += count) {
    const Range seen = seen_by(first);
    count = 1;
    while (count < std::min(kernels::kFewRows, queries.end - first) && seen_by(first + count) == seen) ++count;
    const Rows<float> scores{scratch, seen.size()};
    kernels::multiply_unpacked({rows.from(first),
                                {keys[seen.begin], attention.keys.strides.back()},
                                keys.stride,
                                scores,
                                count,
                                attention.keys.sizes.back(),
                                seen.size()});
    kernels::softmax(scores, {attention.scale, mask.from(first, seen.begin), attention.zeroes_masked_rows, true},
                     scores, count, seen.size());
    kernels::multiply_unpacked({scores, values.from(seen.begin), attention.values.strides.back(), out.from(first),
                                count, seen.size(), attention.values.sizes.back()});
  }
}

void add_step_in_place(Binder& binder, Attention attention, const View& out, Work work) {
  note_taken(kernels::FastPath::AttendsInPlace);
  for (const View& operand : {attention.queries, attention.keys, attention.values}) fill_holes(binder, operand);
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                    {out.numel() / out.sizes.back()});
  const Matrix scratch = binder.allocate_scratch(tasks, kernels::kFewRows * attention.key_count());
  binder.add_step(std::move(work), tasks,
                  [attention = std::move(attention), out, scratch](const Frame& frame, const Task& task) {
                    for_each_matrix(task.rows, attention.query_count(), [&](int64_t head, Range queries) {
                      attend_in_place(frame, attention, head, queries, {0, attention.key_count()},
                                      matrix_of(frame, out, head), frame.floats(scratch)[task.index]);
                    });
                  });
}

// A block has a lane for each query. So it copies the keys, which does not pay for a few queries, and transposes
// the queries and results, which does not pay for a few keys if the heads are wide.
bool reads_in_place(const Attention& attention, int64_t queries, int64_t keys) {
  constexpr int64_t kLeastWide = 64;
  const bool is_wide = attention.queries.sizes.back() >= kLeastWide;
  return (queries <= kernels::kFewRows || (keys <= kernels::kFewRows && is_wide)) &&
         has_contiguous_axis(attention.keys) && has_contiguous_axis(attention.values);
}

// Each head is cut into vectors of queries, which are the rows of its tasks.
class Blocks {
 public:
  Blocks(Binder& binder, Attention attention, View out)
      : attention_(std::move(attention)),
        out_(std::move(out)),
        head_{.key_count = attention_.key_count(),
              .width = attention_.queries.sizes.back(),
              .value_width = out_.sizes.back(),
              .scale = attention_.scale,
              .is_causal = attention_.is_causal,
              .zeroes_masked_rows = attention_.zeroes_masked_rows},
        vectors_(ceil_div(attention_.query_count(), kernels::lanes())),
        crops_(binder, attention_),
        rounded_(RoundedAttention::of(attention_, out_)) {
    if (attention_.mask) mask_.emplace(binder, *attention_.mask);
  }

  int64_t rows() const { return out_.numel() / out_.sizes.back() / attention_.query_count() * vectors_; }
  int64_t scratch_floats() const { return fused_floats() + (rounded_ ? rounded_->scratch_floats() : 0); }
  const std::optional<Holes>& holes() const { return crops_.holes(); }
  Work described(Work work) const { return rounded_ ? in_arithmetic(std::move(work), rounded_->kernel()) : work; }

  // What a thread's scratch memory holds from one piece of work to the next.
  struct Loaded {
    const float* keys = nullptr;
    const float* values = nullptr;
    int64_t count = 0;
    float key_magnitude = 0;
    RoundedAttention::Loaded rounded;
  };

  // Each head takes the way that it would take without its padding.
  void run(const Frame& frame, Range rows, float* scratch, Loaded& loaded) const {
    for_each_matrix(rows, vectors_, [&](int64_t head, Range vectors) {
      const auto [all, keys] = crops_.of(frame, head);
      const Range queries{std::max(vectors.begin * kernels::lanes(), all.begin),
                          std::min(vectors.end * kernels::lanes(), all.end)};
      if (queries.size() <= 0) return;
      if (rounded_ && rounded_->pays_for(keys.size()))
        return rounded_->run(frame, head, queries, keys, scratch + fused_floats(), loaded.rounded);
      if (keys.size() == attention_.key_count() || !reads_in_place(attention_, keys.size(), keys.size()))
        return run_fused(frame, head, queries, keys, scratch, loaded);
      attend_in_place(frame, attention_, head, queries, keys, matrix_of(frame, out_, head), scratch);
    });
  }

 private:
  int64_t key_floats() const { return (head_.key_count + Head::kMostKeyPadding) * head_.width; }
  int64_t fused_floats() const {
    return kernels::round_up(
        head_.scratch_floats() + key_floats() + (head_.key_count * Head::padded_width(head_.value_width)),
        kernels::kCacheLine);
  }

  void run_fused(const Frame& frame, int64_t number, Range queries, Range some, float* scratch,
                 Loaded& loaded) const {
    const Rows<float> keys{scratch + head_.scratch_floats(), head_.width};
    const Rows<float> values{keys.data + key_floats(), Head::padded_width(head_.value_width)};
    const auto source = [&](const View& view) {
      return matrix_of(frame, view, attention_.serving(view, number)).from(some.begin);
    };
    const Rows<float> from_keys = source(attention_.keys);
    const Rows<float> from_values = source(attention_.values);
    Head head = head_;
    std::tie(head.keys, head.values, head.key_count) = std::tuple(keys, values, some.size());
    if (loaded.keys != from_keys.data || loaded.values != from_values.data || loaded.count != some.size()) {
      std::fill_n(keys[some.size()], Head::kMostKeyPadding * keys.stride, 0);
      if (values.stride > head.value_width) std::fill(values[0], values[some.size()], 0);
      kernels::copy(from_keys, attention_.keys.strides.back(), keys, some.size(), head.width);
      kernels::copy(from_values, attention_.values.strides.back(), values, some.size(), head.value_width);
      std::tie(loaded.keys, loaded.values, loaded.count) =
          std::tuple(from_keys.data, from_values.data, some.size());
      loaded.key_magnitude = key_magnitude(head);
    }
    head.key_magnitude = loaded.key_magnitude;
    const int64_t blocks = ceil_div(queries.size(), kernels::panel_width());
    for (int64_t i = 0; i < blocks; ++i)
      kernels::attend(head, queries_of(frame, number, queries.part(i, blocks, kernels::lanes()), some.begin),
                      scratch);
  }

  kernels::Queries queries_of(const Frame& frame, int64_t head, Range numbers, int64_t first_key) const {
    kernels::Queries queries{numbers, matrix_of(frame, attention_.queries, head).from(numbers.begin),
                             matrix_of(frame, out_, head).from(numbers.begin)};
    for (int64_t first = numbers.begin, v = 0; mask_ && first < numbers.end; first += kernels::lanes())
      queries.masks.at(v++) = mask_->find(frame, head, first) + (first_key * kernels::lanes());
    return queries;
  }

  float key_magnitude(const Head& head) const {
    const auto largest = [&](Rows<const float> rows) {
      return kernels::largest_magnitude(rows.data, head.key_count * rows.stride);
    };
    const bool may_skip = (attention_.mask || attention_.is_causal) && std::isfinite(largest(head.values));
    return may_skip ? largest(head.keys) : head_.key_magnitude;
  }

  Attention attention_;
  std::optional<MaskPanels> mask_;
  View out_;
  Head head_;
  int64_t vectors_;  // Of a head.
  Crops crops_;
  std::optional<RoundedAttention> rounded_;
};

void add_step_in_blocks(Binder& binder, Attention attention, const View& out, Work work) {
  constexpr int64_t kVectorsOfPiece = 16;
  const Blocks blocks(binder, std::move(attention), out);
  const Tasks tasks =
      Tasks(binder.threads_for(work.flops / static_cast<double>(2 * kernels::lanes())), {blocks.rows()})
          .in_pieces({kVectorsOfPiece, kernels::panel_width() / kernels::lanes()}, {});
  const Matrix scratch = binder.allocate_scratch(tasks, blocks.scratch_floats());
  work.tasks = tasks.count();
  work.balance = tasks.balance();
  binder.add_step(blocks.described(std::move(work)), [blocks, tasks, scratch](const Frame& frame) {
    c10::SmallVector<Blocks::Loaded, 4> loaded(tasks.count());
    tasks.run([&](const Task& task) {
      blocks.run(frame, task.rows, frame.floats(scratch)[task.index], loaded[task.index]);
    });
  });
  if (const std::optional<Holes>& holes = blocks.holes()) {
    const int64_t columns = out.numel() / holes->matrix.rows;
    leave_holes(binder, Matrix::at(out, holes->matrix.rows, columns, columns), *holes);
  }
}

}  // namespace

Range Attention::seen_by(int64_t query, const float* mask_row, Range some) const {
  constexpr float kRemoves = -1e30F;  // Models write minus infinity, or the least float.
  if (is_causal) some.end = std::min(some.end, query + 1);
  if (mask_row == nullptr) return some;
  Range seen = some;
  while (seen.size() > 0 && mask_row[seen.begin] < kRemoves) ++seen.begin;
  while (seen.size() > 0 && mask_row[seen.end - 1] < kRemoves) --seen.end;
  return seen.size() > 0 ? seen : some;
}

void add_attention(Binder& binder, Attention attention, const Value& result) {
  for (View* operand : {&attention.queries, &attention.keys, &attention.values})
    *operand = as_floats(binder, *operand);
  attention.queries = with_contiguous_rows(binder, attention.queries);
  if (attention.mask) {
    fill_holes(binder, *attention.mask);
    const View terms = additive(binder, attention.mask->broadcast_to(attention.score_sizes()));
    Dims sizes = terms.sizes;
    sizes.back() = attention.key_count();
    attention.mask = with_contiguous_rows(binder, terms.broadcast_to(sizes)).broadcast_to(attention.score_sizes());
  }

  // With the heads of a query side by side, the transpose and reshape that usually follow are views, and a hole is
  // one row.
  const int64_t rank = attention.queries.rank();
  Dims order = row_major(rank);
  if (rank > 3 && (!binder.is_returned(result) || binder.has_holes())) std::swap(order[rank - 3], order[rank - 2]);
  Dims sizes = attention.queries.sizes;
  sizes.back() = attention.values.sizes.back();
  const View out = binder.allocate_result(result, sizes, order);

  Work work{"attention",
            2.0 * static_cast<double>(attention.key_count()) *
                static_cast<double>(attention.queries.numel() + out.numel()),
            true};
  const bool is_in_place = reads_in_place(attention, attention.query_count(), attention.key_count());
  (is_in_place ? add_step_in_place : add_step_in_blocks)(binder, std::move(attention), out, std::move(work));
}

}  // namespace tracefold::runtime
