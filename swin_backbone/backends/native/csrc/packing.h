// Laying a product's operands out in the order that a tile reads them.
#pragma once

#include <cstring>

#include "team.h"
#include "tile.h"

// A block of a product's right operand, once it is packed.
struct Block {
    const float* first;  // panel
    Index panel_size;
    Index depth;  // in values, and not in steps
    Range columns;
};

// Where a product goes, in rows of whole vectors, and what is added to it.
struct Result {
    float* data;
    Index stride;
    const float* start = nullptr;
    Index start_stride = 0;
};

constexpr Index steps_of(Index depth, bool pairs) { return pairs ? ceil_div(depth, 2) : depth; }

// A vector of steps from a row that runs along the depth, with `left` values to go.
INLINE Vec steps_along(const float* row, Index left, bool pairs) {
    const Vec low = load(row, lanes_of(left));
    if (!pairs) return low;
    return pairs_along(low, left > kLanes ? load(row + kLanes, lanes_of(left - kLanes)) : Vec{});
}

// One step for `count` lanes, from rows that are `stride` apart along the depth.
INLINE Vec step_across(const float* row, Index stride, Index left, int count, bool pairs) {
    const Vec even = load(row, count);
    return pairs ? pairs_between(even, left > 1 ? load(row + stride, count) : Vec{}) : even;
}

// Packs `b`, which is (depth, columns), as panels of (steps, kTileColumns), `panel_size` apart.
template <bool kPairs>
void pack_panels(View b, Index depth, Index columns, float* panels, Index panel_size) {
    constexpr Index kValues = kPairs ? 2 : 1;
    const auto place = [&](Index column, Index k) {
        return panels + column / kTileColumns * panel_size + k / kValues * kTileColumns +
               column % kTileColumns;
    };
    if (b.column_step == 1) {
        for (Index k = 0; k < depth; k += kValues) {
            const float* row = b.from(k, 0).data;
            for_vectors(columns, [&](Index at, int count) {
                store(place(at, k), step_across(row + at, b.row_step, depth - k, count, kPairs));
            });
        }
        return;
    }
    for_vectors(columns, [&](Index at, int count) {
        for (Index k = 0; k < depth; k += kValues * kLanes) {
            Vec block[kLanes];
            UNROLL for (int i = 0; i < kLanes; ++i) {
                block[i] =
                    i < count ? steps_along(b.from(k, at + i).data, depth - k, kPairs) : Vec{};
            }
            transpose(block);
            float* to = place(at, k);
            UNROLL for (Index i = 0; i < kLanes; ++i) {
                if (k + i * kValues < depth) store(to + i * kTileColumns, block[i]);
            }
        }
    });
}

// Packs up to a vector's worth of rows of a transposed `a` as pairs. That is a cache line of each.
INLINE View pack_transposed_pairs(View a, Index rows, Index depth, float* spare) {
    for (Index k = 0; k < depth; k += 2) {
        const float* row = a.data + k * a.column_step;
        __builtin_prefetch(row + kLanes, 0, 2);
        __builtin_prefetch(row + a.column_step + kLanes, 0, 2);
        store(spare + k / 2 * kLanes,
              step_across(row, a.column_step, depth - k, lanes_of(rows), true));
    }
    return {spare, 1, kLanes};
}

// Packs a tile's rows of `a`, which is (rows, depth), as pairs.
INLINE View pack_pairs(View a, Index rows, Index depth, float* spare) {
    const Index stride = round_up(steps_of(depth, true), kLanes);
    for (Index row = 0; row < rows; ++row) {
        for (Index k = 0; k < depth; k += 2 * Index{kLanes}) {
            store(spare + row * stride + k / 2, steps_along(a.from(row, k).data, depth - k, true));
        }
    }
    return {spare, stride, 1};
}

// Packs a whole tile's rows of a transposed `a`, of which it would use a quarter of each line.
INLINE View pack_transposed(View a, Index depth, float* spare) {
    for (Index k = 0; k < depth; ++k) {
        std::memcpy(spare + k * kTileRows, a.data + k * a.column_step, sizeof(float) * kTileRows);
    }
    return {spare, 1, kTileRows};
}
