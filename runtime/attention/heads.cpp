// Attention, a head at a time. Many queries go in blocks over a compact copy of the head's keys and values. A few
// queries, as in decoding, read them where they lie.
#include <tracefold/runtime/attention/heads.h>

#include <tracefold/runtime/attention/mask_panels.h>
#include <tracefold/runtime/attention/rounded.h>
#include <tracefold/runtime/elementwise/selection.h>
#include <tracefold/runtime/kernels/attention.h>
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

// A cache of fixed capacity costs only as much as is in it, since what lies before and after is not read.
void attend_in_place(const Frame& frame, const Attention& attention, int64_t head, int64_t query, float* out,
                     float* scores) {
  const float* mask = attention.mask ? matrix_of(frame, *attention.mask, head)[query] : nullptr;
  const Range seen = attention.seen_by(query, mask);
  const auto seen_rows = [&](const View& view) {
    return matrix_of(frame, view, attention.serving(view, head)).from(seen.begin);
  };
  const Rows<float> keys = seen_rows(attention.keys);
  kernels::vector_product(matrix_of(frame, attention.queries, head)[query],
                          {keys.data, attention.keys.strides.back()}, keys.stride, scores,
                          attention.keys.sizes.back(), seen.size());
  kernels::softmax(
      {scores}, {attention.scale, Rows<const float>{mask}.from(0, seen.begin), attention.zeroes_masked_rows, true},
      {scores}, 1, seen.size());
  kernels::vector_product(scores, seen_rows(attention.values), attention.values.strides.back(), out, seen.size(),
                          attention.values.sizes.back());
}

void add_step_for_few(Binder& binder, Attention attention, const View& out, Work work) {
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                    {out.numel() / out.sizes.back()});
  const Matrix scratch = binder.allocate_scratch(tasks, attention.key_count());
  binder.add_step(std::move(work), tasks,
                  [attention = std::move(attention), out, scratch](const Frame& frame, const Task& task) {
                    for (int64_t row = task.rows.begin; row < task.rows.end; ++row) {
                      const auto [head, query] = std::div(row, attention.query_count());
                      attend_in_place(frame, attention, head, query, matrix_of(frame, out, head)[query],
                                      frame.floats(scratch)[task.index]);
                    }
                  });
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
        vectors_(ceil_div(attention_.query_count(), kernels::lanes())) {
    if (attention_.mask) mask_.emplace(binder, *attention_.mask);
  }

  int64_t rows() const { return out_.numel() / out_.sizes.back() / attention_.query_count() * vectors_; }
  int64_t scratch_floats() const { return head_.scratch_floats() + key_floats() + value_floats(); }

  // What a thread's scratch memory holds from one piece of work to the next.
  struct Loaded {
    const float* keys = nullptr;
    const float* values = nullptr;
    float key_magnitude = 0;
  };

  void run(const Frame& frame, Range rows, float* scratch, Loaded& loaded) const {
    const Rows<float> keys{scratch + head_.scratch_floats(), head_.width};
    const Rows<float> values{keys.data + key_floats(), Head::padded_width(head_.value_width)};
    if (loaded.keys == nullptr) {
      std::fill_n(keys[head_.key_count], Head::kMostKeyPadding * keys.stride, 0);
      if (values.stride > head_.value_width) std::fill_n(values.data, value_floats(), 0);
    }
    Head head = head_;
    head.keys = keys;
    head.values = values;
    for_each_matrix(rows, vectors_, [&](int64_t number, Range vectors) {
      const Rows<float> from_keys = matrix_of(frame, attention_.keys, attention_.serving(attention_.keys, number));
      const Rows<float> from_values =
          matrix_of(frame, attention_.values, attention_.serving(attention_.values, number));
      if (loaded.keys != from_keys.data || loaded.values != from_values.data) {
        kernels::copy(from_keys, attention_.keys.strides.back(), keys, head.key_count, head.width);
        kernels::copy(from_values, attention_.values.strides.back(), values, head.key_count, head.value_width);
        loaded = {from_keys.data, from_values.data, key_magnitude(keys.data, values.data)};
      }
      head.key_magnitude = loaded.key_magnitude;
      const int64_t lanes = kernels::lanes();
      const Range queries{vectors.begin * lanes, std::min(vectors.end * lanes, attention_.query_count())};
      const int64_t blocks = ceil_div(queries.size(), kernels::panel_width());
      for (int64_t i = 0; i < blocks; ++i)
        kernels::attend(head, queries_of(frame, number, queries.part(i, blocks, lanes)), scratch);
    });
  }

 private:
  int64_t key_floats() const { return (head_.key_count + Head::kMostKeyPadding) * head_.width; }
  int64_t value_floats() const { return head_.key_count * Head::padded_width(head_.value_width); }

  kernels::Queries queries_of(const Frame& frame, int64_t head, Range numbers) const {
    kernels::Queries queries{numbers, matrix_of(frame, attention_.queries, head).from(numbers.begin),
                             matrix_of(frame, out_, head).from(numbers.begin)};
    for (int64_t first = numbers.begin, v = 0; mask_ && first < numbers.end; first += kernels::lanes())
      queries.masks.at(v++) = mask_->find(frame, head, first);
    return queries;
  }

  float key_magnitude(const float* keys, const float* values) const {
    const bool may_skip = (attention_.mask || attention_.is_causal) &&
                          std::isfinite(kernels::largest_magnitude(values, value_floats()));
    return may_skip ? kernels::largest_magnitude(keys, key_floats()) : head_.key_magnitude;
  }

  Attention attention_;
  std::optional<MaskPanels> mask_;
  View out_;
  Head head_;
  int64_t vectors_;  // Of a head.
};

void add_step_for_many(Binder& binder, Attention attention, const View& out, Work work) {
  constexpr int64_t kVectorsOfPiece = 16;
  Blocks blocks(binder, std::move(attention), out);
  const Tasks tasks =
      Tasks(binder.threads_for(work.flops / static_cast<double>(2 * kernels::lanes())), {blocks.rows()})
          .in_pieces({kVectorsOfPiece, kernels::panel_width() / kernels::lanes()}, {});
  const Matrix scratch = binder.allocate_scratch(tasks, blocks.scratch_floats());
  work.tasks = tasks.count();
  work.balance = tasks.balance();
  binder.add_step(std::move(work), [blocks = std::move(blocks), tasks, scratch](const Frame& frame) {
    c10::SmallVector<Blocks::Loaded, 4> loaded(tasks.count());
    tasks.run([&](const Task& task) {
      blocks.run(frame, task.rows, frame.floats(scratch)[task.index], loaded[task.index]);
    });
  });
}

}  // namespace

Range Attention::seen_by(int64_t query, const float* mask_row) const {
  constexpr float kRemoves = -1e30F;  // Models write minus infinity, or the least float.
  const Range all{0, is_causal ? std::min(key_count(), query + 1) : key_count()};
  if (mask_row == nullptr) return all;
  const auto is_seen = [](float term) { return !(term < kRemoves); };
  const std::span terms(mask_row, all.end);
  const int64_t first = std::ranges::find_if(terms, is_seen) - terms.begin();
  const auto backwards = std::views::reverse(terms);
  return first < all.end ? Range{first, backwards.end() - std::ranges::find_if(backwards, is_seen)} : all;
}

View add_attention(Binder& binder, Attention attention) {
  for (View* operand : {&attention.queries, &attention.keys, &attention.values})
    *operand = as_floats(binder, *operand);
  attention.queries = with_contiguous_rows(binder, attention.queries);
  if (attention.mask) {
    const View terms = additive(binder, attention.mask->broadcast_to(attention.score_sizes()));
    Dims sizes = terms.sizes;
    sizes.back() = attention.key_count();
    attention.mask = with_contiguous_rows(binder, terms.broadcast_to(sizes)).broadcast_to(attention.score_sizes());
  }

  // With the heads of a query side by side, the transpose and reshape that usually follow are views.
  const int64_t rank = attention.queries.rank();
  Dims order = row_major(rank);
  if (rank > 3) std::swap(order[rank - 3], order[rank - 2]);
  Dims sizes = attention.queries.sizes;
  sizes.back() = attention.values.sizes.back();
  View out = binder.allocate(sizes, order);

  Work work{"attention",
            2.0 * static_cast<double>(attention.key_count()) *
                static_cast<double>(attention.queries.numel() + out.numel()),
            true};
  const bool are_few = is_read_in_place(attention.keys, attention.query_count()) &&
                       is_read_in_place(attention.values, attention.query_count());
  if (!are_few && add_rounded_step(binder, attention, out, work)) return out;
  (are_few ? add_step_for_few : add_step_for_many)(binder, std::move(attention), out, std::move(work));
  return out;
}

}  // namespace tracefold::runtime
