// A decoder's attention over its paged cache. Which tokens belong to which conversation is data, so one plan serves
// every step with as many tokens, and the work is cut into tiles at each call.
#include <tracefold/core/ops/cached_attention.h>
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/kernels/paged_attention.h>

#include <atomic>

namespace tracefold::runtime {
namespace {

static_assert(kernels::PagedHead::kTokens == kPageTokens);

std::optional<kernels::Format> format_of_cache(const View& cache) {
  if (!cache.is_dense(row_major(cache.rank()))) return std::nullopt;
  if (cache.dtype == at::kHalf) return kernels::Format::F16;
  if (cache.dtype == at::kBFloat16) return kernels::Format::Bf16;
  return cache.dtype == at::kFloat ? std::optional(kernels::Format::F32) : std::nullopt;
}

struct CachedAttention {
  CachedAttentionSizes sizes;
  kernels::PagedHead head;  // Without its pointers.
  View queries;
  View keys;
  View values;
  View cache;
  std::array<View, 4> places;
  std::optional<View> sinks;
  View out;

  TokenPlaces places_in(const Frame& frame) const {
    const auto integers = [&](size_t i) { return static_cast<const int64_t*>(frame.start(places.at(i))); };
    return {integers(0), integers(1), integers(2), integers(3)};
  }
  static float* row_of(const Frame& frame, const View& view, int64_t token, int64_t number) {
    return static_cast<float*>(frame.start(view)) + (token * view.strides[0]) + (number * view.strides[1]);
  }
  // Both are places in a page.
  int64_t keys_of(int64_t number) const { return (sizes.offset + (number * sizes.width)) * kPageTokens; }
  int64_t values_of(int64_t number) const {
    return keys_of(sizes.heads) + (number * sizes.value_width * kPageTokens);
  }

  template <class Number>
  void store_as(const Frame& frame, kernels::Range tokens) const {
    const TokenPlaces found = places_in(frame);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const auto [index, slot] = std::div(found.positions[token], kPageTokens);
      const int64_t number = found.table[(found.conversations[token] * sizes.pages_of_conversation) + index];
      Number* page = static_cast<Number*>(frame.start(cache)) + (number * head.page_stride);
      for (int64_t h = 0; h < sizes.heads; ++h) {
        const float* key = row_of(frame, keys, token, h);
        for (int64_t k = 0; k < sizes.width; ++k) page[keys_of(h) + (k * kPageTokens) + slot] = key[k];
        std::copy_n(row_of(frame, values, token, h), sizes.value_width,
                    page + values_of(h) + (slot * sizes.value_width));
      }
    }
  }

  void store(const Frame& frame, kernels::Range tokens) const {
    if (head.format == kernels::Format::F16) return store_as<c10::Half>(frame, tokens);
    if (head.format == kernels::Format::Bf16) return store_as<c10::BFloat16>(frame, tokens);
    store_as<float>(frame, tokens);
  }

  // Queries of one conversation that share a head of keys. They are counted over the tokens, and within a token
  // over the heads of that group.
  struct Tile {
    int64_t head;
    kernels::Range rows;
  };

  // The later tokens of a prompt see more, and go first, so that the threads finish together.
  std::vector<Tile> tiles(const TokenPlaces& found, int64_t threads) const {
    const int64_t group = sizes.query_heads / sizes.heads;
    const int64_t height =
        std::min(kernels::ceil_div(sizes.tokens * sizes.query_heads, threads), kernels::kTileRows);
    std::vector<Tile> all;
    for (int64_t first = 0, end = 0; first < sizes.tokens; first = end) {
      end = found.end_of_run(first, sizes.tokens);
      const kernels::Range rows{first * group, end * group};
      const int64_t count = kernels::ceil_div(rows.size(), height);
      for (int64_t h = 0; h < sizes.heads; ++h) {
        for (int64_t i = count - 1; i >= 0; --i) all.emplace_back(h, rows.part(i, count));
      }
    }
    return all;
  }

  void attend(const Frame& frame, const TokenPlaces& found, Tile tile, float* scratch) const {
    const int64_t group = sizes.query_heads / sizes.heads;
    c10::SmallVector<kernels::PagedQuery, kernels::kTileRows> rows;
    for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
      const int64_t token = row / group;
      const int64_t number = (tile.head * group) + (row % group);
      rows.push_back({row_of(frame, queries, token, number),
                      row_of(frame, out, token, number),
                      {found.earliest[token], found.positions[token] + 1},
                      sinks ? static_cast<const float*>(frame.start(*sinks)) + number : nullptr});
    }
    const auto in_cache = [&](int64_t place) {
      return static_cast<const std::byte*>(frame.start(cache)) + (place * c10::elementSize(cache.dtype));
    };
    kernels::PagedHead paged = head;
    paged.keys = in_cache(keys_of(tile.head));
    paged.values = in_cache(values_of(tile.head));
    paged.pages = found.table + (found.conversations[tile.rows.begin / group] * sizes.pages_of_conversation);
    kernels::attend(paged, rows, scratch);
  }
};

void add_cached_steps(Binder& binder, const CachedAttention& call) {
  constexpr double kCyclesToStore = 4;
  constexpr double kUsualKeys = 256;  // How many there are is not known yet.
  const auto stored = static_cast<double>(call.keys.numel() + call.values.numel());
  const Tasks stores(binder.threads_for(kCyclesToStore * stored), {call.sizes.tokens});
  binder.add_step({.kernel = "store in cache", .tasks = stores.count()}, [call, stores](const Frame& frame) {
    call.places_in(frame).check(call.sizes);
    stores.run([&](const Task& task) { call.store(frame, task.rows); });
  });

  const double terms = kUsualKeys * static_cast<double>(call.queries.numel() + call.out.numel());
  const Tasks tasks(binder.threads_for(terms / static_cast<double>(kernels::lanes())),
                    {call.sizes.tokens * call.sizes.query_heads});
  const Matrix scratch =
      binder.allocate_scratch(tasks, call.head.scratch_floats(call.sizes.pages_of_conversation * kPageTokens));
  binder.add_step({.kernel = "cached attention", .tasks = tasks.count()},
                  [call, tasks, scratch](const Frame& frame) {
                    const TokenPlaces found = call.places_in(frame);
                    const std::vector<CachedAttention::Tile> tiles = call.tiles(found, tasks.count());
                    std::atomic<size_t> taken = 0;
                    tasks.run([&](const Task& task) {
                      for (size_t next = taken++; next < tiles.size(); next = taken++)
                        call.attend(frame, found, tiles[next], frame.floats(scratch)[task.index]);
                    });
                  });
}

bool bind_cached_attention(Binder& binder, const Expr& expr) {
  constexpr size_t kCache = 3;
  constexpr size_t kSinks = 8;
  std::vector<View> views;
  for (size_t slot = 0; slot < kSinks + (expr.operand(kSinks)->is_none() ? 0 : 1); ++slot) {
    const bool has_floats = slot < kCache || slot == kSinks;
    const View* view = has_floats ? binder.floats(*expr.operand(slot)) : binder.view(*expr.operand(slot));
    if (view == nullptr || (!has_floats && slot != kCache && view->dtype != at::kLong)) return false;
    views.push_back(*view);
  }
  const std::optional<kernels::Format> format = format_of_cache(views[kCache]);
  if (!format) return false;
  std::vector<std::span<const int64_t>> shapes;
  for (const View& view : views) shapes.emplace_back(view.sizes);
  const auto constant = [&](std::string_view name) { return argument_named(expr, name)->constant().toScalar(); };
  const auto sizes = CachedAttentionSizes::of(shapes, constant("offset").toLong());

  const auto dense = [&](size_t slot) {
    return as_dense(binder, as_floats(binder, views[slot]), row_major(views[slot].rank()));
  };
  const auto with_rows = [&](size_t slot) {
    return views[slot].strides.back() == 1 ? as_floats(binder, views[slot]) : dense(slot);
  };
  const CachedAttention call{sizes,
                             {.format = *format,
                              .page_stride = views[kCache].sizes[1] * kPageTokens,
                              .width = sizes.width,
                              .value_width = sizes.value_width,
                              .scale = constant("scale").toFloat(),
                              .cap = constant("cap").toFloat()},
                             with_rows(0),
                             with_rows(1),
                             with_rows(2),
                             views[kCache],
                             {dense(4), dense(5), dense(6), dense(7)},
                             views.size() > kSinks ? std::optional(dense(kSinks)) : std::nullopt,
                             binder.allocate({sizes.tokens, sizes.query_heads, sizes.value_width}, row_major(3))};
  binder.bind(*expr.result(), call.out);
  add_cached_steps(binder, call);
  return true;
}

Bind cached_attention(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  if (!std::ranges::all_of(std::span(expr.operands()).last(3), &Value::is_constant)) return {};
  return [&expr](Binder& binder) { return bind_cached_attention(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(cached_attention, .aten = kCachedAttention);

}  // namespace
}  // namespace tracefold::runtime
