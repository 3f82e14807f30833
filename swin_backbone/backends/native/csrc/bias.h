// Between the table of position biases and one head's dense (keys, queries) matrix.
//
// For one key, a row of queries reads a run of the table, so both ways copy runs.
#pragma once

#include "functions.h"
#include "memory.h"
#include "windows.h"

class BiasTable {
  public:
    explicit BiasTable(const Call& call)
        : down_(call.size_y),
          across_(call.size_x),
          offsets_((2 * down_ - 1) * (2 * across_ - 1)),
          heads_(call.heads),
          by_head_(Floats::zeros(heads_ * offsets_ + kLanes)) {
        for (Index offset = 0; offset < offsets_; ++offset) {
            for (Index head = 0; head < heads_; ++head) {
                by_head_[head * offsets_ + offset] =
                    call.weights.table[offset * heads_ + head] * kLog2E;
            }
        }
    }

    Index offsets() const { return offsets_; }

    // Writes a head's biases, in units of ln 2. A row of `dense` has a vector to spare, which the
    // last run spills into.
    void expand(Index head, const Matrix& dense) const {
        const float* table = by_head_ + head * offsets_;
        for_runs([&](Index key, Index query, Index offset) {
            for (Index x = 0; x < across_; x += kLanes)
                store(dense[key] + query + x, load(table + offset + x));
        });
    }

    // Adds the gradient of `dense` to that of the table, which is (offsets, heads) in `stride`.
    // `spare` has room for `offsets` and a vector.
    void fold(Index head, const Matrix& dense, float* spare, float* grad, Index stride) const {
        // For each dy and each key's column, the sum over the keys' rows stays in a register.
        std::fill_n(spare, offsets_ + kLanes, 0.0F);
        for (Index key_x = 0; key_x < across_; ++key_x) {
            for (Index dy = 1 - down_; dy < down_; ++dy) {
                for_vectors(across_, [&](Index x, int count) {
                    Vec total = {};
                    for (Index y = std::max<Index>(-dy, 0); y < down_ - std::max<Index>(dy, 0);
                         ++y) {
                        total += load(dense[y * across_ + key_x] + (y + dy) * across_ + x);
                    }
                    add_to(spare + offset_of(dy, -key_x) + x, first_lanes(total, count));
                });
            }
        }
        for (Index offset = 0; offset < offsets_; ++offset)
            grad[offset * stride + head] += spare[offset];
    }

  private:
    Index offset_of(Index dy, Index dx) const {
        return (dy + down_ - 1) * (2 * across_ - 1) + dx + across_ - 1;
    }

    template <class Visit>
    INLINE void for_runs(Visit visit) const {
        for (Index key_y = 0; key_y < down_; ++key_y) {
            for (Index key_x = 0; key_x < across_; ++key_x) {
                for (Index y = 0; y < down_; ++y) {
                    visit(key_y * across_ + key_x, y * across_, offset_of(y - key_y, -key_x));
                }
            }
        }
    }

    Index down_, across_, offsets_, heads_;
    Floats by_head_;
};
