// Linear layers and dense convolutions on bytes.

#include <tracefold/runtime/lower/integer_rules.h>
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/parallel.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;

// `row_scales` go with an input that was quantized row by row.
void add_product(Builder& builder, const std::string& kernel, const View& in, const std::optional<View>& row_scales,
                 kernels::PatchesOf<uint8_t> patches, const Ints& offsets, const int32_t* panels,
                 const Requantizer& requantizer) {
  constexpr int64_t kBlockBytes = 96 << 10;
  constexpr int64_t kLeastRowsOfCost = 8;  // With fewer, loading the weights takes the time.
  const int64_t rows = requantizer.out().sizes[0];
  const int64_t columns = requantizer.out().sizes[1];
  const int64_t depth = patches.segment_length * std::ssize(offsets);
  const int64_t block_rows = std::clamp<int64_t>(kBlockBytes / (depth + columns) / kernels::kTileRows, 11,
                                                 kernels::kMostGemmRows / kernels::kTileRows) *
                             kernels::kTileRows;
  const int64_t tasks =
      builder.tasks_for(static_cast<double>(std::max(rows, kLeastRowsOfCost) * columns * (depth + 32)) /
                        static_cast<double>(8 * kernels::lanes()));
  const int64_t row_parts = choose_row_parts(rows, columns, tasks);
  builder.add_step(kernel, 2.0 * static_cast<double>(rows * columns * depth),
                   requantizer.with({in, row_scales.value_or(in)}), [=](Frame& frame) {
                     kernels::PatchesOf<uint8_t> a = patches;
                     a.origin = cells_of(frame, in).bytes().data;
                     a.segment_offsets = offsets;
                     kernels::Requantization how = requantizer.at(frame);
                     if (row_scales) how.row_scales = frame[*row_scales];
                     parallel(tasks, [&](int64_t task) {
                       const Range own = Range{0, rows}.part(task % row_parts, row_parts, kernels::kTileRows);
                       const Range span =
                           Range{0, columns}.part(task / row_parts, tasks / row_parts, kernels::panel_width());
                       const int64_t blocks = kernels::ceil_div(own.size(), block_rows);
                       for (int64_t i = 0; i < blocks; ++i) {
                         const Range block = own.part(i, blocks, kernels::kTileRows);
                         kernels::gemm(a, block, panels + (span.begin * depth / 4), span.size(),
                                       how.from(block.begin, span.begin));
                       }
                     });
                   });
}

// Returns the bytes and their scales.
std::pair<View, View> quantize_by_row(Builder& builder, const View& matrix) {
  const View bytes = builder.allocate(matrix.sizes, {0, 1}, kernels::Grid{1, 128});
  const View scales = builder.allocate({matrix.sizes[0]}, {0});
  builder.add_step("quantize rows", 0, {matrix, bytes, scales},
                   [=, tasks = builder.tasks_for(static_cast<double>(matrix.numel()) / 2)](Frame& frame) {
                     parallel(tasks, [&](int64_t task) {
                       const Range rows = Range{0, matrix.sizes[0]}.part(task, tasks);
                       kernels::quantize_rows(rows_of(frame, matrix).from(rows.begin),
                                              cells_of(frame, bytes).bytes().from(rows.begin),
                                              frame[scales] + rows.begin, rows.size(), matrix.sizes[1]);
                     });
                   });
  return {bytes, scales};
}

}  // namespace

bool lower_integer_linear(Builder& builder, Parts& parts, const View& x) {
  const Expr& layer = *parts.next();
  if (!packing_of(layer) || x.rank() == 0 || x.sizes.back() != layer.operand(1)->tensor().size(1)) return false;
  parts.advance();
  Ints sizes = x.sizes;
  sizes.back() = layer.operand(1)->tensor().size(0);
  Epilogue epilogue = Epilogue::take(builder, parts, sizes, Operands::MayBeBytes);
  if (epilogue.addend) epilogue.addend = as_matrix(builder, *epilogue.addend);

  View in = as_matrix(builder, x);
  std::optional<View> row_scales;
  if (!in.grid.has_bytes()) std::tie(in, row_scales) = quantize_by_row(builder, in);
  const View out = builder.allocate(sizes, row_major(x.rank()), grid_wanted_for(parts.result()));
  builder.bind(parts.result(), out);
  const PackedIntegers packed = pack_for_gemm(builder, layer, 1);
  add_product(
      builder, "int8 gemm", in, row_scales, {nullptr, in.strides[0], kernels::round_up(in.sizes[1], 4)}, {0},
      packed.weights,
      {in.grid, packed.scales, packed.sums, padded_bias(builder, layer), epilogue, as_matrix(builder, out)});
  return true;
}

void add_integer_convolution(Builder& builder, const Stage& stage, const View& in, const View& out) {
  auto [patches, offsets] = stage.patches<uint8_t>(in.strides.front());
  patches.segment_length = kernels::round_up(patches.segment_length, 4);
  const PackedIntegers packed = pack_for_gemm(builder, *stage.expr, std::ssize(offsets));
  add_product(builder, "int8 " + stage.name(), in, std::nullopt, patches, offsets, packed.weights,
              {in.grid, packed.scales, packed.sums, padded_bias(builder, *stage.expr), stage.epilogue, out});
}

}  // namespace tracefold::runtime
