#include <tracefold/runtime/matrix/integers.h>

#include <tracefold/runtime/kernels/convolution/integer_winograd.h>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;
using kernels::round_up;

at::Tensor rows_of_outputs(const IntegerWeight& weight) { return weight.values.movedim(1, -1).flatten(1); }

// `make` gives a row of 32-bit words for each output, and may change the matrix and the scales. There is room
// for a multiple of `unit` outputs.
PackedIntegers pack(const PackedLayer& layer, const std::string& form, int64_t words, int64_t panel, int64_t unit,
                    c10::function_ref<at::Tensor(at::Tensor& matrix, at::Tensor& scales)> make) {
  const int64_t outputs = layer.outputs();
  const int64_t padded = round_up(outputs, unit);
  const auto* block =
      layer.weights().derived<int32_t>(*layer.expr().operand(1), form, padded * (words + 2), [&](int32_t* memory) {
        const IntegerWeight& weight = *layer.weights().integers(layer.expr());
        at::Tensor matrix = rows_of_outputs(weight);
        at::Tensor scales = weight.scales;
        pack_words(make(matrix, scales), panel, memory + (2 * padded));
        std::memcpy(memory, scales.const_data_ptr<float>(), outputs * sizeof(float));
        std::copy_n(matrix.sum(1, false, at::kInt).const_data_ptr<int32_t>(), outputs, memory + padded);
      });
  return {block + (2 * padded), reinterpret_cast<const float*>(block), block + padded};
}

// Along the last axis, the sum of the positive weights or that of the negative ones, whichever is further from
// zero.
at::Tensor largest_sums(const at::Tensor& weights) {
  return weights.clamp_min(0).sum(-1, false, at::kInt).maximum(weights.clamp_max(0).sum(-1, false, at::kInt).neg());
}

// For each row, by how much its grid must widen so that the products of each group fit 16 bits.
at::Tensor coarsening_for(const at::Tensor& groups) {
  constexpr int64_t kMostSum = 128;
  const at::Tensor largest = largest_sums(groups).amax(1).to(at::kFloat);
  const int64_t before_rounding = kMostSum - (groups.size(2) / 2);
  return largest.div(before_rounding).masked_fill(largest.le(kMostSum), 1);
}

at::Tensor with_padded_segments(const at::Tensor& matrix, int64_t segments, int64_t unit) {
  const at::Tensor cut = matrix.unflatten(1, {segments, -1});
  return at::constant_pad_nd(cut, {0, round_up(cut.size(2), unit) - cut.size(2)}).flatten(1);
}

// The weights whose products pass through 16 bits together, as [row][group][weight].
at::Tensor groups_of(const at::Tensor& matrix, int64_t segments, bool joins_pairs) {
  const at::Tensor eights = with_padded_segments(matrix, segments, 8).unflatten(1, {-1, 2, 2, 2});
  return eights.transpose(2, 3).reshape({matrix.size(0), -1, joins_pairs ? 4 : 2});
}

// Weights that need no second rounding get none for the sake of speed. The others keep 7 bits on average.
bool may_join_pairs(const PackedLayer& layer, int64_t segments) {
  if (kernels::sums_exactly()) return false;
  const std::string form = fmt::format("joins pairs in {}", segments);
  return *layer.weights().derived<bool>(*layer.expr().operand(1), form, 1, [&](bool* joins) {
    const at::Tensor matrix = rows_of_outputs(*layer.weights().integers(layer.expr()));
    const auto mean_coarsening = [&](bool joins_pairs) {
      return coarsening_for(groups_of(matrix, segments, joins_pairs)).to(at::kDouble).mean().item<double>();
    };
    *joins = mean_coarsening(true) <= (mean_coarsening(false) > 1 ? 2 : 1);
  });
}

}  // namespace

int32_t largest_weight_sum(const PackedLayer& layer) {
  return *layer.weights().derived<int32_t>(*layer.expr().operand(1), "largest sum", 1, [&](int32_t* sum) {
    *sum = largest_sums(layer.weights().integers(layer.expr())->values.flatten(1)).max().item<int32_t>();
  });
}

PackedIntegers pack_for_gemm(const PackedLayer& layer, int64_t segments) {
  const int64_t length = layer.weight_count() / layer.outputs() / segments;
  const bool joins_pairs = may_join_pairs(layer, segments);
  PackedIntegers packed =
      pack(layer, fmt::format("int8 in {}", segments), segments * kernels::ceil_div(length, 4),
           kernels::panel_width(), kernels::lanes(), [&](at::Tensor& matrix, at::Tensor& scales) {
             if (!kernels::sums_exactly())
               avoid_saturation(matrix, scales, groups_of(matrix, segments, joins_pairs));
             return with_padded_segments(matrix, segments, 4);
           });
  packed.joins_pairs = joins_pairs;
  return packed;
}

PackedIntegers pack_for_depthwise(const PackedLayer& layer) {
  const int64_t columns = layer.expr().operand(1)->tensor().size(-1);
  const int64_t rows = layer.weight_count() / layer.outputs() / columns;
  const int64_t words = columns * (kernels::sums_exactly() ? kernels::ceil_div(rows, 4) : rows);
  return pack(layer, "int8 depthwise", words, kernels::lanes(), kernels::lanes(),
              [&](const at::Tensor& matrix, const at::Tensor& /*scales*/) {
                if (!kernels::sums_exactly()) return matrix.to(at::kInt);
                const at::Tensor taps =
                    at::constant_pad_nd(matrix.unflatten(1, {rows, columns}), {0, 0, 0, round_up(rows, 4) - rows});
                return taps.unflatten(1, {-1, 4}).transpose(2, 3).flatten(1);
              });
}

// A word holds two channels of two outputs.
PackedIntegers pack_for_winograd(const PackedLayer& layer) {
  const int64_t panel = kernels::panel_width();
  const int64_t pairs = kernels::ceil_div(layer.inputs(), 2);
  return pack(layer, "int8 winograd", kernels::ceil_div(pairs * kernels::kBytesOfPair, 4), panel / 2, panel,
              [&](const at::Tensor& matrix, const at::Tensor& /*scales*/) {
                const Ints padding{
                    0, layer.inputs() % 2, 0, 0, 0, round_up(layer.outputs(), panel) - layer.outputs()};
                const at::Tensor taps = at::constant_pad_nd(matrix.reshape({-1, 9, layer.inputs()}), padding);
                return taps.reshape({-1, 2, 9, pairs, 2}).permute({0, 3, 2, 1, 4}).flatten(1);
              });
}

void avoid_saturation(at::Tensor& matrix, at::Tensor& scales, const at::Tensor& groups) {
  const at::Tensor coarsening = coarsening_for(groups);
  matrix = matrix.div(coarsening.unsqueeze(1)).round().to(at::kChar);
  scales = scales.mul(coarsening);
}

Requantizer::Requantizer(kernels::Encoding input, const float* scales, const int32_t* sums, const float* bias,
                         Epilogue epilogue, Matrix out)
    : offsets_(round_up(out.columns, kernels::lanes())),
      scales_(offsets_.size()),
      bias_(offsets_.size()),
      epilogue_(std::move(epilogue)),
      out_(std::move(out)) {
  for (size_t i = 0; i < offsets_.size(); ++i) {
    offsets_[i] = sums != nullptr ? -input.zero_point * sums[i] : 0;
    scales_[i] = input.scale * scales[i];
    bias_[i] = bias != nullptr ? bias[i] : 0;
  }
}

kernels::Requantization Requantizer::at(const Frame& frame) const {
  const kernels::Cells addend = epilogue_.addend != nullptr ? frame.cells(epilogue_.addend_rows) : kernels::Cells();
  return {offsets_.data(), scales_.data(), bias_.data(),   nullptr,
          epilogue_.first, addend,         epilogue_.last, frame.cells(out_)};
}

void add_integer_product(Binder& binder, std::string name, const PackedLayer& layer, const Matrix& in,
                         PatchLayout<uint8_t> patches, const Epilogue& epilogue, const Matrix& out,
                         const std::optional<Matrix>& row_scales) {
  patches.walk.segment_length = round_up(patches.walk.segment_length, 4);
  const PackedIntegers packed = pack_for_gemm(layer, std::ssize(patches.offsets));
  const MatrixDriver driver(kByteKernel, packed.weights, patches.depth(), out.columns);
  Requantizer requantizer(in.encoding, packed.scales, packed.sums, layer.bias(), epilogue, out);
  binder.add_step(driver.work(std::move(name), out.rows), driver.split_in_pieces(binder, out.rows),
                  [driver, patches, in, row_scales, joins_pairs = packed.joins_pairs,
                   requantizer = std::move(requantizer)](const Frame& frame, const Task& task) {
                    kernels::Requantization how = requantizer.at(frame);
                    if (row_scales) how.row_scales = frame.floats(*row_scales).data;
                    driver.run(task.rows, task.columns, [&](Range block, const void* panels) {
                      kernels::gemm(patches.at(frame.bytes(in).data), block, static_cast<const int32_t*>(panels),
                                    task.columns.size(), how.from(block.begin, task.columns.begin), joins_pairs);
                    });
                  });
}

}  // namespace tracefold::runtime
