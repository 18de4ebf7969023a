// Rows that are never written, such as those of padding. A lowering that `keeps_holes` may skip them too, and leave
// the same holes in its result. For any other, and for any copy, they are first filled with zeros.
#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// Adds a step that writes zeros, if the view's block has holes.
void fill_holes(Binder& binder, const View& view);

/// The view's holes, if its first axis is their batch and its last but one their rows. Any others are filled.
std::optional<Holes> holes_along_rows(Binder& binder, const View& view);
/// Those that all the views have along their rows, if they have no axes but those and the channels. Otherwise all
/// are filled.
std::optional<Holes> common_holes(Binder& binder, c10::ArrayRef<View> views);

/// Says that the last step has written only those rows of `result` that `like` flags.
void leave_holes(Binder& binder, const Matrix& result, Holes like);

std::span<uint8_t> flags_of(const Frame& frame, const Holes& holes);
/// Writes zeros to those of these rows that are holes.
void fill_rows(const Frame& frame, const Holes& holes, kernels::Range rows);
/// The runs of rows for a task that has this share of all rows, and so gets that share of those that are no holes.
c10::SmallVector<kernels::Range, 8> written_runs(const Frame& frame, const std::optional<Holes>& holes,
                                                 kernels::Range share);

}  // namespace tracefold::runtime
