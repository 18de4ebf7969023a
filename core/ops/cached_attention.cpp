// The op on ATen, which is the reference for its kernel.
#include <tracefold/core/ops/cached_attention.h>

#include <tracefold/core/support/error.h>

#include <ATen/TensorIndexing.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <fmt/ranges.h>
#include <torch/library.h>

#include <algorithm>

namespace tracefold {
namespace {

// Scores are [heads, queries of a head, tokens, keys]. A sink is one more key, whose value is zero.
at::Tensor attention_weights(at::Tensor scores, const at::Tensor& is_seen, double cap,
                             const std::optional<at::Tensor>& sinks) {
  if (cap > 0) scores = (scores / cap).tanh() * cap;
  scores = scores.masked_fill(is_seen.logical_not(), -std::numeric_limits<double>::infinity());
  if (!sinks) return scores.softmax(-1);
  const at::Tensor sunk = sinks->reshape({scores.size(0), -1, 1, 1}).expand({-1, -1, scores.size(2), -1});
  return at::cat({scores, sunk}, -1).softmax(-1).narrow(-1, 0, scores.size(-1));
}

at::Tensor cached_attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                            const at::Tensor& cache, const at::Tensor& positions, const at::Tensor& earliest,
                            const at::Tensor& conversations, const at::Tensor& table,
                            const std::optional<at::Tensor>& sinks, int64_t offset, double scale, double cap) {
  std::vector<std::span<const int64_t>> shapes;
  for (const at::Tensor* tensor : {&queries, &keys, &values, &cache, &positions, &earliest, &conversations, &table})
    shapes.emplace_back(tensor->sizes());
  if (sinks) shapes.emplace_back(sinks->sizes());
  const auto sizes = CachedAttentionSizes::of(shapes, offset);
  const std::array held{positions.contiguous().cpu(), earliest.contiguous().cpu(), conversations.contiguous().cpu(),
                        table.contiguous().cpu()};
  const TokenPlaces places{held[0].const_data_ptr<int64_t>(), held[1].const_data_ptr<int64_t>(),
                           held[2].const_data_ptr<int64_t>(), held[3].const_data_ptr<int64_t>()};
  places.check(sizes);

  // Both as [pages, tokens, heads, width].
  const auto part = [&](int64_t first, int64_t width, c10::IntArrayRef inner) {
    return cache.narrow(1, first, sizes.heads * width).view({sizes.pages, sizes.heads, inner[0], inner[1]});
  };
  const at::Tensor all_keys = part(offset, sizes.width, {sizes.width, kPageTokens}).permute({0, 3, 1, 2});
  const at::Tensor all_values =
      part(offset + (sizes.heads * sizes.width), sizes.value_width, {kPageTokens, sizes.value_width})
          .transpose(1, 2);
  const auto place_of = [&](const at::Tensor& conversation, const at::Tensor& position) {
    return std::vector<at::indexing::TensorIndex>{table.index({conversation, position.div(kPageTokens, "floor")}),
                                                  position.remainder(kPageTokens)};
  };
  at::Tensor(all_keys).index_put_(place_of(conversations, positions), keys.to(cache.dtype()));
  at::Tensor(all_values).index_put_(place_of(conversations, positions), values.to(cache.dtype()));

  // Otherwise a weight of zero would pass a NaN on to earlier tokens.
  const bool are_finite = values.to(cache.dtype()).isfinite().all().item<bool>();
  at::Tensor result = at::empty({sizes.tokens, sizes.query_heads, sizes.value_width}, queries.options());
  for (int64_t first = 0, end = 0; first < sizes.tokens; first = end) {
    end = are_finite ? places.end_of_run(first, sizes.tokens) : first + 1;
    const auto run = [&](const at::Tensor& tensor) { return tensor.slice(0, first, end); };
    const at::Tensor seen =
        at::arange(run(earliest).min().item(), run(positions).max().item<int64_t>() + 1, positions.options());
    const auto stored = [&](const at::Tensor& all) {
      return all.index(place_of(conversations[first], seen)).to(queries.dtype()).transpose(0, 1).unsqueeze(1);
    };
    const at::Tensor grouped = run(queries).transpose(0, 1).unflatten(0, {sizes.heads, -1});
    const at::Tensor is_seen = seen.ge(run(earliest).unsqueeze(1)) & seen.le(run(positions).unsqueeze(1));
    const at::Tensor weights =
        attention_weights(grouped.matmul(stored(all_keys).mT()) * scale, is_seen, cap, sinks);
    run(result).copy_(weights.matmul(stored(all_values)).flatten(0, 1).transpose(0, 1));
  }
  return result;
}

}  // namespace

CachedAttentionSizes CachedAttentionSizes::of(std::span<const std::span<const int64_t>> tensors, int64_t offset) {
  const auto size = [&](size_t tensor, size_t axis) {
    return axis < tensors[tensor].size() ? tensors[tensor][axis] : 0;
  };
  const CachedAttentionSizes sizes{size(0, 0), size(0, 1), size(1, 1), size(0, 2), size(2, 2),
                                   offset,     size(3, 0), size(7, 0), size(7, 1)};
  const std::vector<std::vector<int64_t>> expected{{sizes.tokens, sizes.query_heads, sizes.width},
                                                   {sizes.tokens, sizes.heads, sizes.width},
                                                   {sizes.tokens, sizes.heads, sizes.value_width},
                                                   {sizes.pages, size(3, 1), kPageTokens},
                                                   {sizes.tokens},
                                                   {sizes.tokens},
                                                   {sizes.tokens},
                                                   {sizes.conversations, sizes.pages_of_conversation},
                                                   {sizes.query_heads}};
  const bool are_expected =
      std::ranges::equal(tensors, std::span(expected).first(tensors.size()), std::ranges::equal);
  if (!are_expected || sizes.heads == 0 || sizes.query_heads % sizes.heads != 0 || offset < 0 ||
      offset > size(3, 1) - (sizes.heads * (sizes.width + sizes.value_width)))
    fail("{} cannot take tensors of the sizes {} at the channel {}", kCachedAttention, tensors, offset);
  return sizes;
}

void TokenPlaces::check(const CachedAttentionSizes& sizes) const {
  for (int64_t first = 0, end = 0; first < sizes.tokens; first = end) {
    end = end_of_run(first, sizes.tokens);
    if (conversations[first] < 0 || conversations[first] >= sizes.conversations)
      fail("there is no conversation {}, only {}", conversations[first], sizes.conversations);
    int64_t last = 0;
    for (int64_t token = first; token < end; ++token) {
      if (earliest[token] < 0 || earliest[token] > positions[token] ||
          positions[token] / kPageTokens >= sizes.pages_of_conversation)
        fail("the position {} lies outside its conversation's {} pages", positions[token],
             sizes.pages_of_conversation);
      last = std::max(last, positions[token]);
    }
    for (const int64_t page :
         std::span(table + (conversations[first] * sizes.pages_of_conversation), (last / kPageTokens) + 1)) {
      if (page < 0 || page >= sizes.pages) fail("the cache has no page {}, only {}", page, sizes.pages);
    }
  }
}

int64_t TokenPlaces::end_of_run(int64_t token, int64_t tokens) const {
  return std::find_if(conversations + token, conversations + tokens,
                      [&](int64_t other) { return other != conversations[token]; }) -
         conversations;
}

TORCH_LIBRARY_FRAGMENT(tracefold, library) {  // NOLINT: the macro's code is PyTorch's.
  library.def(
      "cached_attention(Tensor queries, Tensor keys, Tensor values, Tensor(a!) cache, Tensor positions, "
      "Tensor earliest, Tensor conversations, Tensor table, Tensor? sinks, int offset, float scale, float cap) "
      "-> Tensor",
      torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, cached_attention));
}

}  // namespace tracefold
