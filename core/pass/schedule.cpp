#include <tracefold/core/pass/schedule.h>

#include <tracefold/core/support/strings.h>

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

namespace tracefold {
namespace {

using Schedule = std::vector<ScheduledPass>;

bool is_default(const PassEntry& entry) { return lowercase(entry.name) == "default"; }
bool has_settings(const PassEntry& entry) { return entry.strict || !entry.keep.empty() || !entry.options.empty(); }

Options resolve_options(const PassInfo& pass, const std::map<std::string, OptionValue>& given) {
  constexpr std::array kKinds{"true or false", "an integer", "a number", "a string"};
  std::map<std::string, OptionValue> values;
  std::vector<std::string> known{"name", "strict", "keep"};
  for (const OptionInfo& option : pass.options) values[known.emplace_back(option.name)] = option.value;
  for (const auto& [name, value] : given) {
    const auto found = values.find(name);
    if (found == values.end()) fail("{} has no option {}{}", pass.name, quote(name), suggest(name, known));
    if (std::holds_alternative<double>(found->second) && std::holds_alternative<int64_t>(value)) {
      found->second = static_cast<double>(std::get<int64_t>(value));
    } else if (found->second.index() == value.index()) {
      found->second = value;
    } else {
      fail("the option {} of {} must be {}", quote(name), pass.name, kKinds.at(found->second.index()));
    }
  }
  return Options(std::move(values));
}

// A registered pass may have options of these names too.
bool is_rule(const PassEntry& entry) {
  const auto takes_them = [&](const PassInfo* pass) {
    return pass->name != kRulePass && lowercase(pass->name) == lowercase(entry.name);
  };
  return (entry.options.contains("pattern") || entry.options.contains("replacement")) &&
         std::ranges::none_of(registered_passes(), takes_them);
}

ScheduledPass configure(const PassEntry& entry, int group) {
  std::shared_ptr<PassInfo> rule;
  if (is_rule(entry)) {
    rule = std::make_shared<PassInfo>(find_pass(kRulePass));
    rule->name = entry.name;
  }
  const PassInfo& pass = rule != nullptr ? *rule : find_pass(entry.name);
  if (entry.strict && !pass.removes) fail("{} has no op that it must remove, so it cannot be strict", pass.name);
  return {&pass, entry.strict, entry.keep, resolve_options(pass, entry.options), group, rule};
}

class Scheduler {
 public:
  explicit Scheduler(const Config& config)
      : precision_(config.precision), has_weights_(config.weights.has_value()) {
    expand(config.passes, 0);
    for (const std::string& name : config.disable) disabled_.insert(&find_listed(name));
    add_quantizing();
    std::erase_if(listed_, [&](const ScheduledPass& pass) { return disabled_.contains(pass.info); });
    add_required();
  }

  Schedule run() && {
    placed_.resize(listed_.size());
    for (size_t index = 0; index < listed_.size(); ++index) place(index);
    // A pass that was pulled into the middle of a group repeats with it.
    for (auto first = ordered_.begin(); first != ordered_.end(); ++first) {
      for (auto last = ordered_.end() - 1; first->group != 0 && last != first; --last) {
        if (last->group == first->group) (first + 1)->group = first->group;
      }
    }
    return std::move(ordered_);
  }

 private:
  const PassInfo& find_listed(const std::string& name) const {
    const auto is_it = [&](const ScheduledPass& pass) {
      return pass.rule && lowercase(pass.info->name) == lowercase(name);
    };
    const auto found = std::ranges::find_if(listed_, is_it);
    return found != listed_.end() ? *found->info : find_pass(name);
  }

  void expand(const std::vector<PassEntry>& entries, int group) {
    const bool has_default = std::ranges::any_of(entries, is_default);
    for (const PassEntry& entry : entries) {
      if (entry.name.empty() == entry.repeat.empty())
        fail(R"(each entry of "passes" needs either "name" or "repeat")");
      if ((entry.name.empty() || is_default(entry)) && has_settings(entry))
        fail("only a single pass takes settings");
      if (!entry.repeat.empty()) {
        expand(entry.repeat, group != 0 ? group : ++group_count_);
      } else if (is_default(entry)) {
        expand_default(entries, group);
      } else if (!(has_default && has_settings(entry) &&
                   (is_rule(entry) || runs_by_default(find_pass(entry.name))))) {
        listed_.push_back(configure(entry, group));
      }
    }
  }

  bool runs_by_default(const PassInfo& pass) const {
    if (pass.name == kWeightsPass) return has_weights_;
    if (pass.name == kPrecisionPass) return is_reduced(precision_);
    return pass.enabled &&
           (pass.stage == Stage::Quantize ? precision_ == Precision::Int8 : pass.numerics != Numerics::Lossy);
  }

  // They go after the last pass that needs float weights.
  void add_quantizing() {
    for (const PassInfo* pass : registered_passes()) {
      const bool quantizes = pass->stage == Stage::Quantize || pass->name == kWeightsPass;
      if (!quantizes || !runs_by_default(*pass) || first_index(pass) < listed_.size()) continue;
      const auto is_earlier = [](const ScheduledPass& other) { return other.info->stage != Stage::Fuse; };
      listed_.insert(std::ranges::find_if(listed_ | std::views::reverse, is_earlier).base(),
                     configure(pass->name, 0));
    }
  }

  // An entry with settings beside "default" sets up the default pipeline's run of that pass. Rules lead the passes
  // that simplify, so they see the graph first as it came and then in each later round.
  void expand_default(const std::vector<PassEntry>& siblings, int group) {
    const int simplify = group != 0 ? group : ++group_count_;
    Schedule rules;
    for (const PassEntry& entry : siblings | std::views::filter(is_rule))
      rules.push_back(configure(entry, simplify));
    for (const PassInfo* pass : registered_passes()) {
      if (!runs_by_default(*pass)) continue;
      if (pass->stage == Stage::Simplify) std::ranges::move(std::exchange(rules, {}), std::back_inserter(listed_));
      const auto settings = std::ranges::find_if(siblings, [&](const PassEntry& entry) {
        return has_settings(entry) && lowercase(entry.name) == lowercase(pass->name);
      });
      listed_.push_back(configure(settings != siblings.end() ? *settings : pass->name,
                                  pass->stage == Stage::Simplify ? simplify : group));
    }
  }

  size_t first_index(const PassInfo* pass) const {
    return std::ranges::find(listed_, pass, &ScheduledPass::info) - listed_.begin();
  }

  void add_required() {
    for (size_t index = 0; index < listed_.size(); ++index) {  // NOLINT(modernize-loop-convert): the list grows.
      const PassInfo& pass = *listed_[index].info;
      for (const std::string& name : pass.required) {
        const PassInfo* required = &find_pass(name);
        if (disabled_.contains(required))
          fail("{} requires {}, which is disabled; disable both or neither", pass.name, name);
        if (first_index(required) == listed_.size()) listed_.push_back(configure(name, 0));
      }
    }
  }

  static bool precedes(const PassInfo& first, const PassInfo& second) {
    const auto lists = [](const std::vector<std::string>& names, const PassInfo& pass) {
      return std::ranges::any_of(names, [&](const std::string& name) { return &find_pass(name) == &pass; });
    };
    return lists(second.required, first) || lists(second.after, first) || lists(first.before, second);
  }

  // Declarations order the first run of each pass. Later runs stay where the user put them.
  void place(size_t index) {
    if (placed_[index]) return;
    const PassInfo& pass = *listed_[index].info;
    if (const auto again = std::ranges::find(path_, pass.name); again != path_.end()) {
      fail("the passes cannot be ordered: {} must each run after the next, and the last after the first",
           fmt::join(again, path_.end(), ", "));
    }
    path_.push_back(pass.name);
    for (size_t other = 0; other < listed_.size(); ++other) {
      if (!placed_[other] && first_index(listed_[other].info) == other && precedes(*listed_[other].info, pass))
        place(other);
    }
    path_.pop_back();
    placed_[index] = true;
    ordered_.push_back(listed_[index]);
  }

  Precision precision_;
  bool has_weights_;
  std::set<const PassInfo*> disabled_;
  Schedule listed_;
  Schedule ordered_;
  std::vector<bool> placed_;
  std::vector<std::string> path_;
  int group_count_ = 0;
};

}  // namespace

std::vector<ScheduledPass> schedule(const Config& config) { return Scheduler(config).run(); }

}  // namespace tracefold
