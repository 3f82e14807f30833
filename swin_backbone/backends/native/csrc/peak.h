// For the benchmark: multiply-adds on registers alone, which no real work can outrun.
#pragma once

#include "amx.h"
#include "team.h"

// Each of these returns how many multiply-adds it has made.

template <bool kPairs>
Index multiply_in_vectors(Index rounds) {
    constexpr int kChains = kRegisters * 3 / 4;  // enough to hide the latency of each
    Vec totals[kChains] = {};
    const Vec a = unfused(splat(1.0F)), b = unfused(splat(0.5F));
    for (Index round = 0; round < rounds; ++round) {
        UNROLL for (int i = 0; i < kChains; ++i) {
            totals[i] = unfused(kPairs ? add_pair_products(totals[i], a, b) : totals[i] + a * b);
        }
    }
    return rounds * kChains * kLanes * (kPairs ? 2 : 1);
}

inline Index multiply_in_amx(Index rounds) {
    const AmxInUse in_use;  // which sets every register to zero
    for (Index round = 0; round < rounds; ++round) {
        amx_add_product<0, 4, 6>();
        amx_add_product<1, 4, 7>();
        amx_add_product<2, 5, 6>();
        amx_add_product<3, 5, 7>();
    }
    return rounds * 4 * kAmxRows * kLanes * 2 * kAmxRows;
}

// Makes at least `call.multiply_adds`, with the instructions that the products use for its type.
inline void peak_step(const PeakCall& call) {
    constexpr Index kRounds = 4096;
    std::atomic<Index> done{0};
    in_parallel(call, [&](const Member& /*member*/) {
        while (done < call.multiply_adds) {
            if (call.is_bf16 != 0 && has_amx()) {
                done += multiply_in_amx(kRounds / 8);
            } else if (call.is_bf16 != 0 && has_pairs()) {
                done += multiply_in_vectors<kMayHavePairs>(kRounds);
            } else {
                done += multiply_in_vectors<false>(kRounds);
            }
        }
    });
}
