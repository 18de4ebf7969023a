#pragma once

#include <tracefold/driver/subject.h>

#include <ATen/record_function.h>

#include <chrono>
#include <functional>

namespace tracefold {

/// An op that ATen ran, with all that it called in turn.
struct AtenOp {
  std::string name;
  std::string origin;  ///< The module path, if the subject called it itself. Otherwise empty.
  double milliseconds = 0;
  double multiply_adds = 0;
  c10::ScalarType dtype = c10::ScalarType::Float;  ///< Of those.
};

/// While one exists, it sees each op that its thread asks ATen for.
class AtenObserver {
 public:
  /// Counting multiply-adds slows the ops down.
  AtenObserver(const Subject& subject, bool counts, std::function<void(const AtenOp&)> see);
  AtenObserver(const AtenObserver&) = delete;
  AtenObserver(AtenObserver&&) = delete;
  AtenObserver& operator=(const AtenObserver&) = delete;
  AtenObserver& operator=(AtenObserver&&) = delete;
  ~AtenObserver();

 private:
  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& call);
  static void end(const at::RecordFunction& call, at::ObserverContext* context);

  const Subject* subject_;
  bool counts_;
  std::function<void(const AtenOp&)> see_;
  at::CallbackHandle handle_;

  AtenOp op_;
  std::chrono::steady_clock::time_point start_;
  int depth_ = 0;
  int product_depth_ = 0;  // That of the product that is running, whose inner ops are not counted again.
  double terms_ = 0;       // In the sum for each element of its result.
};

}  // namespace tracefold
