#include <tracefold/runtime/lower/product.h>

#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>
#include <tracefold/runtime/parallel.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::kTileRows;
using kernels::Range;

// Small weights stay in the second-level cache, so a block can be small enough for the first. Large ones come from
// further away for each block, so it is as large as the second-level cache allows.
int64_t choose_block_rows(int64_t depth, int64_t columns) {
  constexpr int64_t kSmallWeights = 32 << 10;
  constexpr int64_t kSmallBlock = 4 << 10;
  constexpr int64_t kLargeBlock = 56 << 10;
  const bool is_small = depth * columns <= kSmallWeights;
  const int64_t rows = is_small ? kSmallBlock / (depth + columns) : kLargeBlock / depth;
  return std::clamp(rows / kTileRows * kTileRows, (is_small ? 4 : 11) * kTileRows, kernels::kMostGemmRows);
}

}  // namespace

// Each task pays for its multiply-adds, and for bringing its share of both operands into its cache.
int64_t choose_row_parts(int64_t rows, int64_t columns, int64_t tasks) {
  constexpr int64_t kCostOfLoad = 16;
  const int64_t panel = kernels::panel_width();
  int64_t best = tasks;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t parts = tasks; parts > 0; --parts) {
    if (tasks % parts != 0) continue;
    const int64_t height = ceil_div(rows, parts);
    const int64_t width = std::min(columns, ceil_div(ceil_div(columns, panel), tasks / parts) * panel);
    const int64_t cost = (height * width) + (kCostOfLoad * (height + width));
    if (cost < least) std::tie(best, least) = std::pair(parts, cost);
  }
  return best;
}

const float* padded_bias(const Builder& builder, const Expr& layer) {
  const Value& bias = *layer.operand(2);
  const int64_t count = layer.operand(1)->tensor().size(0);
  return builder.weights().derived(
      bias, fmt::format("bias {}", count), kernels::round_up(count, kernels::lanes()), [&](float* padded) {
        if (!bias.is_none()) std::copy_n(bias.tensor().contiguous().const_data_ptr<float>(), count, padded);
      });
}

const float* padded_zeros(const Builder& builder, const Expr& layer, int64_t count) {
  return builder.weights().derived(*layer.operand(1), "zeros", kernels::round_up(count, kernels::lanes()),
                                   [](float* /*zeros*/) {});
}

Product::Product(const Builder& builder, const Expr& layer, const kernels::Patches& patches, Ints offsets)
    : panels_(builder.weights().packed(layer)),
      bias_(padded_bias(builder, layer)),
      columns_(layer.operand(1)->tensor().size(0)),
      patches_(patches),
      offsets_(std::move(offsets)),
      block_rows_(choose_block_rows(depth(), columns_)) {}

void Product::set_prologue(const kernels::Formula& formula, std::vector<View> operands, int64_t rows_of_image) {
  prologue_ = formula;
  prologue_operands_ = std::move(operands);
  rows_of_image_ = rows_of_image;
}

void Product::load_block(const Frame& frame, kernels::Rows<const float> in, Range pixels, float* block) const {
  for (int64_t done = 0; done < pixels.size();) {
    const int64_t image = (pixels.begin + done) / rows_of_image_;
    const int64_t count = std::min(pixels.end, (image + 1) * rows_of_image_) - pixels.begin - done;
    std::array<kernels::Operand, 3> operands{{{in.from(done)}}};
    for (size_t i = 0; i < prologue_operands_.size(); ++i) {
      operands.at(i + 1) = {{rows_of(frame, prologue_operands_[i])[image], 0},
                            prologue_operands_[i].strides.back() == 0};
    }
    kernels::apply(prologue_.value_or(kernels::Formula()), operands, {block + (done * depth()), depth()}, count,
                   depth());
    done += count;
  }
}

void Product::compute(const Frame& frame, const Operands& operands, Range columns) const {
  const int64_t blocks = ceil_div(operands.rows.size(), block_rows_);
  for (int64_t block = 0; block < blocks && columns.size() > 0; ++block) {
    Range rows = operands.rows.part(block, blocks, kTileRows);
    const int64_t done = rows.begin - operands.rows.begin;
    kernels::Patches patches = patches_;
    patches.origin = operands.in;
    patches.segment_offsets = offsets_;
    if (prologue_) {
      const int64_t first = operands.first_pixel + done;
      load_block(frame, {operands.in + (rows.begin * patches.pixel_step), patches.pixel_step},
                 {first, first + rows.size()}, operands.scratch);
      patches = {operands.scratch, depth(), depth()};
      rows = {0, rows.size()};
    }
    kernels::gemm(patches, rows, panels_ + (columns.begin * depth()), columns.size(), bias_ + columns.begin,
                  operands.epilogue.from(done, columns.begin), operands.out.from(done, columns.begin));
  }
}

void Product::compute_all(const Frame& frame, const float* in, int64_t rows, const kernels::Epilogue& epilogue,
                          kernels::Rows<float> out, kernels::Rows<float> scratch, int64_t tasks) const {
  const int64_t row_parts = choose_row_parts(rows, columns_, tasks);
  parallel(tasks, [&](int64_t task) {
    const Range own = Range{0, rows}.part(task % row_parts, row_parts);
    compute(frame, {in, own, own.begin, epilogue.from(own.begin), out.from(own.begin), scratch.from(task).data},
            Range{0, columns_}.part(task / row_parts, tasks / row_parts, kernels::panel_width()));
  });
}

void Product::add_step(Builder& builder, const std::string& kernel, const View& in, const Epilogue& epilogue,
                       const View& out) const {
  constexpr int64_t kLeastRowsOfCost = 8;  // With fewer, loading the weights takes the time.
  const int64_t rows = out.sizes.front();
  const int64_t tasks =
      builder.tasks_for(flops(std::max(rows, kLeastRowsOfCost)) / static_cast<double>(4 * kernels::lanes()));
  const View scratch = builder.allocate({tasks, scratch_floats()}, {0, 1});
  std::vector<View> views = epilogue.with(prologue_operands_);
  views.insert(views.end(), {in, out, scratch});
  builder.add_step(kernel, flops(rows), views, [=, product = *this](Frame& frame) {
    product.compute_all(frame, frame[in], rows, epilogue.at(frame), rows_of(frame, out), rows_of(frame, scratch),
                        tasks);
  });
}

bool lower_linear(Builder& builder, Parts& parts) {
  const Expr& layer = *parts.next();
  const auto x =
      layer.op() == Op::Linear && packing_of(layer) ? builder.float_view(*layer.operand(0)) : std::nullopt;
  if (!x || x->rank() == 0 || x->sizes.back() != layer.operand(1)->tensor().size(1)) return false;
  parts.advance();
  Ints sizes = x->sizes;
  sizes.back() = layer.operand(1)->tensor().size(0);
  Epilogue epilogue = Epilogue::take(builder, parts, sizes);
  if (epilogue.addend) epilogue.addend = as_matrix(builder, *epilogue.addend);
  const View in = as_matrix(builder, *x);
  const View out = builder.allocate(sizes, row_major(x->rank()));
  builder.bind(parts.result(), out);
  Product(builder, layer, {nullptr, in.strides[0], in.sizes[1]})
      .add_step(builder, "gemm", in, epilogue, as_matrix(builder, out));
  return true;
}

}  // namespace tracefold::runtime
