#pragma once

#include <tracefold/accuracy.h>
#include <tracefold/core/support/error.h>

#include <torch/csrc/jit/api/module.h>

#include <future>
#include <memory>
#include <string>
#include <vector>

namespace tracefold {

struct BatchOptions {
  int workers =
      1;  ///< Threads that call the module, each with ATen's intra-op threads. A module with state gets one.
  int64_t max_rows = 32;  ///< Of a joined call. 1 turns joining off.
  int64_t max_waiting = 256;
};

/// Too many calls are waiting. Nothing was queued.
class QueueFull : public Error {
 public:
  using Error::Error;
};

struct BatchCounters {
  int64_t calls = 0;         ///< That have left the queue.
  int64_t runs = 0;          ///< Calls of the module.
  int64_t joined_calls = 0;  ///< That shared a run with others.
  int64_t failed_joins = 0;  ///< Joined runs after which each call ran again by itself.
  int64_t waiting = 0;       ///< Now.
};

/// Calls a module for many callers. Calls that are waiting anyway run as one, if their tensors differ only along
/// the first axis, and the module's graph proves that its rows do not affect each other. No call waits for company.
class Batcher {
 public:
  explicit Batcher(const torch::jit::Module& module, const BatchOptions& options = {});
  Batcher(const Batcher&) = delete;
  Batcher(Batcher&&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  Batcher& operator=(Batcher&&) = delete;
  /// It finishes the calls that are waiting.
  ~Batcher();

  /// Queues the arguments of `forward`, or throws `QueueFull`. A call that fails gets an Error in its own future.
  std::future<c10::IValue> submit(Example call);
  /// The same for several, of which it queues all or none.
  std::vector<std::future<c10::IValue>> submit_all(std::vector<Example> calls);

  /// Why calls are not joined. Empty if they are.
  std::string why_apart() const;
  BatchCounters counters() const;

 private:
  class Queue;

  std::unique_ptr<Queue> queue_;
};

}  // namespace tracefold
