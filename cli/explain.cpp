#include "job.h"
#include "output.h"

#include <regex>

namespace tracefold::cli {
namespace {

// Remarks whose reasons differ only in the numbers within module paths are one group, told by its first member.
std::vector<std::vector<Remark>> by_reason(const std::vector<Remark>& remarks) {
  static const std::regex numbers("[0-9]+");
  std::map<std::string, size_t> places;
  std::vector<std::vector<Remark>> groups;
  for (const Remark& remark : remarks) {
    const auto [entry, is_new] = places.try_emplace(std::regex_replace(remark.reason, numbers, "#"), groups.size());
    (is_new ? groups.emplace_back() : groups[entry->second]).push_back(remark);
  }
  return groups;
}

std::string place_of(const Remark& remark) {
  return remark.line.empty() ? remark.origin : fmt::format("{} ({})", remark.origin, remark.line);
}

void print_places(std::string_view heading, std::span<const Remark> remarks) {
  constexpr size_t kWidth = 110;
  if (remarks.empty()) return;
  std::string line(heading);
  for (const Remark& remark : remarks) {
    const std::string place = place_of(remark);
    if (line.size() > heading.size() && line.size() + place.size() > kWidth)
      fmt::print("{}\n", std::exchange(line, std::string(heading.size(), ' ')));
    line += fmt::format(" {}{}", place, &remark == &remarks.back() ? "" : ",");
  }
  fmt::print("{}\n", line);
}

void print_slow_paths(const std::vector<Remark>& remarks) {
  for (const std::vector<Remark>& group : by_reason(remarks)) {
    fmt::print("{} is slower than it could be: {}\n", place_of(group.front()), group.front().reason);
    print_places("  likewise", std::span(group).subspan(1));
  }
  if (!remarks.empty()) fmt::print("\n");
}

void print_pass(const PassReport& pass) {
  if (pass.rewritten.empty() && pass.declined.empty()) return;
  fmt::print("{}: {} rewritten, {} left{}\n", pass.name, pass.rewritten.size(), pass.declined.size(),
             pass.hit_bound ? "; stopped at the bound on repeats" : "");
  print_places("  rewrote", pass.rewritten);
  const std::string_view verb =
      pass.name.find("Fold") != std::string::npos || pass.name.find("Bn") != std::string::npos ? "folded"
                                                                                               : "rewritten";
  for (const std::vector<Remark>& group : by_reason(pass.declined)) {
    fmt::print("  {} not {}: {}\n", place_of(group.front()), verb, group.front().reason);
    print_places("    likewise", std::span(group).subspan(1));
  }
  fmt::print("\n");
}

}  // namespace

int explain(const Arguments& arguments) {
  const Job job(arguments);
  job.try_examples();
  Report report;
  job.optimize({.report = &report, .verify = false});
  print_warnings(report);
  if (arguments.json) {
    fmt::print("{}", report.to_json());
    return kDone;
  }
  constexpr size_t kMostEntries = 8;
  print_coverage(report, kMostEntries);
  if (report.coverage) fmt::print("\n");
  print_slow_paths(report.slow_paths);
  for (const PassReport& pass : report.passes) print_pass(pass);
  Table table{{"op", "before", "after"}};
  std::map<std::string, int64_t> ops = report.ops_before;
  ops.insert(report.ops_after.begin(), report.ops_after.end());
  for (const auto& [op, count] : ops)
    table.push_back({op, std::to_string(report.ops_before[op]), std::to_string(report.ops_after[op])});
  print_table(table);
  return kDone;
}

}  // namespace tracefold::cli
