#pragma once

#include <span>
#include <string_view>

namespace tracefold::random {

/// Pieces of graph text, each of which computes `%r`. Before one is used, the generator fills in:
///
/// - `%x`: an earlier value. `%y`: another, of the same shape if there is one. `%input1`: the first input.
///   Other names are the piece's own.
/// - `$C`, `$L`: the channels of x, and the size of its last axis. `$O`: a new number of channels.
/// - `$K`, `$ONE`, `$PAD`: a kernel of 3 taps, a kernel of 1 tap, and a padding of 1, for each spatial axis.
/// - `$CONST`: a constant that broadcasts with x, often in an odd way. `$NORM`: the parameters of a batch norm.
/// - `<a|b>`: one of the choices.
///
/// A piece that LibTorch rejects for the value at hand is dropped.
std::span<const std::string_view> motifs();

/// The choices that `$LAYER` and `$ACT` stand for. A layer takes `%x` and keeps its channels.
std::span<const std::string_view> layers();
std::span<const std::string_view> activations();

}  // namespace tracefold::random
