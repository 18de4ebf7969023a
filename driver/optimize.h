#pragma once

#include <tracefold/driver/stages.h>

namespace tracefold {

/// Writes the files with which a failed verification can be repeated.
using ReproducerWriter =
    std::function<void(const Subject& original, const Config& config, const std::vector<Example>& examples,
                       const std::filesystem::path& folder)>;

/// The whole way of a model: import, passes, target, verification, and blame if that fails.
std::shared_ptr<const Subject> optimize(const Ends& ends, const Config& wanted, const RunOptions& options,
                                        const ReproducerWriter& write_reproducer);

}  // namespace tracefold
