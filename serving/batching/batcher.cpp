#include <tracefold/batcher.h>

#include <tracefold/api/whole_graph.h>
#include <tracefold/core/model/deep_copy.h>
#include <tracefold/serving/batching/independence.h>
#include <tracefold/serving/batching/joining.h>

#include <ATen/Parallel.h>

#include <condition_variable>
#include <list>
#include <thread>

namespace tracefold {
namespace {

// Inputs this large keep the kernels busy by themselves, and joining them would only make them wait for each other.
constexpr int64_t kMostJoinedElements = int64_t{1} << 18U;

struct Joinability {
  std::string why_apart;
  bool has_state = true;

  static Joinability of(const torch::jit::Module& module) try {
    Graph graph = whole_graph(module);
    if (serving::has_state(graph)) return {"it keeps state from call to call"};
    return {serving::why_calls_cannot_join(graph).value_or(""), false};
  } catch (const std::exception& error) {
    return {"its graph cannot be read: " + cause_of(error)};
  }
};

}  // namespace

class Batcher::Queue {
 public:
  Queue(const torch::jit::Module& module, const BatchOptions& options)
      : forward_(module.get_method("forward")), options_(options) {
    if (options.workers < 1 || options.max_rows < 1 || options.max_waiting < 1)
      fail("workers, max_rows and max_waiting must each be at least 1");
    const auto [reason, has_state] = Joinability::of(module);
    has_state_ = has_state;
    why_apart_ = reason.empty() && options.max_rows == 1 ? "max_rows is 1" : reason;
    for (int i = 0; i < (has_state ? 1 : options.workers); ++i)
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  std::vector<std::future<c10::IValue>> add(std::vector<Example> calls) {
    std::vector<std::future<c10::IValue>> answers;
    std::list<WaitingCall> added;
    for (Example& call : calls) {
      const int64_t rows = serving::rows_of(call);
      answers.push_back(added.emplace_back(std::move(call), rows).answer.get_future());
    }
    const std::scoped_lock lock(mutex_);
    if (std::ssize(waiting_) + std::ssize(added) > options_.max_waiting)
      throw QueueFull(
          fmt::format("the queue is full, with room for {} calls; try again later", options_.max_waiting));
    waiting_.splice(waiting_.end(), added);
    has_calls_.notify_all();
    return answers;
  }

  std::string why_apart() const {
    const std::scoped_lock lock(mutex_);
    return why_apart_;
  }

  BatchCounters counters() const {
    const std::scoped_lock lock(mutex_);
    BatchCounters now = counters_;
    now.waiting = std::ssize(waiting_);
    return now;
  }

 private:
  struct WaitingCall {
    Example arguments;
    int64_t rows = 0;
    std::promise<c10::IValue> answer;
  };

  void work(const std::stop_token& stop) {
    const at::NoGradGuard no_grad;
    at::init_num_threads();
    for (std::list<WaitingCall> calls = take(stop); !calls.empty(); calls = take(stop)) {
      if (calls.size() > 1 && run_joined(calls)) continue;
      for (WaitingCall& call : calls) run_alone(call);
    }
  }

  // The oldest call, and those that can go with it. Empty only when it is told to stop and none is left.
  std::list<WaitingCall> take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    std::list<WaitingCall> calls;
    if (!has_calls_.wait(lock, stop, [&] { return !waiting_.empty(); })) return calls;
    calls.splice(calls.end(), waiting_, waiting_.begin());
    const WaitingCall& first = calls.front();
    if (first.rows == 0 || !why_apart_.empty()) return calls;
    int64_t room =
        std::min(options_.max_rows, kMostJoinedElements / (serving::elements_in(first.arguments) / first.rows)) -
        first.rows;
    for (auto next = waiting_.begin(); next != waiting_.end() && room > 0;) {
      const auto other = next++;
      if (other->rows == 0 || other->rows > room || !serving::are_alike(first.arguments, other->arguments))
        continue;
      room -= other->rows;
      calls.splice(calls.end(), waiting_, other);
    }
    return calls;
  }

  bool run_joined(std::list<WaitingCall>& calls) {
    std::vector<const Example*> parts;
    int64_t total = 0;
    for (const WaitingCall& call : calls) {
      parts.push_back(&call.arguments);
      total += call.rows;
    }
    std::vector<c10::IValue> results;
    bool has_run = false;
    try {
      const c10::IValue whole = forward_(serving::join(parts));
      has_run = true;
      for (int64_t first = 0; const WaitingCall& call : calls)
        results.push_back(serving::rows_from(whole, std::exchange(first, first + call.rows), call.rows, total));
    } catch (const std::exception& error) {
      // An error of the module's comes again, from the call that causes it.
      const std::scoped_lock lock(mutex_);
      if (has_run) why_apart_ = cause_of(error);
      ++counters_.runs;
      ++counters_.failed_joins;
      return false;
    }
    count_run(std::ssize(calls));
    for (size_t i = 0; WaitingCall& call : calls) call.answer.set_value(std::move(results[i++]));
    return true;
  }

  void run_alone(WaitingCall& call) {
    count_run(1);
    try {
      const c10::IValue result = forward_(std::move(call.arguments));
      call.answer.set_value(has_state_ ? DeepCopier()(result) : result);  // The next call may write to it.
    } catch (const std::exception& error) {
      call.answer.set_exception(std::make_exception_ptr(Error(cause_of(error))));
    }
  }

  void count_run(int64_t calls) {
    const std::scoped_lock lock(mutex_);
    ++counters_.runs;
    counters_.calls += calls;
    counters_.joined_calls += calls > 1 ? calls : 0;
  }

  torch::jit::Method forward_;
  BatchOptions options_;
  bool has_state_ = false;
  mutable std::mutex mutex_;
  std::condition_variable_any has_calls_;
  std::list<WaitingCall> waiting_;
  std::string why_apart_;
  BatchCounters counters_;
  std::vector<std::jthread> workers_;  // They end before the rest does.
};

Batcher::Batcher(const torch::jit::Module& module, const BatchOptions& options)
    : queue_(std::make_unique<Queue>(module, options)) {}

Batcher::~Batcher() = default;

std::future<c10::IValue> Batcher::submit(Example call) { return std::move(queue_->add({std::move(call)}).front()); }

std::vector<std::future<c10::IValue>> Batcher::submit_all(std::vector<Example> calls) {
  return queue_->add(std::move(calls));
}

std::string Batcher::why_apart() const { return queue_->why_apart(); }

BatchCounters Batcher::counters() const { return queue_->counters(); }

}  // namespace tracefold
