#include <tracefold/serving/generation/page_cache.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/pages.h>

#include <ATen/ops/from_blob.h>
#include <c10/util/safe_numerics.h>
#include <sys/mman.h>

namespace tracefold::serving {
namespace {

// Addresses only. They may be more than the machine has memory, and take none until they are written.
at::Tensor reserve_cache(const Decoder& decoder, int64_t pages) {
  int64_t bytes = 0;
  void* start =
      c10::mul_overflows(pages, decoder.page_bytes(), &bytes)
          ? MAP_FAILED
          : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot reserve addresses for {} conversations of {} tokens; make a decoder for fewer",
         decoder.conversations, decoder.capacity);
  }
  return at::from_blob(
      start, {pages, decoder.cache_channels, kPageTokens}, [bytes](void* data) { munmap(data, bytes); },
      at::dtype(decoder.cache_dtype));
}

}  // namespace

PageCache::PageCache(const Decoder& decoder, int64_t remembered_bytes)
    : page_bytes_(decoder.page_bytes()),
      most_idle_(remembered_bytes / page_bytes_),
      tensor_(reserve_cache(decoder, (decoder.conversations * decoder.pages_of_conversation()) + most_idle_)) {}

int64_t PageCache::take() {
  const int64_t page = free_.empty() ? std::ssize(pages_) : free_.extract(free_.begin()).value();
  if (page == std::ssize(pages_)) pages_.emplace_back();
  pages_[page].holders = 1;
  return page;
}

PageCache::Key PageCache::key_of(Prefix before, PageTokens tokens) {
  Key key{before, {}};
  std::ranges::copy(tokens, key.second.begin());
  return key;
}

std::optional<PageCache::Found> PageCache::take_known(Prefix before, PageTokens tokens) {
  const auto found = known_.find(key_of(before, tokens));
  if (found == known_.end()) return std::nullopt;
  Page& page = pages_[found->second.page];
  if (page.holders++ == 0) idle_.erase(page.place_among_idle);
  return found->second;
}

// A prefix's number is never used again, so a page cannot be found after other tokens than its own.
PageCache::Prefix PageCache::publish(int64_t page, Prefix before, PageTokens tokens) {
  if (most_idle_ == 0) return 0;
  const auto [entry, is_new] = known_.try_emplace(key_of(before, tokens), page, ++last_prefix_);
  if (is_new) pages_[page].key = entry->first;
  return entry->second.prefix;
}

// The last pages go first, and so are forgotten first: the later ones are of no use without the earlier.
void PageCache::give_back(std::span<const int64_t> pages) {
  for (const int64_t number : std::views::reverse(pages)) {
    Page& page = pages_[number];
    if (--page.holders > 0) continue;
    if (page.key) {
      page.place_among_idle = idle_.insert(idle_.end(), number);
    } else {
      free(number);
    }
  }
  forget_idle_beyond(most_idle_);
}

void PageCache::forget_all() {
  forget_idle_beyond(0);
  known_.clear();
  for (Page& page : pages_) page.key.reset();
}

void PageCache::forget_idle_beyond(int64_t most) {
  for (; std::ssize(idle_) > most; idle_.pop_front()) free(idle_.front());
}

void PageCache::free(int64_t page) {
  if (const std::optional<Key> key = std::exchange(pages_[page].key, {})) known_.erase(*key);
  discard_pages(static_cast<std::byte*>(tensor_.data_ptr()) + (page * page_bytes_), page_bytes_);
  free_.insert(page);
}

}  // namespace tracefold::serving
