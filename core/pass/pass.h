#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/support/checked.h>
#include <tracefold/core/support/error.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace tracefold {

class Rewriter;
struct Calibration;

/// What became of one expression. Only a Rewriter can say that it was rewritten.
class [[nodiscard]] Outcome {
 public:
  Outcome(Decline why) : reason_(std::move(why.reason)) {}
  /// The pass is not about this expression, and users need not hear of it.
  static Outcome ignored() { return Outcome(false); }

  bool is_rewritten() const { return is_rewritten_; }
  /// Empty unless it was declined.
  const std::string& reason() const { return reason_; }

 private:
  friend class Rewriter;
  explicit Outcome(bool is_rewritten) : is_rewritten_(is_rewritten) {}

  bool is_rewritten_ = false;
  std::string reason_;
};

/// A pass's options: the user's values over the declared defaults.
class Options {
 public:
  Options() = default;
  explicit Options(std::map<std::string, OptionValue> values) : values_(std::move(values)) {}

  /// T is bool, int64_t, double or std::string, as declared.
  template <class T>
  const T& get(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end() || !std::holds_alternative<T>(found->second))
      fail("the pass declares no such option {}", name);
    return std::get<T>(found->second);
  }

 private:
  std::map<std::string, OptionValue> values_;
};

/// What a pass may consult before its sweep.
struct PassContext {
  const Graph& graph;
  const Options& options;
  const Config& config;
  /// Null for methods other than `forward`.
  Calibration* calibration = nullptr;
  /// Whether the expression is under `keep`, so that the rewriter would decline to change it.
  std::function<bool(const Expr&)> is_kept;
  /// Whether a pass of this name is scheduled, and its condition holds.
  std::function<bool(std::string_view)> will_run;
};

enum class Direction : std::uint8_t { ProducersFirst, ConsumersFirst };

/// Visits each expression once in a sweep. Every sweep gets a new object. Most passes derive from ForwardPass or
/// BackwardPass, which match a pattern first.
class Pass {
 public:
  Pass() = default;
  Pass(const Pass&) = delete;
  Pass(Pass&&) = delete;
  Pass& operator=(const Pass&) = delete;
  Pass& operator=(Pass&&) = delete;
  virtual ~Pass() = default;

  virtual Direction direction() const { return Direction::ProducersFirst; }
  /// Runs before the sweep, to read options or analyse the whole graph.
  virtual void prepare(const PassContext& /*context*/) {}
  /// Whatever it asks of the rewriter is undone unless it returns the rewriter's outcome.
  virtual Outcome visit(Expr& expr, Rewriter& rewriter) = 0;
  /// Why `visit` ignored an expression that the pass exists to remove.
  virtual std::string why_ignored(Expr& /*expr*/) { return "the pass does not apply to it"; }
};

}  // namespace tracefold
