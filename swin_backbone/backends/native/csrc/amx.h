// Intel's matrix unit, for products in bf16. It has eight registers, each of 16 vectors.
#pragma once

#include "packing.h"

constexpr Index kAmxRows = 16;  // a register's rows, and the steps that one instruction takes

// In assembly, as the pairs are. A compiler that has the header has an assembler that knows them.
#if defined(__AVX512F__) && defined(__linux__) && \
    (__has_include(<amxtileintrin.h>) || __has_include(<amxintrin.h>))
#include <sys/syscall.h>
#include <unistd.h>

constexpr bool kMayHaveAmx = true;

// Whether this process may use AMX. Linux lends the registers only to one that has asked.
inline bool has_amx() {
    constexpr int kAskPermission = 0x1023, kTileData = 18;
    static const bool granted =
        has_amx_unit() && syscall(SYS_arch_prctl, kAskPermission, kTileData) == 0;
    return granted;
}

#define AMX(...) asm volatile(__VA_ARGS__ : "memory")
#else
constexpr bool kMayHaveAmx = false;

inline bool has_amx() { return false; }

#define AMX(...) __builtin_trap()
#endif

// The registers belong to this thread for as long as this lives.
class AmxInUse {
  public:
    AmxInUse() { AMX("ldtilecfg %0" : : "m"(kShapes)); }
    ~AmxInUse() { AMX("tilerelease" : :); }
    AmxInUse(const AmxInUse&) = delete;
    AmxInUse& operator=(const AmxInUse&) = delete;

  private:
    struct alignas(64) Shapes {
        std::uint8_t palette[16];
        std::uint16_t row_bytes[16];
        std::uint8_t rows[16];
    };
    static constexpr Shapes kShapes = {
        {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
};

template <int kRegister>
INLINE void amx_load([[maybe_unused]] const float* from, [[maybe_unused]] Index stride) {
    AMX("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(4 * stride), "i"(kRegister));
}

template <int kRegister>
INLINE void amx_store([[maybe_unused]] float* to, [[maybe_unused]] Index stride) {
    AMX("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(4 * stride), "i"(kRegister));
}

template <int kTotal, int kLeft, int kRight>
INLINE void amx_add_product() {
    AMX("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kTotal), "i"(kLeft), "i"(kRight));
}

// Packs up to 16 rows of `a`, which is (rows, depth), a register at a time. The rest is zero.
INLINE void pack_for_amx(View a, Index rows, Index depth, float* to) {
    for (Index k = 0; k < depth; k += 2 * kAmxRows, to += kAmxRows * kLanes) {
        Vec block[kLanes];
        if (a.column_step == 1) {
            UNROLL for (Index i = 0; i < kLanes; ++i) {
                block[i] = i < rows ? steps_along(a.from(i, k).data, depth - k, true) : Vec{};
            }
        } else {
            UNROLL for (Index i = 0; i < kLanes; ++i) {
                const Index at = k + 2 * i;
                block[i] = at < depth ? step_across(a.from(0, at).data, a.column_step, depth - at,
                                                    lanes_of(rows), true)
                                      : Vec{};
            }
            transpose(block);
        }
        UNROLL for (Index i = 0; i < kLanes; ++i) store(to + i * kLanes, block[i]);
    }
}

// out = a b + start, for up to 32 rows and two vectors of columns.
struct AmxProduct {
    const float* a[2];  // packed: the upper rows, and the lower
    const float* b[2];  // in their panels: the left vector, and the right
    Index steps;
    float* out;
    Index out_stride;
    const float* start;
    Index start_stride;
};

// Registers 0 to 3 hold the totals, 4 and 5 hold `a`, and 6 and 7 hold `b`.
template <bool kHasLower, bool kHasRight>
void multiply_whole_registers(const AmxProduct& p) {
    const float *start = p.start, *lower_start = start + kAmxRows * p.start_stride;
    amx_load<0>(start, p.start_stride);
    if (kHasRight) amx_load<1>(start + kLanes, p.start_stride);
    if (kHasLower) amx_load<2>(lower_start, p.start_stride);
    if (kHasLower && kHasRight) amx_load<3>(lower_start + kLanes, p.start_stride);
    for (Index step = 0; step < p.steps; step += kAmxRows) {
        amx_load<4>(p.a[0] + step * kLanes, kLanes);
        amx_load<6>(p.b[0] + step * kTileColumns, kTileColumns);
        amx_add_product<0, 4, 6>();
        if (kHasRight) amx_load<7>(p.b[1] + step * kTileColumns, kTileColumns);
        if (kHasRight) amx_add_product<1, 4, 7>();
        if (kHasLower) amx_load<5>(p.a[1] + step * kLanes, kLanes);
        if (kHasLower) amx_add_product<2, 5, 6>();
        if (kHasLower && kHasRight) amx_add_product<3, 5, 7>();
    }
    float* lower_out = p.out + kAmxRows * p.out_stride;
    amx_store<0>(p.out, p.out_stride);
    if (kHasRight) amx_store<1>(p.out + kLanes, p.out_stride);
    if (kHasLower) amx_store<2>(lower_out, p.out_stride);
    if (kHasLower && kHasRight) amx_store<3>(lower_out + kLanes, p.out_stride);
}

inline void multiply_on_amx(AmxProduct p, Index rows, Index vectors) {
    constexpr Index kWidth = Index{2} * kLanes;
    alignas(64) static constexpr float kZeros[kWidth] = {};
    constexpr std::array kShapes = {
        &multiply_whole_registers<false, false>, &multiply_whole_registers<false, true>,
        &multiply_whole_registers<true, false>, &multiply_whole_registers<true, true>};
    const auto multiply = kShapes[(rows > kAmxRows ? 2 : 0) + vectors - 1];
    if (p.start == nullptr) p.start = kZeros, p.start_stride = 0;
    if (rows % kAmxRows == 0) return multiply(p);

    // A register is read and written whole, so a last few rows go through a copy.
    alignas(64) float spare[2 * kAmxRows * kWidth] = {};
    for (Index row = 0; row < rows; ++row)
        copy(p.start + row * p.start_stride, spare + row * kWidth, vectors * kLanes);
    AmxProduct in_spare = p;
    in_spare.start = in_spare.out = spare;
    in_spare.start_stride = in_spare.out_stride = kWidth;
    multiply(in_spare);
    for (Index row = 0; row < rows; ++row)
        copy(spare + row * kWidth, p.out + row * p.out_stride, vectors * kLanes);
}

// The steps in a panel of that depth. Zeros fill it up to whole registers.
constexpr Index amx_steps(Index depth) { return round_up(steps_of(depth, true), kAmxRows); }

// result = a b + start, for some `rows` of `a`. Calls `finish(rows)` on each run of them.
// `spare` has room for the steps of 2 * kAmxRows rows.
template <class Finish>
void multiply_block_on_amx(View a, Range rows, const Block& b, Result result, float* spare,
                           Finish finish) {
    const Index steps = amx_steps(b.depth), vectors = ceil_div(b.columns.size(), kLanes);
    const auto vector = [&](Index v) {
        return b.first + v / kTileVectors * b.panel_size + v % kTileVectors * kLanes;
    };
    float *upper = spare, *lower = upper + steps * kLanes;
    const AmxInUse in_use;
    for (Index row = rows.begin; row < rows.end; row += 2 * kAmxRows) {
        const Index count = std::min(2 * kAmxRows, rows.end - row);
        pack_for_amx(a.from(row, 0), count, b.depth, upper);
        if (count > kAmxRows)
            pack_for_amx(a.from(row + kAmxRows, 0), count - kAmxRows, b.depth, lower);
        for (Index v = 0; v < vectors; v += 2) {
            const Index at = b.columns.begin + v * kLanes;
            const Index last = std::min(v + 1, vectors - 1);
            const float* start = result.start;
            if (start != nullptr) start += row * result.start_stride + at;
            const AmxProduct product = {.a = {upper, lower},
                                        .b = {vector(v), vector(last)},
                                        .steps = steps,
                                        .out = result.data + row * result.stride + at,
                                        .out_stride = result.stride,
                                        .start = start,
                                        .start_stride = result.start_stride};
            multiply_on_amx(product, count, last - v + 1);
        }
        finish(Range{row, row + count});
    }
}
