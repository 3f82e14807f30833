// Between channels first and channels last.
#pragma once

#include "bf16.h"

// `to[column][row] = from[row][column]`.
inline void transpose(Rows from, Index rows, Index columns, Rows to) {
    for_vectors(columns, [&](Index column, int across) {
        for_vectors(rows, [&](Index row, int down) {
            Vec block[kLanes];
            UNROLL for (int i = 0; i < kLanes; ++i) block[i] =
                i < down ? from[row + i].get(column, across) : Vec{};
            transpose(block);
            UNROLL for (int i = 0; i < kLanes; ++i) {
                if (i < across) to[column + i].set(row, block[i], down);
            }
        });
    });
}
