// bf16: the upper half of a float. Maps may be stored in it, and some processors multiply it.
#pragma once

#include "processor.h"
#include "vector.h"

// Rounds to the nearest bf16, which is left in the upper half of each lane. NaN stays NaN.
INLINE Bits round_to_bf16(Vec value) {
    const Bits bits = reinterpret_cast<Bits>(value);
    const Bits rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : rounded;
}

// A row of a tensor in either type.
struct Row {
    void* data;
    bool is_bf16;

    Row(const float* floats) : data(const_cast<float*>(floats)), is_bf16(false) {}
    Row(void* start, bool bf16) : data(start), is_bf16(bf16) {}

    INLINE Row operator+(Index offset) const {
        return {static_cast<char*>(data) + offset * (is_bf16 ? 2 : 4), is_bf16};
    }

    INLINE Vec get(Index start, int count) const {
        if (!is_bf16) return load(static_cast<float*>(data) + start, count);
        Halves halves = {};
        std::memcpy(&halves, static_cast<std::uint16_t*>(data) + start, std::size_t{2} * count);
#if defined(__AVX512F__)  // GCC would convert in two halves
        const auto wide = _mm512_maskz_cvtepu16_epi32(0xFFFF, reinterpret_cast<__m256i>(halves));
        return reinterpret_cast<Vec>(reinterpret_cast<Bits>(wide) << 16);
#else
        return reinterpret_cast<Vec>(__builtin_convertvector(halves, Bits) << 16);
#endif
    }

    INLINE void set(Index start, Vec value, int count) const {
        if (!is_bf16) return store(static_cast<float*>(data) + start, value, count);
        const Halves halves = __builtin_convertvector(round_to_bf16(value) >> 16, Halves);
        std::memcpy(static_cast<std::uint16_t*>(data) + start, &halves, std::size_t{2} * count);
    }
};

// The rows of a tensor in either type. `Rows{}` stands for a tensor that is absent.
struct Rows {
    Row first{nullptr};
    Index stride = 0;

    INLINE Row operator[](Index row) const { return first + row * stride; }
    explicit operator bool() const { return first.data != nullptr; }
};

INLINE void copy(Row from, Row to, Index length) {
    for_vectors(length, [&](Index at, int count) { to.set(at, from.get(at, count), count); });
}

INLINE void prefetch(Row row, Index length) {
    for (Index at = 0; at < length; at += 16) __builtin_prefetch((row + at).data, 0, 2);
}

// The instructions for pairs are in assembly, so that one library serves processors with and
// without them. It is volatile, or the compiler may move it out of a loop and ahead of the check
// that guards it.
#if defined(__AVX512F__)
constexpr bool kMayHavePairs = true;

// Makes pairs of neighbouring lanes: those in `low`, then those in `high`.
INLINE Vec pairs_along(Vec low, Vec high) {
    Vec pairs;
    asm volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
    return pairs;
}

// Makes a pair of each lane of `even` with that of `odd`.
INLINE Vec pairs_between(Vec even, Vec odd) {
    constexpr Bits kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Bits order = kLane | (kLane + kLanes) << 16;
    return reinterpret_cast<Vec>(_mm512_permutexvar_epi16(
        reinterpret_cast<__m512i>(order), reinterpret_cast<__m512i>(pairs_along(even, odd))));
}

INLINE Vec add_pair_products(Vec total, Vec a, Vec b) {
    asm volatile("vdpbf16ps %1, %2, %0" : "+v"(total) : "v"(a), "v"(b));
    return total;
}
#else
constexpr bool kMayHavePairs = false;

INLINE Vec pairs_along(Vec /*low*/, Vec /*high*/) { __builtin_trap(); }
INLINE Vec pairs_between(Vec /*even*/, Vec /*odd*/) { __builtin_trap(); }
INLINE Vec add_pair_products(Vec /*total*/, Vec /*a*/, Vec /*b*/) { __builtin_trap(); }
#endif
