#include <tracefold/runtime/convolution/winograd_weights.h>

namespace tracefold::runtime {
namespace {

using kernels::kWinogradColumns;
using kernels::Piece;
using kernels::Point;
using kernels::Rows;
using kernels::Tiling;

Piece piece_at(const LayerShape& shape, const Point& first) {
  Piece piece{};
  for (size_t axis = 0; axis < first.size(); ++axis)
    piece.shift.at(axis) = shape.sweeps.at(axis).first(0) + (first.at(axis) * shape.sweeps.at(axis).dilation);
  for (int64_t i = 0; i < std::ssize(piece.rows); ++i) {
    const Point tap{first[0], first[1] + (i / 3), first[2] + (i % 3)};
    piece.rows.at(i) =
        tap[1] < shape.taps()[1] && tap[2] < shape.taps()[2] ? shape.index_of(tap) * shape.inputs : Piece::kNoRow;
  }
  return piece;
}

int64_t padded_outputs(const LayerShape& shape) { return kernels::round_up(shape.outputs, kernels::lanes()); }

int64_t depth_of(const LayerShape& shape, const Tiling& tiling) {
  return std::ssize(pieces_of(shape, tiling)) * shape.inputs;
}

const float* panels_of(const PackedLayer& layer, int64_t group) {
  return layer.panels() + (group * layer.shape().depth() * padded_outputs(layer.shape()));
}

void transform(const PackedLayer& layer, const Tiling& tiling, int64_t group, float* transformed) {
  const LayerShape& shape = layer.shape();
  kernels::winograd_weights(tiling, pieces_of(shape, tiling), panels_of(layer, group), shape.depth(), shape.inputs,
                            shape.outputs, transformed);
}

Form form_of(Form::Kind kind, const LayerShape& shape, const Tiling& tiling) {
  return {kind, {shape.groups, tiling.tile[1], tiling.tile[2], tiling.strides[2]}};
}

// A row of so many floats for each group, which `fill` makes.
Rows<const float> derive(const PackedLayer& layer, const Form& form, int64_t floats, const auto& fill) {
  const auto make = [&] {
    std::shared_ptr<std::byte> memory = layer.weights().slab().take(layer.shape().groups * floats * sizeof(float));
    const Rows<float> rows{reinterpret_cast<float*>(memory.get()), floats};
    for (int64_t group = 0; group < layer.shape().groups; ++group) fill(group, rows[group]);
    return memory;
  };
  return {reinterpret_cast<const float*>(layer.weights().derived(layer.weight(), form, make).get()), floats};
}

// All columns of a form are rounded together, so that they can share their prepared rows.
std::vector<RoundedWeight> round_forms(const PackedLayer& layer, const WinogradMethod& method) {
  const LayerShape& shape = layer.shape();
  const int64_t forms = method.tiling.forms();
  const int64_t depth = depth_of(shape, method.tiling);
  const int64_t columns = padded_outputs(shape);
  const kernels::PanelLayout layout{shape.outputs, depth, sizeof(float), kernels::panel_width(), kernels::lanes()};
  std::vector<float> transformed(forms * depth * columns);
  std::vector<float> panels(depth * columns);
  std::vector<RoundedWeight> all;
  for (int64_t group = 0; group < shape.groups; ++group) {
    transform(layer, method.tiling, group, transformed.data());
    for (int64_t form = 0; form < forms; ++form) {
      for (int64_t column = 0; column < columns; column += kWinogradColumns) {
        const int64_t floats = depth * std::min(kWinogradColumns, columns - column);
        std::copy_n(&transformed[(column * forms * depth) + (form * floats)], floats, &panels[column * depth]);
      }
      all.push_back(RoundedWeight::of(*method.stand_in, layout, panels.data(), layer.weights().slab()));
      if (all.back().stand_in.is_refused) return {};
    }
  }
  return all;
}

}  // namespace

std::vector<Piece> pieces_of(const LayerShape& shape, const Tiling& tiling) {
  const Point taps = shape.taps();
  const Point step = taps_of_piece(tiling);
  std::vector<Piece> pieces;
  for (int64_t z = 0; z < taps[0]; z += step[0]) {
    for (int64_t y = 0; y < taps[1]; y += step[1]) {
      for (int64_t x = 0; x < taps[2]; x += step[2]) pieces.push_back(piece_at(shape, {z, y, x}));
    }
  }
  return pieces;
}

Rows<const float> transformed_weights(const PackedLayer& layer, const Tiling& tiling) {
  const LayerShape& shape = layer.shape();
  return derive(layer, form_of(Form::Kind::WinogradWeights, shape, tiling),
                tiling.forms() * depth_of(shape, tiling) * padded_outputs(shape),
                [&](int64_t group, float* transformed) { transform(layer, tiling, group, transformed); });
}

Rows<const float> channel_gains(const PackedLayer& layer) {
  const LayerShape& shape = layer.shape();
  return derive(layer, {Form::Kind::WinogradGains, {shape.groups}}, shape.inputs, [&](int64_t group, float* gains) {
    kernels::winograd_gains(panels_of(layer, group), shape.depth(), shape.inputs, shape.outputs, gains);
  });
}

std::span<const RoundedWeight> rounded_forms(const PackedLayer& layer, const WinogradMethod& method) {
  Form form = form_of(Form::Kind::RoundedWinogradWeights, layer.shape(), method.tiling);
  form.kernel = method.stand_in;
  return layer.weights().derived(layer.weight(), form, [&] { return round_forms(layer, method); });
}

}  // namespace tracefold::runtime
