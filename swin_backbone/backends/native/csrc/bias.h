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
        : area_(call.tokens_in_window()),
          across_(call.table_x),
          offsets_((2 * call.table_z - 1) * (2 * call.table_y - 1) * (2 * across_ - 1)),
          heads_(call.heads),
          by_head_(Floats::zeros(heads_ * offsets_ + kLanes)) {
        for (Index offset = 0; offset < offsets_; ++offset) {
            for (Index head = 0; head < heads_; ++head) {
                by_head_[head * offsets_ + offset] =
                    call.weights.table[offset * heads_ + head] * kLog2E;
            }
        }
        for (Index line = 0; line * across_ < area_; ++line) {
            const Index z = line / call.table_y, y = line % call.table_y;
            lines_.push_back((z * (2 * call.table_y - 1) + y) * (2 * across_ - 1));
        }
    }

    Index offsets() const { return offsets_; }

    // Writes a head's biases, in units of ln 2. A row of `dense` has a vector to spare, which the
    // last run spills into.
    void expand(Index head, const Matrix& dense) const {
        const float* table = by_head_ + head * offsets_;
        for_runs([&](Index key, Index query, Index offset, int /*count*/) {
            store(dense[key] + query, load(table + offset));
        });
    }

    // Adds the gradient of `dense` to that of the table, which is (offsets, heads) in `stride`.
    // `spare` has room for `offsets` and a vector.
    void fold(Index head, const Matrix& dense, float* spare, float* grad, Index stride) const {
        std::fill_n(spare, offsets_ + kLanes, 0.0F);
        for_runs([&](Index key, Index query, Index offset, int count) {
            add_to(spare + offset, first_lanes(load(dense[key] + query), count));
        });
        for (Index offset = 0; offset < offsets_; ++offset)
            grad[offset * stride + head] += spare[offset];
    }

  private:
    // Calls `visit(key, first query, its offset in the table, count)` for each vector of each run.
    template <class Visit>
    INLINE void for_runs(Visit visit) const {
        const Index lines = static_cast<Index>(lines_.size()), across = across_, area = area_;
        for (Index key_x = 0; key_x < across; ++key_x) {
            for (Index key_line = 0; key_line * across + key_x < area; ++key_line) {
                const Index origin = offsets_ / 2 - lines_[key_line] - key_x;
                for (Index line = 0; line < lines; ++line) {
                    const Index first = line * across, offset = origin + lines_[line];
                    for_vectors(std::min(across, area - first), [&](Index x, int count) {
                        visit(key_line * across + key_x, first + x, offset + x, count);
                    });
                }
            }
        }
    }

    Index area_, across_, offsets_, heads_;
    Floats by_head_;
    std::vector<Index> lines_;  // for each line of tokens: its first one's place in the table
};
