// The innermost product: a tile of the result stays in registers while its depth goes by.
#pragma once

#include <array>

#include "bf16.h"

constexpr int kTileVectors = 3, kTileRows = kRegisters / 4;
constexpr Index kTileColumns = Index{kTileVectors} * kLanes;

// Any matrix: an entry is at `data[row * row_step + column * column_step]`.
struct View {
    const float* data;
    Index row_step, column_step;

    INLINE View from(Index row, Index column) const {
        return {data + row * row_step + column * column_step, row_step, column_step};
    }
    INLINE View transposed() const { return {data, column_step, row_step}; }
};

// out = a b + start. All but `a` have rows of whole vectors.
struct Product {
    View a;
    const float* b;
    Index b_stride;
    float* out;
    Index out_stride;
    Index depth;
    const float* start = nullptr;
    Index start_stride = 0;  // 0 for a bias
};

template <bool kPairs, int kRows, int kVectors>
void multiply_tile(const Product& p) {
    Vec totals[kRows][kVectors] = {};
    const float* a[kRows];
    UNROLL for (Index r = 0; r < kRows; ++r) a[r] = p.a.data + r * p.a.row_step;
    const float* b = p.b;
    const Index a_step = p.a.column_step, b_stride = p.b_stride;
    for (Index at = 0, end = p.depth * a_step; at != end; at += a_step, b += b_stride) {
        Vec right[kVectors];
        UNROLL for (Index v = 0; v < kVectors; ++v) right[v] = load(b + v * kLanes);
        UNROLL for (int r = 0; r < kRows; ++r) {
            const Vec left = splat(a[r][at]);
            UNROLL for (int v = 0; v < kVectors; ++v) {
                totals[r][v] = kPairs ? add_pair_products(totals[r][v], left, right[v])
                                      : totals[r][v] + left * right[v];
            }
            // These compilers would load the next rows' values early, and spill totals for them.
#if defined(__clang__) || defined(__aarch64__)
            UNROLL for (int v = 0; v < kVectors; ++v) totals[r][v] = unfused(totals[r][v]);
#endif
        }
    }
    const float* start = p.start;
    float* out = p.out;
    const Index start_stride = p.start_stride, out_stride = p.out_stride;
    UNROLL for (Index r = 0; r < kRows; ++r) {
        UNROLL for (Index v = 0; v < kVectors; ++v) {
            if (start != nullptr) totals[r][v] += load(start + r * start_stride + v * kLanes);
            store(out + r * out_stride + v * kLanes, totals[r][v]);
        }
    }
}

template <bool kPairs, std::size_t... kShape>
constexpr auto tiles_by_shape(std::index_sequence<kShape...> /*shapes*/) {
    return std::array{
        &multiply_tile<kPairs, kShape / kTileVectors + 1, kShape % kTileVectors + 1>...};
}

template <bool kPairs = false>
INLINE void multiply_tile(const Product& p, Index rows, Index vectors) {
    using Shapes = std::make_index_sequence<std::size_t{kTileRows} * kTileVectors>;
    static constexpr auto kTiles = tiles_by_shape<kPairs>(Shapes{});
    kTiles[(rows - 1) * kTileVectors + vectors - 1](p);
}

// Multiplies operands that fit the first cache. Tiles are of even sizes, since a thin one is slow.
INLINE void multiply_small(const Product& p, Index rows, Index columns) {
    // In 32 bits, which divide several times as fast.
    const auto even_part = [](Index left, int most) {
        const auto count = static_cast<unsigned>(left), parts = (count + most - 1) / most;
        return Index{(count + parts - 1) / parts};
    };
    const Index vectors = ceil_div(columns, kLanes), down = even_part(rows, kTileRows);
    for (Index v = 0, across = 0; v < vectors; v += across) {
        across = even_part(vectors - v, kTileVectors);
        for (Index row = 0; row < rows; row += down) {
            Product tile = p;
            tile.a = p.a.from(row, 0);
            tile.b += v * kLanes;
            tile.out += row * p.out_stride + v * kLanes;
            if (p.start != nullptr) tile.start += row * p.start_stride + v * kLanes;
            multiply_tile(tile, std::min(down, rows - row), across);
        }
    }
}
