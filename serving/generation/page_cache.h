#pragma once

#include <tracefold/core/ops/cached_attention.h>
#include <tracefold/serving/generation/decoder.h>

#include <list>
#include <map>
#include <set>

namespace tracefold::serving {

/// The keys and values of all conversations. A page takes memory only while a conversation holds it, or while it is
/// remembered for a later one.
///
/// A full page never changes, so conversations that begin with the same tokens share it.
class PageCache {
 public:
  /// Stands for all the tokens up to the end of some page. 0 stands for none.
  using Prefix = uint64_t;
  using PageTokens = std::span<const int64_t, kPageTokens>;

  struct Found {
    int64_t page;
    Prefix prefix;
  };

  /// It has room for all the decoder's conversations, and for this many bytes of pages that none holds.
  PageCache(const Decoder& decoder, int64_t remembered_bytes);

  const at::Tensor& tensor() const { return tensor_; }
  int64_t bytes_in_use() const { return (std::ssize(pages_) - std::ssize(free_)) * page_bytes_; }

  /// An empty page.
  int64_t take();
  /// The page that has these tokens after that prefix, if there is one.
  std::optional<Found> take_known(Prefix before, PageTokens tokens);
  /// Lets others find a full page. Returns the prefix that ends with it.
  Prefix publish(int64_t page, Prefix before, PageTokens tokens);
  /// All the pages of a conversation.
  void give_back(std::span<const int64_t> pages);
  /// Nothing that was published can be found any more.
  void forget_all();

 private:
  using Key = std::pair<Prefix, std::array<int64_t, kPageTokens>>;

  struct Page {
    int64_t holders = 0;
    std::optional<Key> key;
    std::list<int64_t>::iterator place_among_idle;
  };

  static Key key_of(Prefix before, PageTokens tokens);
  void forget_idle_beyond(int64_t most);
  void free(int64_t page);

  int64_t page_bytes_;
  int64_t most_idle_;
  at::Tensor tensor_;
  std::vector<Page> pages_;  // Those that were ever used.
  std::set<int64_t> free_;
  std::list<int64_t> idle_;  // Remembered and not held, the oldest first.
  std::map<Key, Found> known_;
  Prefix last_prefix_ = 0;
};

}  // namespace tracefold::serving
