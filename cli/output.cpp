#include "output.h"

#include <tracefold/tracefold.h>

#include <fmt/format.h>

namespace tracefold::cli {

void print_json(const Json& json) { fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace)); }

void print_table(const Table& table, size_t text_columns) {
  std::vector<size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line += i < text_columns ? fmt::format("{:<{}}  ", row[i], widths[i])
                               : fmt::format("{:>{}}  ", row[i], widths[i]);
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string describe_arithmetic(const std::map<std::string, double>& shares) {
  if (shares.size() == 1) return shares.begin()->first;
  std::vector<std::pair<std::string, double>> sorted(shares.begin(), shares.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<std::string, double>::second);
  std::string text;
  for (const auto& [name, share] : sorted)
    text += fmt::format("{}{:.0f}% {}", text.empty() ? "" : ", ", 100 * share, name);
  return text;
}

void print_coverage(const Report& report, size_t entries) {
  if (!report.coverage) return;
  const auto& [compiled, left, arithmetic] = *report.coverage;
  fmt::print("Compiled: {:.1f}% of the layers' work.\n", std::floor(1000 * compiled) / 10);
  if (!arithmetic.empty() && report.find("ReducePrecision") != nullptr)
    fmt::print("Arithmetic on this CPU: {}.\n", describe_arithmetic(arithmetic));
  std::string_view last_reason;
  for (const auto& [origin, op, share, reason, remedy] : left | std::views::take(entries)) {
    const bool is_new = std::exchange(last_reason, reason) != reason;
    fmt::print("{:>7.1f}%  {} ({}): {}\n", 100 * share, origin, op,
               is_new ? fmt::format("{}; {}", reason, remedy) : "likewise");
  }
  if (entries > 0 && left.size() > entries)
    fmt::print("          and {} more, which --json lists\n", left.size() - entries);
}

void print_warnings(const Report& report) {
  for (const std::string& warning : report.warnings) fmt::print(stderr, "tracefold: warning: {}\n", warning);
}

void print_accuracy(const Accuracy& accuracy) {
  Table table{{"", "error", "cosine", "SQNR dB", "top-1 agreement"}};
  for (const OutputAccuracy& output : accuracy.outputs) {
    if (!output.mismatch.empty()) {
      table.push_back({output.name, "mismatch"});
    } else if (output.is_integer) {
      table.push_back({output.name, fmt::format("{:.2f}% differ", 100 * output.error)});
    } else {
      table.push_back({output.name, fmt::format("{:.1e}", output.error), fmt::format("{:.6f}", output.cosine),
                       fmt::format("{:.1f}", output.sqnr_db),
                       output.top1_agreement ? fmt::format("{:.1f}%", 100 * *output.top1_agreement) : "-"});
    }
  }
  print_table(table);
}

Json to_json(const Accuracy& accuracy) {
  Json outputs = Json::array();
  for (const OutputAccuracy& output : accuracy.outputs) {
    outputs.push_back({{"name", output.name},
                       {output.is_integer ? "differing_share" : "error", output.error},
                       {"cosine", output.cosine},
                       {"sqnr_db", output.sqnr_db},
                       {"top1_agreement", output.top1_agreement ? Json(*output.top1_agreement) : Json()},
                       {"mismatch", output.mismatch.empty() ? Json() : Json(output.mismatch)}});
  }
  return {{"error", accuracy.error()}, {"outputs", outputs}};
}

}  // namespace tracefold::cli
