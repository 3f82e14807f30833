// A gradient that threads add up apart, and then together in a fixed order.
#pragma once

#include <vector>

#include "memory.h"
#include "team.h"

class Sum {
  public:
    // `target` is (rows, columns), or null. A single part is summed in place where that can be.
    Sum(float* target, Index rows, Index columns, Index parts)
        : target_(target), rows_(rows), columns_(columns), stride_(round_up(columns, kLanes)) {
        if (target == nullptr || (parts == 1 && stride_ == columns)) return;
        for (Index i = 0; i < parts; ++i) parts_.emplace_back(rows * stride_);
    }

    explicit operator bool() const { return target_ != nullptr; }
    Index stride() const { return stride_; }

    // One thread's sum, in rows of whole vectors.
    float* part(Index index) const { return parts_.empty() ? target_ : parts_[index]; }

    void clear(Index index) const {
        if (target_ != nullptr) std::fill_n(part(index), rows_ * stride_, 0.0F);
    }

    // Adds the parts into the target. Every thread calls it, once all have finished their parts.
    void gather(const Member& member) const {
        const Range own = member.share(rows_);
        const Index used = std::min(member.count, static_cast<Index>(parts_.size()));
        if (used == 0) return;
        for (Index row = own.begin; row < own.end; ++row) {
            for_vectors(columns_, [&](Index at, int count) {
                Vec total = {};
                for (Index i = 0; i < used; ++i) total += load(parts_[i] + row * stride_ + at);
                store(target_ + row * columns_ + at, total, count);
            });
        }
    }

  private:
    float* target_;
    Index rows_, columns_, stride_;
    std::vector<Floats> parts_;
};
