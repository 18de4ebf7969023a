#include <tracefold/core/pass/pipeline.h>

#include <tracefold/core/ir/verifier.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/pass/rewriter.h>
#include <tracefold/core/pass/transaction.h>

#include <algorithm>
#include <chrono>
#include <map>

namespace tracefold {
namespace {

// Bounds both a pass's sweeps and a group's rounds. Real models settle in a few.
constexpr int kMostRepeats = 32;

constexpr size_t kLookAhead = 4;

// A large graph does not fit the cache, and most visits are over long before a miss would be.
void prefetch(const Expr& later, const Expr& sooner) {
  __builtin_prefetch(&later);
  __builtin_prefetch(&later.results());
  __builtin_prefetch(&later.operands());
  for (const Values* values : {&sooner.results(), &sooner.operands()}) {
    for (const Value* value : *values) {
      __builtin_prefetch(value);
      __builtin_prefetch(&value->facts());
    }
  }
}

Remark remark(const Expr& expr, std::string reason = {}) {
  return {describe(expr), expr.origin().line(), std::move(reason)};
}

}  // namespace

/// The pipeline at work on one graph.
class Pipeline::Run {
 public:
  Run(Pipeline& pipeline, Graph& graph) : pipeline_(&pipeline), graph_(&graph) { refresh(); }

  void run_all() {
    const std::vector<ScheduledPass>& passes = pipeline_->schedule_;
    for (auto first = passes.begin(); first != passes.end();) {
      const auto last = std::find_if(first + 1, passes.end(), [&](const ScheduledPass& pass) {
        return first->group == 0 || pass.group != first->group;
      });
      run_group({first, last});
      first = last;
    }
    for (const ScheduledPass& pass : passes) {
      if (pass.strict && !is_stopped()) check_strict(pass);
    }
    for (auto& [pass, remarks] : declined_)
      std::ranges::move(remarks, std::back_inserter(report_of(*pass).declined));
  }

 private:
  size_t version() const { return pipeline_->rewrites_.size(); }
  bool is_stopped() const { return version() >= pipeline_->limit_; }

  void refresh() {
    graph_->release_unread_constants();
    infer_facts(*graph_);
    exprs_ = graph_->exprs(Nesting::ControlFlow);
    sensitivity_.reset();
  }

  PassReport& report_of(const PassInfo& pass) {
    std::vector<PassReport>& reports = pipeline_->report_->passes;
    const auto found = std::ranges::find(reports, pass.name, &PassReport::name);
    return found != reports.end() ? *found : reports.emplace_back(PassReport{.name = pass.name});
  }

  std::vector<std::string> keep_of(const ScheduledPass& pass) const {
    std::vector<std::string> keep = pipeline_->config_->keep;
    keep.insert(keep.end(), pass.keep.begin(), pass.keep.end());
    return keep;
  }

  void run_group(std::span<const ScheduledPass> passes) {
    for (int round = 1;; ++round) {
      const size_t before = version();
      for (const ScheduledPass& pass : passes) run_pass(pass);
      if (version() == before || passes.front().group == 0) return;
      if (round < kMostRepeats) continue;
      for (size_t i = before; i < version(); ++i)
        report_of(find_pass(pipeline_->rewrites_[i].pass)).hit_bound = true;
      return;
    }
  }

  void run_pass(const ScheduledPass& pass) {
    const PassInfo& info = *pass.info;
    if (const auto settled = settled_at_.find(&pass); settled != settled_at_.end() && settled->second == version())
      return;
    if (is_stopped() || (info.condition && !info.condition(*graph_, *pipeline_->config_))) return;
    for (const std::string& name : info.required) {
      run_pass(*std::ranges::find(pipeline_->schedule_, &find_pass(name), &ScheduledPass::info));
    }

    const Hooks& hooks = pipeline_->hooks_;
    if (hooks.before_pass) hooks.before_pass(info.name, *graph_);
    const auto start = std::chrono::steady_clock::now();
    bool changed = true;
    try {
      for (int sweeps = 0; changed && sweeps < (info.run_once ? 1 : kMostRepeats); ++sweeps) changed = sweep(pass);
    } catch (const std::exception& error) {
      fail("the pass {} failed: {}; disable it to go on", info.name, cause_of(error));
    }
    if (!changed) settled_at_[&pass] = version();
    PassReport& report = report_of(info);
    report.hit_bound = report.hit_bound || (changed && !info.run_once);
    report.milliseconds +=
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    if (hooks.after_pass) hooks.after_pass(info.name, *graph_);
  }

  bool sweep(const ScheduledPass& scheduled) {
    const PassInfo& info = *scheduled.info;
    const std::unique_ptr<Pass> pass = info.create();
    pass->prepare(*graph_, scheduled.options);
    SweepContext context{graph_, &derived_, keep_of(scheduled)};
    if (info.numerics != Numerics::Exact)
      context.sensitivity = sensitivity_ ? &*sensitivity_ : &sensitivity_.emplace(*graph_);

    const size_t before = version();
    declined_[&info].clear();
    const bool is_forward = pass->direction() == Direction::ProducersFirst;
    for (size_t i = 0; i < exprs_.size() && !is_stopped(); ++i) {
      const auto at = [&](size_t step) { return exprs_[is_forward ? step : exprs_.size() - 1 - step]; };
      if (i + (2 * kLookAhead) < exprs_.size()) prefetch(*at(i + (2 * kLookAhead)), *at(i + kLookAhead));
      Expr& expr = *at(i);
      if (expr.parent() != nullptr) visit(info, *pass, context, expr);
    }
    if (version() == before) return false;
    verify(*graph_);
    refresh();
    return true;
  }

  void visit(const PassInfo& info, Pass& pass, const SweepContext& context, Expr& expr) {
    Transaction transaction(context, expr);
    Rewriter rewriter(transaction);
    const Outcome outcome = pass.visit(expr, rewriter);
    std::string reason = outcome.reason();
    if (outcome.is_rewritten()) {
      const Checked<> committed = transaction.commit();
      if (committed)
        return pipeline_->rewrites_.push_back({info.name, report_of(info).rewritten.emplace_back(remark(expr))});
      reason = committed.why().reason;
    }
    transaction.roll_back();
    if (reason.empty() && info.removes && info.removes(expr)) reason = pass.why_ignored(expr);
    if (!reason.empty()) declined_[&info].push_back(remark(expr, std::move(reason)));
  }

  void check_strict(const ScheduledPass& pass) {
    const std::vector<std::string> keep = keep_of(pass);
    const std::vector<Remark>& declined = declined_[pass.info];
    std::string left;
    for (const Expr* expr : graph_->exprs()) {
      const auto is_kept = [&](const std::string& glob) { return expr->origin().is_under(glob); };
      if (!pass.info->removes(*expr) || std::ranges::any_of(keep, is_kept)) continue;
      const auto why = std::ranges::find(declined, describe(*expr), &Remark::origin);
      left +=
          fmt::format("\n  {}: {}", describe(*expr), why != declined.end() ? why->reason : "a later pass made it");
    }
    if (!left.empty())
      fail("{} is strict, but these remain; list them under \"keep\" to allow it:{}", pass.info->name, left);
  }

  Pipeline* pipeline_;
  Graph* graph_;
  std::vector<Expr*> exprs_;
  std::optional<Sensitivity> sensitivity_;
  DerivedWeights derived_;
  std::map<const ScheduledPass*, size_t> settled_at_;  // The version at which a sweep last found nothing to do.
  std::map<const PassInfo*, std::vector<Remark>> declined_;
};

Pipeline::Pipeline(const Config& config, Report& report, Hooks hooks)
    : config_(&config), report_(&report), hooks_(std::move(hooks)), schedule_(schedule(config)) {}

void Pipeline::run(Graph& graph) { Run(*this, graph).run_all(); }

}  // namespace tracefold
