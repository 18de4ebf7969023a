#pragma once

#include <tracefold/accuracy.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/pass/hooks.h>
#include <tracefold/core/pass/ranges.h>
#include <tracefold/core/pass/report.h>
#include <tracefold/core/support/error.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tracefold {

/// Takes the arguments of `forward`, and gives its result. It may keep state from call to call.
using Callable = std::function<c10::IValue(Example)>;
/// Gives a callable that starts from a model's first state. Only the last one that it gave is used.
using Reference = std::function<Callable()>;

struct RunOptions {
  /// They tell the passes each argument's rank and dtype, which the result then insists on, and they verify the
  /// result.
  std::vector<Example> examples;
  Report* report = nullptr;
  Accuracy* accuracy = nullptr;  ///< Gets the outcome of the verification.
  bool verify = true;
  Hooks hooks;
  /// Whether int8 may take its ranges from the examples. Turn it off if they are not real data.
  bool calibrate = true;
  /// For int8: ranges found earlier, which spare the examples. It gets those that are found now.
  Ranges* ranges = nullptr;
  /// Called between the stages of the work, and before each example. To stop the run, throw what is no
  /// `std::exception`.
  std::function<void()> poll;
};

/// The optimized module did not agree with the original on the examples.
class VerificationError : public Error {
 public:
  using Writer = std::function<void(const std::filesystem::path&)>;

  VerificationError(const std::string& message, Rewrite culprit, Writer writer)
      : Error(message), details_(std::make_shared<const Details>(std::move(culprit), std::move(writer))) {}

  /// The first rewrite that broke the tolerance. Its pass is empty if no rewrite is to blame.
  const Rewrite& culprit() const { return details_->culprit; }
  /// Fills a folder with `model.graph`, `model.tensors`, `config.json` and `examples.pt`, which fail the same way.
  void write_reproducer(const std::filesystem::path& folder) const { details_->writer(folder); }
  /// False for a budget that cannot be met, where nothing is at fault.
  bool has_reproducer() const { return static_cast<bool>(details_->writer); }

 private:
  struct Details {
    Rewrite culprit;
    Writer writer;
  };

  std::shared_ptr<const Details> details_;
};

}  // namespace tracefold
