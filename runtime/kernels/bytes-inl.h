// What the 8-bit kernels share. Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(TRACEFOLD_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_BYTES_INL_H
#undef TRACEFOLD_BYTES_INL_H
#else
#define TRACEFOLD_BYTES_INL_H
#endif

#include <tracefold/runtime/kernels/cells.h>
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

using SumTag = hn::RebindToSigned<Tag>;
using Sums = hn::Vec<SumTag>;
using ByteTag = hn::Rebind<uint8_t, Tag>;
using PairTag = hn::Repartition<int16_t, Tag>;
using Pairs = hn::Vec<PairTag>;  ///< Two 16-bit integers for each sum.

inline constexpr bool kSumsExactly = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

HWY_INLINE Sums load_sums(const int32_t* from) { return hn::LoadU(SumTag(), from); }
HWY_INLINE void store_sums(Sums sums, int32_t* to) { hn::StoreU(sums, SumTag(), to); }
HWY_INLINE Sums widen(const uint8_t* from) { return hn::PromoteTo(SumTag(), hn::LoadU(ByteTag(), from)); }
HWY_INLINE Vec to_floats(Sums sums) { return hn::ConvertTo(Tag(), sums); }

/// The numbers must lie from 0 to 255.
HWY_INLINE auto narrow(Sums x) { return hn::TruncateTo(ByteTag(), hn::BitCast(hn::RebindToUnsigned<Tag>(), x)); }
HWY_INLINE void put_bytes(Sums x, uint8_t* to, Whole /*access*/) { hn::StoreU(narrow(x), ByteTag(), to); }
HWY_INLINE void put_bytes(Sums x, uint8_t* to, Part access) { hn::StoreN(narrow(x), ByteTag(), to, access.count); }

/// The products of unsigned and signed bytes, added in pairs. Their sums must fit 16 bits.
HWY_INLINE Pairs pairs_of_products(Sums unsigned_bytes, Sums signed_bytes) {
  return hn::SatWidenMulPairwiseAdd(PairTag(), hn::BitCast(hn::Repartition<uint8_t, Tag>(), unsigned_bytes),
                                    hn::BitCast(hn::Repartition<int8_t, Tag>(), signed_bytes));
}

/// Adds to each sum the four products of its unsigned and its signed bytes.
HWY_INLINE Sums add_products(Sums sums, Sums unsigned_bytes, Sums signed_bytes) {
  if constexpr (kSumsExactly) {
    return hn::SumOfMulQuadAccumulate(SumTag(), hn::BitCast(hn::Repartition<uint8_t, Tag>(), unsigned_bytes),
                                      hn::BitCast(hn::Repartition<int8_t, Tag>(), signed_bytes), sums);
  } else {
    return hn::Add(sums, hn::WidenMulPairwiseAdd(SumTag(), pairs_of_products(unsigned_bytes, signed_bytes),
                                                 hn::Set(PairTag(), 1)));
  }
}

template <class Byte>
HWY_INLINE Pairs widen_to_pairs(const Byte* from) {
  return hn::PromoteTo(PairTag(), hn::LoadU(hn::Rebind<Byte, PairTag>(), from));
}

/// Adds to each sum the two products of its pairs. Left to itself, GCC copies the sums from register to register,
/// or adds them in an order that spills.
HWY_INLINE void add_pairs(Sums& sums, Pairs left, Pairs right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
#else
  sums = hn::Add(sums, hn::WidenMulPairwiseAdd(SumTag(), left, right));
#if HWY_ARCH_X86
  asm volatile("" : "+v"(sums.raw));
#endif
#endif
}

/// A requantization with bytes for a result and a clamp for an activation, which runs in registers.
class QuickRequantization {
 public:
  /// For one vector of columns.
  struct Line {
    Vec scale;
    Vec bias;
  };

  static bool takes(const Output& how) {
    return how.out.encoding.has_bytes() && how.row_scales == nullptr && how.first == Activation() &&
           how.last.kind == Activation::Kind::Clamp &&
           (how.addend.data == nullptr || how.addend.encoding.has_bytes());
  }

  HWY_INLINE explicit QuickRequantization(const Output& how)
      : how_(&how), inverse_(1 / how.out.encoding.scale), addend_scale_(how.addend.encoding.scale * inverse_) {
    // With a half added, the conversion's truncation rounds.
    const float origin = static_cast<float>(how.out.encoding.zero_point) + 0.5F;
    const auto bound = [&](float x) TRACEFOLD_INLINE {
      return clamp(splat((x * inverse_) + origin), splat(0), splat(static_cast<float>(how.out.encoding.max)));
    };
    low_ = bound(how.last.min);
    high_ = bound(how.last.max);
    shift_ = origin - (addend_scale_ * static_cast<float>(how.addend.encoding.zero_point));
  }

  HWY_INLINE Line line(int64_t column) const {
    return {hn::Mul(load(how_->scales + column), splat(inverse_)),
            hn::MulAdd(load(how_->bias + column), splat(inverse_), splat(shift_))};
  }

  /// The sums must include their offsets.
  template <bool kHasAddend>
  HWY_INLINE Sums finish(Sums sums, const Line& line, const uint8_t* addend, int64_t column) const {
    Vec x = hn::MulAdd(to_floats(sums), line.scale, line.bias);
    if constexpr (kHasAddend) x = hn::MulAdd(to_floats(widen(addend + column)), splat(addend_scale_), x);
    return hn::ConvertInRangeTo(SumTag(), hn::Min(hn::Max(x, low_), high_));
  }

 private:
  Vec low_;
  Vec high_;
  const Output* how_;
  float inverse_;
  float addend_scale_;
  float shift_;
};

/// Several vectors narrow at little more than the cost of one. `vector` gives each by its number.
template <int kVectors>
HWY_INLINE auto narrow_together(const auto& vector) {
  const auto pair = [&](int first) TRACEFOLD_INLINE {
    return hn::OrderedDemote2To(PairTag(), vector(first), vector(std::min(first + 1, kVectors - 1)));
  };
  if constexpr (kVectors == 1) {
    return narrow(vector(0));
  } else if constexpr (kVectors == 2) {
    return hn::DemoteTo(hn::Rebind<uint8_t, PairTag>(), pair(0));
  } else {
    return hn::OrderedDemote2To(hn::Repartition<uint8_t, Tag>(), pair(0), pair(2));
  }
}

template <bool kHasAddend>
HWY_INLINE void requantize_to_bytes(Rows<const int32_t> sums, const Output& how, int64_t first_row,
                                    int64_t first_column, int64_t rows, int64_t columns) {
  const QuickRequantization quick(how);
  const Rows<uint8_t> out = how.out.bytes().from(first_row, first_column);
  const Rows<uint8_t> addend = how.addend.bytes().from(first_row, first_column);
  // For the vector of columns from `i` on, gives the function that finishes it in one row.
  const auto finisher = [&](int64_t i) TRACEFOLD_INLINE {
    return [=, offset = load_sums(how.offsets + first_column + i), line = quick.line(first_column + i)](int64_t row)
               TRACEFOLD_INLINE {
                 return quick.finish<kHasAddend>(hn::Add(load_sums(sums[row] + i), offset), line, addend[row], i);
               };
  };
  int64_t done = 0;
  for (; done + (2 * kLanes) <= columns; done += 2 * kLanes) {
    const std::array both{finisher(done), finisher(done + kLanes)};
    for (int64_t row = 0; row < rows; ++row)
      hn::StoreU(narrow_together<2>([&](int v) TRACEFOLD_INLINE { return both[v](row); }),
                 hn::Rebind<uint8_t, PairTag>(), out[row] + done);
  }
  for_vectors(columns - done, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    const auto last = finisher(done + i);
    for (int64_t row = 0; row < rows; ++row) put_bytes(last(row), out[row] + done + i, access);
  });
}

/// The most that `requantize_tile` takes: so many rows of so many columns, or as many cells in another shape.
inline constexpr int64_t kMostTileRows = 8;
inline constexpr int64_t kMostTileColumns = 256;

/// Finishes sums, whose rows can be read in whole vectors, as the result's cells from this row and column on.
HWY_INLINE void requantize_tile(Rows<const int32_t> sums, const Output& how, int64_t first_row,
                                int64_t first_column, int64_t rows, int64_t columns) {
  if (QuickRequantization::takes(how)) {
    return how.addend.data != nullptr
               ? requantize_to_bytes<true>(sums, how, first_row, first_column, rows, columns)
               : requantize_to_bytes<false>(sums, how, first_row, first_column, rows, columns);
  }
  const Output here = how.from(first_row, first_column);
  HWY_ALIGN float results[kMostTileRows * kMostTileColumns];
  HWY_ALIGN float addends[kMostTileRows * kMostTileColumns];
  const Rows<float> values = here.out.encoding.has_bytes() ? Rows<float>{results, columns} : here.out.floats();
  for (int64_t row = 0; row < rows; ++row) {
    const Vec row_scale = splat(here.row_scales != nullptr ? here.row_scales[row] : 1);
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec sum = to_floats(hn::Add(load_sums(sums[row] + i), load_sums(here.offsets + i)));
      access.put(hn::MulAdd(sum, hn::Mul(load(here.scales + i), row_scale), load(here.bias + i)), values[row] + i);
    });
  }
  if (here.addend.encoding.has_bytes()) load_cells(here.addend, {addends, columns}, rows, columns);
  const Rows<float> addend =
      here.addend.encoding.has_bytes() ? Rows<float>{addends, columns} : here.addend.floats();
  if (addend.data != nullptr || here.last != Activation())
    finish({here.first, addend, here.last}, values, rows, columns);
  if (here.out.encoding.has_bytes()) store_cells(values, here.out, rows, columns);
}

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
