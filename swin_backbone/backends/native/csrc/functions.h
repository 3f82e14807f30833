// The exponential and the activations. NaN goes through all, and infinity gives what torch gives.
#pragma once

#include "vector.h"

constexpr float kLog2E = 1.4426950408889634F;

// 2^x for x <= 0, within 2e-7 of itself; 0 below 2^-126.
INLINE Vec power_of_2(Vec x) {
#if defined(__AVX512F__)
    const Vec f = _mm512_maskz_reduce_ps(0xFFFF, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
#else
    constexpr float kRounder = 12582912.0F + 127;  // leaves an exponent in the lowest bits
    x = larger(splat(-126.75F), x);
    const Vec rounded = x - 0.5F + kRounder;
    const Vec f = x - (rounded - kRounder);
#endif
    // A minimax fit of 2^f from 0 to 1.
    Vec p = f * 0.001867142F + 0.009017005F;
    p = p * f + 0.05579993F;
    p = p * f + 0.24016444F;
    p = p * f + 0.6931513F;
    p = p * f + 1.0F;
#if defined(__AVX512F__)
    return _mm512_maskz_scalef_ps(0xFFFF, p, x);
#else
    return p * reinterpret_cast<Vec>(reinterpret_cast<Bits>(rounded) << 23);
#endif
}

// The normal distribution function, within 1e-7.
INLINE Vec normal_cdf(Vec x) {
    // A minimax fit of log2 of the tail beyond |x|. It falls for ever, so x needs no bound.
    const Vec a = reinterpret_cast<Vec>(reinterpret_cast<Bits>(x) & 0x7FFFFFFF);
    Vec p = a * -2.33494597e-06F + 3.37377789e-05F;
    p = p * a - 0.000161293653F;
    p = p * a - 0.000191703993F;
    p = p * a + 0.00712686574F;
    p = p * a - 0.0525336135F;
    p = p * a - 0.459198281F;
    p = p * a - 1.15110604F;
    const Vec tail = power_of_2(p * a - 1.0F);
    return x < 0.0F ? tail : 1.0F - tail;
}

INLINE Vec normal_density(Vec x) { return power_of_2(x * x * (-0.5F * kLog2E) - 1.32574806F); }

INLINE Vec relu(Vec x) { return larger(Vec{}, x); }
