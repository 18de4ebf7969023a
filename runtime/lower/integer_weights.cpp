#include <tracefold/runtime/lower/integer_weights.h>

#include <tracefold/runtime/lower/layouts.h>

#include <ATen/ops/constant_pad_nd.h>

namespace tracefold::runtime {
namespace {

using kernels::round_up;

// `make` gives a row of 32-bit words for each output, and may change the matrix and the scales.
PackedIntegers pack(const Builder& builder, const Expr& layer, const std::string& form, int64_t words,
                    int64_t panel, const std::function<at::Tensor(at::Tensor& matrix, at::Tensor& scales)>& make) {
  const IntegerWeight& weight = *builder.weights().integers(layer);
  const int64_t outputs = weight.values.size(0);
  const int64_t padded = round_up(outputs, kernels::lanes());
  const float* block = builder.weights().derived(*layer.operand(1), form, padded * (words + 2), [&](float* memory) {
    at::Tensor matrix = weight.values.movedim(1, -1).reshape({outputs, -1});
    at::Tensor scales = weight.scales;
    pack_panels(make(matrix, scales).contiguous().view(at::kFloat), panel, memory + (2 * padded));
    std::copy_n(scales.const_data_ptr<float>(), outputs, memory);
    std::copy_n(matrix.sum(1, false, at::kInt).const_data_ptr<int32_t>(), outputs,
                reinterpret_cast<int32_t*>(memory + padded));
  });
  return {reinterpret_cast<const int32_t*>(block + (2 * padded)), block,
          reinterpret_cast<const int32_t*>(block + padded)};
}

}  // namespace

PackedIntegers pack_for_gemm(const Builder& builder, const Expr& layer, int64_t segments) {
  const int64_t length = builder.weights().integers(layer)->values[0].numel() / segments;
  return pack(builder, layer, fmt::format("int8 in {} segments", segments), segments * kernels::ceil_div(length, 4),
              kernels::panel_width(), [&](at::Tensor& matrix, at::Tensor& scales) {
                matrix =
                    at::constant_pad_nd(matrix.reshape({-1, segments, length}), {0, round_up(length, 4) - length})
                        .flatten(1);
                if (!kernels::sums_exactly()) avoid_saturation(matrix, scales, /*by_neighbours=*/true);
                return matrix;
              });
}

PackedIntegers pack_for_depthwise(const Builder& builder, const Expr& layer) {
  return pack(builder, layer, "int8 depthwise", builder.weights().integers(layer)->values[0].numel(),
              kernels::lanes(),
              [](const at::Tensor& matrix, const at::Tensor& /*scales*/) { return matrix.to(at::kInt); });
}

void avoid_saturation(at::Tensor& matrix, at::Tensor& scales, bool by_neighbours) {
  const at::Tensor weights = matrix.to(at::kFloat);
  const at::Tensor pairs = by_neighbours ? weights.unflatten(1, {-1, 2}).sum(2) : weights.mul(2);
  const at::Tensor largest = pairs.abs().amax(1);
  const at::Tensor coarsening = largest.div(127).masked_fill(largest.le(128), 1);  // Rounding may add 1.
  matrix = weights.div(coarsening.unsqueeze(1)).round().to(at::kChar);
  scales = scales.mul(coarsening);
}

Requantizer::Requantizer(kernels::Grid input, const float* scales, const int32_t* sums, const float* bias,
                         Epilogue epilogue, View out)
    : epilogue_(std::move(epilogue)), out_(std::move(out)) {
  for (int64_t i = 0; i < round_up(out_.sizes.back(), kernels::lanes()); ++i) {
    offsets_.push_back(-input.zero_point * sums[i]);
    scales_.push_back(input.scale * scales[i]);
    bias_.push_back(bias != nullptr ? bias[i] : 0);
  }
}

kernels::Requantization Requantizer::at(const Frame& frame) const {
  const kernels::Cells addend = epilogue_.addend ? cells_of(frame, *epilogue_.addend) : kernels::Cells();
  return {offsets_.data(), scales_.data(), bias_.data(),   nullptr,
          epilogue_.first, addend,         epilogue_.last, cells_of(frame, out_)};
}

std::vector<View> Requantizer::with(std::vector<View> views) const {
  views.push_back(out_);
  return epilogue_.with(std::move(views));
}

}  // namespace tracefold::runtime
