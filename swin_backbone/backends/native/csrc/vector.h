// One vector of floats, as wide as the instructions that this copy of the library is built for.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "call.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
#error "the kernels need AVX2, AVX-512 or NEON"
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

constexpr Index ceil_div(Index length, Index size) { return (length + size - 1) / size; }
constexpr Index round_up(Index length, Index size) { return ceil_div(length, size) * size; }

INLINE Vec splat(float value) { return value - Vec{}; }

INLINE Vec load(const float* from) {
    Vec value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(float* to, Vec value) { std::memcpy(to, &value, sizeof value); }

// The first `count` lanes. The others are zero, and their memory is not touched.
INLINE Vec load(const float* from, int count) {
    if (count == kLanes) return load(from);
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
    return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
    const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes));
#else
    float lanes[kLanes] = {};
    std::memcpy(lanes, from, sizeof(float) * count);
    return load(lanes);
#endif
}

INLINE void store(float* to, Vec value, int count) {
    if (count == kLanes) return store(to, value);
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
    _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), value);
#else
    float lanes[kLanes];
    store(lanes, value);
    int done = 0;
    UNROLL for (int piece = kLanes / 2; piece > 0; piece /= 2) {  // AMD's masked store is slower
        if ((count & piece) == 0) continue;
        std::memcpy(to + done, lanes + done, sizeof(float) * piece);
        done += piece;
    }
#endif
}

// One lane of a vector in memory. For `vector[lane]`, clang would copy it all to the stack first.
template <class Vector>
INLINE auto read_lane(const Vector& vector, Index lane) {
    auto value = vector[0];
    std::memcpy(&value, reinterpret_cast<const char*>(&vector) + lane * sizeof value, sizeof value);
    return value;
}

INLINE void add_to(float* to, Vec value) { store(to, load(to) + value); }

// Calls `body(start, count)` for each vector of a row. All but the last are whole.
template <class Body>
__attribute__((flatten)) INLINE void for_vectors(Index length, Body body) {
    Index start = 0;
    for (; start + kLanes <= length; start += kLanes) body(start, kLanes);
    if (start < length) body(start, static_cast<int>(length - start));
}

template <class Lane, std::size_t... kIndex>
INLINE Vec shuffle(Vec a, Vec b, std::index_sequence<kIndex...> /*lanes*/) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, Lane::at(kIndex)...);
#else
    return __builtin_shuffle(a, b, Bits{Lane::at(kIndex)...});
#endif
}

// Lane i of the result is lane `Lane::at(i)` of a and b, side by side.
template <class Lane>
INLINE Vec shuffle(Vec a, Vec b) {
    return shuffle<Lane>(a, b, std::make_index_sequence<kLanes>{});
}

template <unsigned kDistance>
struct Across {
    static constexpr unsigned at(unsigned lane) { return lane ^ kDistance; }
};

template <unsigned kStart>
struct Zip {
    static constexpr unsigned at(unsigned lane) { return kStart + lane / 2 + lane % 2 * kLanes; }
};

template <unsigned kStart>
struct EveryOther {
    static constexpr unsigned at(unsigned lane) { return kStart + 2 * lane; }
};

// Lane i of the result is the sum of the i-th of kLanes vectors that follow each other in memory.
template <int kCount = kLanes>
INLINE Vec sum_each(const float* vectors) {
    if constexpr (kCount == 1) {
        return load(vectors);
    } else {
        const Vec a = sum_each<kCount / 2>(vectors);
        const Vec b = sum_each<kCount / 2>(vectors + Index{kCount} / 2 * kLanes);
        return shuffle<EveryOther<0>>(a, b) + shuffle<EveryOther<1>>(a, b);
    }
}

template <unsigned kDistance = kLanes / 2>
INLINE float sum(Vec value) {
    if constexpr (kDistance == 0) {
        return value[0];
    } else {
        return sum<kDistance / 2>(value + shuffle<Across<kDistance>>(value, value));
    }
}

INLINE void transpose(Vec (&rows)[kLanes]) {
    UNROLL for (int round = 1; round < kLanes; round *= 2) {
        Vec zipped[kLanes];
        UNROLL for (Index i = 0; i < kLanes / 2; ++i) {
            zipped[2 * i] = shuffle<Zip<0>>(rows[i], rows[i + kLanes / 2]);
            zipped[2 * i + 1] = shuffle<Zip<kLanes / 2>>(rows[i], rows[i + kLanes / 2]);
        }
        UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
    }
}

// `b` if either is NaN.
INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

template <unsigned kDistance = kLanes / 2>
INLINE float largest(Vec value) {
    if constexpr (kDistance == 0) {
        return value[0];
    } else {
        return largest<kDistance / 2>(larger(value, shuffle<Across<kDistance>>(value, value)));
    }
}

// Keeps a product from being fused with the sum that it goes into, where torch would round it.
INLINE Vec unfused(Vec product) {
#if defined(__x86_64__)
    asm volatile("" : "+v"(product));
#else
    asm volatile("" : "+w"(product));
#endif
    return product;
}

// How many lanes of a vector are in use, where `left` values are to go.
INLINE int lanes_of(Index left) { return static_cast<int>(std::clamp<Index>(left, 0, kLanes)); }

// `others` in the lanes from `count` on.
INLINE Vec first_lanes(Vec value, int count, Vec others = Vec{}) {
    if (count == kLanes) return value;
    constexpr float kIndex[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(kIndex) < static_cast<float>(count) ? value : others;
}
