#include <tracefold/core/pass/pipeline.h>

#include <tracefold/core/ir/prefetch.h>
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

Remark remark(const Expr& expr, std::string reason = {}) {
  return {describe(expr), expr.origin().line(), std::move(reason)};
}

}  // namespace

/// The pipeline at work on one graph.
class Pipeline::Run {
 public:
  Run(Pipeline& pipeline, Graph& graph, Calibration* calibration)
      : pipeline_(&pipeline), graph_(&graph), calibration_(calibration) {
    refresh();
  }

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
      std::ranges::move(remarks, std::back_inserter(report_of(pass->name).declined));
  }

 private:
  size_t version() const { return pipeline_->rewrites_.size(); }
  bool is_stopped() const { return version() >= pipeline_->limit_; }

  void refresh() {
    exprs_ = graph_->exprs(Nesting::ControlFlow);
    for (size_t i = 0; i < exprs_.size(); ++i) infer_facts(prefetching(exprs_, i));
    sensitivity_.reset();
  }

  PassReport& report_of(const std::string& pass) {
    std::vector<PassReport>& reports = pipeline_->report_->passes;
    const auto found = std::ranges::find(reports, pass, &PassReport::name);
    return found != reports.end() ? *found : reports.emplace_back(PassReport{.name = pass});
  }

  std::vector<std::string> keep_of(const ScheduledPass& pass) const {
    std::vector<std::string> keep = pipeline_->config_->keep;
    keep.insert(keep.end(), pass.keep.begin(), pass.keep.end());
    return keep;
  }

  bool is_kept(const ScheduledPass& pass, const Expr& expr) const {
    return std::ranges::any_of(keep_of(pass),
                               [&](const std::string& glob) { return expr.origin().is_under(glob); });
  }

  bool applies(const PassInfo& pass) const {
    return !pass.condition || pass.condition(*graph_, *pipeline_->config_);
  }

  std::unique_ptr<Pass> prepared(const ScheduledPass& scheduled) const {
    const auto will_run = [this](std::string_view name) {
      return std::ranges::any_of(pipeline_->schedule_, [&](const ScheduledPass& other) {
        return other.info->name == name && applies(*other.info);
      });
    };
    std::unique_ptr<Pass> pass = scheduled.info->create();
    try {
      pass->prepare({*graph_, scheduled.options, *pipeline_->config_, calibration_,
                     [this, &scheduled](const Expr& expr) { return is_kept(scheduled, expr); }, will_run});
    } catch (const std::exception& error) {
      fail("{}: {}", scheduled.info->name, cause_of(error));
    }
    return pass;
  }

  void run_group(std::span<const ScheduledPass> passes) {
    for (int round = 1;; ++round) {
      const size_t before = version();
      for (const ScheduledPass& pass : passes) run_pass(pass);
      if (version() != before && passes.front().info->stage != Stage::Fuse) graph_->release_unread_constants();
      if (version() == before || passes.front().group == 0) return;
      if (round < kMostRepeats) continue;
      for (size_t i = before; i < version(); ++i) report_of(pipeline_->rewrites_[i].pass).hit_bound = true;
      return;
    }
  }

  void run_pass(const ScheduledPass& pass) {
    const PassInfo& info = *pass.info;
    if (const auto settled = settled_at_.find(&pass); settled != settled_at_.end() && settled->second == version())
      return;
    if (is_stopped() || !applies(info)) return;
    for (const std::string& name : info.required) {
      run_pass(*std::ranges::find(pipeline_->schedule_, &find_pass(name), &ScheduledPass::info));
    }

    const Hooks& hooks = pipeline_->hooks_;
    if (hooks.before_pass) hooks.before_pass(info.name, *graph_);
    const auto start = std::chrono::steady_clock::now();
    bool changed = true;
    for (int sweeps = 0; changed && sweeps < (info.run_once ? 1 : kMostRepeats); ++sweeps) {
      const std::unique_ptr<Pass> object = prepared(pass);
      try {
        changed = sweep(pass, *object);
      } catch (const std::exception& error) {
        fail("the pass {} failed: {}; disable it to go on", info.name, cause_of(error));
      }
    }
    if (!changed) settled_at_[&pass] = version();
    PassReport& report = report_of(info.name);
    report.hit_bound = report.hit_bound || (changed && !info.run_once);
    report.milliseconds +=
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    if (hooks.after_pass) hooks.after_pass(info.name, *graph_);
  }

  bool sweep(const ScheduledPass& scheduled, Pass& pass) {
    const PassInfo& info = *scheduled.info;
    SweepContext context{graph_, &derived_, keep_of(scheduled), pipeline_->keeps_halves_exact_};
    if (info.numerics != Numerics::Exact)
      context.sensitivity = sensitivity_ ? &*sensitivity_ : &sensitivity_.emplace(*graph_);

    const size_t before = version();
    declined_[&info].clear();
    const bool is_backward = pass.direction() == Direction::ConsumersFirst;
    if (is_backward) std::ranges::reverse(exprs_);
    for (size_t i = 0; i < exprs_.size() && !is_stopped(); ++i) {
      Expr& expr = prefetching(exprs_, i);
      if (expr.parent() != nullptr) visit(info, pass, context, expr);
    }
    if (is_backward) std::ranges::reverse(exprs_);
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
        return pipeline_->rewrites_.push_back(
            {info.name, report_of(info.name).rewritten.emplace_back(remark(expr))});
      reason = committed.why().reason;
    }
    transaction.roll_back();
    if (reason.empty() && info.removes && info.removes(expr)) reason = pass.why_ignored(expr);
    if (!reason.empty()) declined_[&info].push_back(remark(expr, std::move(reason)));
  }

  void check_strict(const ScheduledPass& pass) {
    const std::vector<Remark>& declined = declined_[pass.info];
    std::string left;
    for (const Expr* expr : graph_->exprs()) {
      if (!pass.info->removes(*expr) || is_kept(pass, *expr)) continue;
      const auto why = std::ranges::find(declined, describe(*expr), &Remark::origin);
      left +=
          fmt::format("\n  {}: {}", describe(*expr), why != declined.end() ? why->reason : "a later pass made it");
    }
    if (!left.empty())
      fail("{} is strict, but these remain; list them under \"keep\" to allow it:{}", pass.info->name, left);
  }

  Pipeline* pipeline_;
  Graph* graph_;
  Calibration* calibration_;
  std::vector<Expr*> exprs_;
  std::optional<Sensitivity> sensitivity_;
  DerivedWeights derived_;
  std::map<const ScheduledPass*, size_t> settled_at_;  // The version at which a sweep last found nothing to do.
  std::map<const PassInfo*, std::vector<Remark>> declined_;
};

Pipeline::Pipeline(const Config& config, Report& report, Hooks hooks)
    : config_(&config), report_(&report), hooks_(std::move(hooks)), schedule_(schedule(config)) {}

void Pipeline::run(Graph& graph, Calibration* calibration) { Run(*this, graph, calibration).run_all(); }

}  // namespace tracefold
