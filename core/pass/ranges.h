#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace tracefold {

struct ValueRange {
  double min = 0;
  double max = 0;

  bool operator==(const ValueRange&) const = default;
};

/// What calibration found for each value of a model, by a name made from its module path.
struct Ranges {
  std::map<std::string, ValueRange> values;
  std::map<std::string, std::vector<double>> input_means;  ///< For each layer, the mean of each input channel.
  /// For a layer whose input was equalized, the factor on each of its channels. The ranges include them.
  std::map<std::string, std::vector<double>> input_gains;

  /// Throws an Error that names the file and what is wrong with it.
  static Ranges from_file(const std::filesystem::path& path);
  std::string to_json() const;
};

}  // namespace tracefold
