// The optional instructions for bf16 that this processor has. Both sets need AVX-512.
#pragma once

#if defined(__AVX512F__)
#include <cpuid.h>

struct Features {
    unsigned a = 0, b = 0, c = 0, d = 0;

    explicit Features(unsigned page) { __get_cpuid_count(7, page, &a, &b, &c, &d); }
};

// AVX512-BF16, which multiplies pairs of bf16 in vector registers.
inline bool has_pairs() {
    static const bool has = Features(0).a >= 1 && (Features(1).a & 1U << 5) != 0;
    return has;
}

inline bool has_amx_unit() { return has_pairs() && (Features(0).d & 1U << 22) != 0; }
#else
inline bool has_pairs() { return false; }
inline bool has_amx_unit() { return false; }
#endif
