// Rows of a table, picked by indices: embeddings, their sums over bags, and selections along the first axis.
#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;
using kernels::Rows;

// The two are matrices. A step's tasks must not throw, so it checks the indices first.
struct Lookup {
  Matrix table;  // Of a packed one, only the sizes count.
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

// A matrix of 64-bit indices.
std::optional<Matrix> find_indices(Binder& binder, const Value& value) {
  const View* given = binder.view(value);
  if (given == nullptr || (given->dtype != at::kLong && given->dtype != at::kInt) || given->numel() == 0)
    return std::nullopt;
  const View indices =
      given->dtype == at::kLong ? *given : binder.allocate(given->sizes, row_major(given->rank()), at::kLong);
  if (given->dtype != at::kLong) add_copy(binder, *given, indices);
  return as_matrix(binder, indices.rank() == 0 ? indices.with_axis(0) : indices);
}

std::optional<Lookup> find_lookup(Binder& binder, const Value& table_value, const Value& index_value) {
  const View* table = binder.view(table_value);
  if (table == nullptr || table->dtype != at::kFloat || table->rank() != 2 || table->numel() == 0 ||
      !table->has_strides({table->strides[0], 1}))
    return std::nullopt;
  const std::optional<Matrix> indices = find_indices(binder, index_value);
  return indices ? std::optional(Lookup{as_matrix(binder, *table), *indices}) : std::nullopt;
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

// `copy` takes the frame, some of the indices' places, and the result's rows.
void add_embedding_step(Binder& binder, const char* name, const Lookup& lookup, Dims sizes, const Value& result,
                        auto copy) {
  sizes.push_back(lookup.table.columns);
  const Matrix out = as_matrix(binder, binder.allocate_result(result, sizes, row_major(std::ssize(sizes))));
  add_lookup_step(
      binder, name, lookup, out.rows, [](const Frame& /*frame*/) {},
      [copy = std::move(copy), out](const Frame& frame, Range places) { copy(frame, places, frame.floats(out)); });
}

bool bind_embedding(Binder& binder, const Value& table, const Value& indices, const Value& result) {
  const std::optional<Lookup> lookup = find_lookup(binder, table, indices);
  if (!lookup) return false;
  add_embedding_step(binder, "embedding", *lookup, binder.view(indices)->sizes, result,
                     [lookup = *lookup](const Frame& frame, Range places, Rows<float> out) {
                       lookup.for_rows(frame, places, [&](int64_t place, const float* row) {
                         std::copy_n(row, lookup.table.columns, out[place]);
                       });
                     });
  return true;
}

// The table is held in fewer bits, or in the panels of a layer that shares it.
bool bind_packed_embedding(Binder& binder, const Expr& expr, const CompressedWeight& table) {
  const std::optional<Matrix> indices = find_indices(binder, *expr.operand(1));
  if (!indices) return false;
  const at::Tensor& like = expr.operand(0)->tensor();
  const Lookup lookup{{.rows = like.size(0), .columns = like.size(1)}, *indices};
  add_embedding_step(binder, "packed embedding", lookup, binder.view(*expr.operand(1))->sizes, *expr.result(),
                     [lookup, &table](const Frame& frame, Range places, Rows<float> out) {
                       for (int64_t place = places.begin; place < places.end; ++place) {
                         const auto [line, column] = std::div(place, lookup.indices.columns);
                         table.read_row(lookup.row(frame, line)[column],
                                        std::span(out[place], lookup.table.columns));
                       }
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
  if (indices == nullptr || indices->rank() != 1 || indices->dtype != at::kLong || offsets == nullptr ||
      offsets->dtype != at::kLong || offsets->rank() != 1 || offsets->numel() == 0 || !offsets->has_strides({1}))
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
  const Value& table = *expr.operand(0);
  if (!shared.weights.is_placeholder(table))
    return [&](Binder& binder) { return bind_embedding(binder, table, *expr.operand(1), *expr.result()); };
  const PackedPart* floats = shared.weights.part(table);
  return [&expr, packed = floats != nullptr ? CompressedWeight{floats->weight} : *shared.weights.compressed(table)](
             Binder& binder) { return bind_packed_embedding(binder, expr, packed); };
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

Bind embedding_bag(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const auto call = EmbeddingBagCall::of(expr);
  if (!call) return {};
  return [&expr, averages = call->averages](Binder& binder) { return bind_bags(binder, expr, averages); };
}

// It gives ATen's very bits, so like a view it serves for any rounding.
TRACEFOLD_REGISTER_LOWERING(embedding, .ops = {Op::Embedding}, .rank = Lowering::Rank::View);
TRACEFOLD_REGISTER_LOWERING(index_select, .aten = "index_select");
TRACEFOLD_REGISTER_LOWERING(embedding_bag, .ops = {Op::EmbeddingBag});

}  // namespace
}  // namespace tracefold::runtime
