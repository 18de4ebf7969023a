// Rows of a table, picked by indices: embeddings, their sums over bags, and selections along the first axis.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;
using kernels::Rows;

// The two are matrices. A step's tasks must not throw, so it checks the indices first.
struct Lookup {
  Matrix table;
  Matrix indices;

  int64_t count() const { return indices.rows * indices.columns; }
  const int64_t* row(const Frame& frame, int64_t number) const {
    return static_cast<const int64_t*>(frame.cells(indices).data) + (number * indices.stride);
  }

  void check(const Frame& frame) const {
    for (int64_t number = 0; number < indices.rows; ++number) {
      const auto [least, most] = std::ranges::minmax(std::span(row(frame, number), indices.columns));
      TORCH_CHECK_INDEX(least >= 0 && most < table.rows, "index out of range in self: ", least < 0 ? least : most,
                        " is not a row of a table of ", table.rows);
    }
  }

  // Rows lie anywhere in a large table, so several are asked for before the first is used.
  void for_rows(const Frame& frame, Range places, const auto& use) const {
    constexpr int64_t kBatch = 16;
    constexpr int64_t kFloatsOfLine = 16;
    const Rows<const float> rows = frame.floats(table);
    std::array<const float*, kBatch> found{};
    const int64_t* line = row(frame, places.begin / indices.columns);
    int64_t column = places.begin % indices.columns;
    for (int64_t first = places.begin; first < places.end; first += kBatch) {
      const int64_t size = std::min(kBatch, places.end - first);
      for (const float*& start : std::span(found).first(size)) {
        if (column == indices.columns) std::tie(line, column) = std::pair(line + indices.stride, 0);
        start = rows[line[column++]];
        for (int64_t i = 0; i < std::min(table.columns, 4 * kFloatsOfLine); i += kFloatsOfLine)
          __builtin_prefetch(start + i);
      }
      for (int64_t i = 0; i < size; ++i) use(first + i, found.at(i));
    }
  }
};

std::optional<Lookup> find_lookup(Binder& binder, const Value& table_value, const Value& index_value) {
  const View* table = binder.view(table_value);
  const View* indices = binder.view(index_value);
  if (table == nullptr || table->dtype != at::kFloat || table->rank() != 2 || table->numel() == 0 ||
      !table->has_strides({table->strides[0], 1}) || indices == nullptr || indices->dtype != at::kLong ||
      indices->numel() == 0)
    return std::nullopt;
  return Lookup{as_matrix(binder, *table),
                as_matrix(binder, indices->rank() == 0 ? indices->with_axis(0) : *indices)};
}

void add_lookup_step(Binder& binder, const char* name, const Lookup& lookup, int64_t rows, const auto& check,
                     const auto& run) {
  const auto count = static_cast<double>(lookup.count() * lookup.table.columns);
  const Tasks tasks(binder.threads_for(count), {rows});
  binder.add_step({name, 0, false, tasks.count(), tasks.balance()}, [=](const Frame& frame) {
    lookup.check(frame);
    check(frame);
    tasks.run([&](const Task& task) { run(frame, task.rows); });
  });
}

bool bind_embedding(Binder& binder, const Value& table, const Value& indices, const Value& result) {
  const std::optional<Lookup> lookup = find_lookup(binder, table, indices);
  if (!lookup) return false;
  Dims sizes = binder.view(indices)->sizes;
  sizes.push_back(lookup->table.columns);
  const Matrix out = as_matrix(binder, binder.allocate_result(result, sizes, row_major(std::ssize(sizes))));
  add_lookup_step(
      binder, "embedding", *lookup, out.rows, [](const Frame& /*frame*/) {},
      [lookup = *lookup, out](const Frame& frame, Range places) {
        const Rows<float> rows = frame.floats(out);
        lookup.for_rows(frame, places,
                        [&](int64_t place, const float* row) { std::copy_n(row, out.columns, rows[place]); });
      });
  return true;
}

// Where each bag's indices start.
struct Bags {
  View offsets;
  int64_t index_count;

  std::span<const int64_t> starts(const Frame& frame) const {
    return {static_cast<const int64_t*>(frame.start(offsets)), static_cast<size_t>(offsets.numel())};
  }
  Range places(const Frame& frame, int64_t bag) const {
    return {starts(frame)[bag], bag + 1 < offsets.numel() ? starts(frame)[bag + 1] : index_count};
  }
  void check(const Frame& frame) const {
    const std::span<const int64_t> all = starts(frame);
    TORCH_CHECK(all.front() == 0 && std::ranges::is_sorted(all) && all.back() <= index_count,
                "embedding_bag: offsets must start at 0, never fall, and end within the ", index_count, " indices");
  }
};

bool bind_bags(Binder& binder, const Expr& expr, bool averages) {
  const View* indices = binder.view(*expr.operand(1));
  const View* offsets = binder.view(*expr.operand(2));
  if (indices == nullptr || indices->rank() != 1 || offsets == nullptr || offsets->dtype != at::kLong ||
      offsets->rank() != 1 || offsets->numel() == 0 || !offsets->has_strides({1}))
    return false;
  const std::optional<Lookup> lookup = find_lookup(binder, *expr.operand(0), *expr.operand(1));
  if (!lookup) return false;
  const Bags bags{*offsets, lookup->count()};
  const Matrix out =
      as_matrix(binder, binder.allocate_result(*expr.result(), {offsets->numel(), lookup->table.columns}, {0, 1}));
  add_lookup_step(
      binder, "embedding bag", *lookup, out.rows, [bags](const Frame& frame) { bags.check(frame); },
      [lookup = *lookup, bags, out, averages](const Frame& frame, Range some) {
        for (int64_t bag = some.begin; bag < some.end; ++bag) {
          const Range places = bags.places(frame, bag);
          const Rows<float> sum = frame.floats(out).from(bag);
          const kernels::Formula add{kernels::Formula::Kind::WeightedSum, 1,
                                     averages ? 1 / static_cast<float>(std::max<int64_t>(places.size(), 1)) : 1};
          std::fill_n(sum.data, out.columns, 0);
          lookup.for_rows(frame, places, [&](int64_t /*place*/, const float* row) {
            kernels::apply(add, {{{sum}, {{row}}}}, sum, 1, out.columns);
          });
        }
      });
  return true;
}

Bind embedding(Parts& parts, const Shared& shared) {
  const Expr& expr = parts.advance();
  if (shared.weights.is_placeholder(*expr.operand(0))) return {};
  return [&expr](Binder& binder) {
    return bind_embedding(binder, *expr.operand(0), *expr.operand(1), *expr.result());
  };
}

Bind index_select(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  if (expr.operand(1)->immediate() != 0) return {};
  return [&expr](Binder& binder) {
    const View* indices = binder.view(*expr.operand(2));
    return indices != nullptr && indices->rank() == 1 &&
           bind_embedding(binder, *expr.operand(0), *expr.operand(2), *expr.result());
  };
}

// The modes 0 and 1 are the sum and the mean.
Bind embedding_bag(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const std::optional<double> mode = argument_named(expr, "mode")->immediate();
  const Value* padding = argument_named(expr, "padding_idx");
  if ((mode != 0 && mode != 1) || !gives_one_result(expr) ||
      !argument_named(expr, "per_sample_weights")->is_none() || flag_named(expr, "include_last_offset") != false ||
      (padding != nullptr && !padding->is_none()))
    return {};
  return [&expr, averages = mode == 1](Binder& binder) { return bind_bags(binder, expr, averages); };
}

TRACEFOLD_REGISTER_LOWERING(embedding, .aten = "embedding");
TRACEFOLD_REGISTER_LOWERING(index_select, .aten = "index_select");
TRACEFOLD_REGISTER_LOWERING(embedding_bag, .aten = "embedding_bag embedding_bag.padding_idx");

}  // namespace
}  // namespace tracefold::runtime
