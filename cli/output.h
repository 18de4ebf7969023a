// How results are printed.
#pragma once

#include <tracefold/tracefold.h>

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

namespace tracefold {
struct Accuracy;
}

namespace tracefold::cli {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

void print_json(const Json& json);
/// The first `text_columns` are aligned to the left, and the others to the right.
void print_table(const Table& table, size_t text_columns = 1);

/// As in "90% scaled int16, 10% float32".
std::string describe_arithmetic(const std::map<std::string, double>& shares);
/// The figure, and this many of the largest entries. Nothing for the portable target.
void print_coverage(const Report& report, size_t entries);
/// To standard error.
void print_warnings(const Report& report);
void print_accuracy(const Accuracy& accuracy);
Json to_json(const Accuracy& accuracy);

}  // namespace tracefold::cli
