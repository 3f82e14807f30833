// Padding, shift and partition as arithmetic: see `geometry.py`.
#pragma once

#include <vector>

#include "vector.h"

constexpr Index kPadded = -1;

struct Axis {
    Index size, shift, windows;
    std::vector<Index> sources;  // for each place in the padded and shifted map, or kPadded

    Axis(Index length, Index window, Index by, bool shifts_first)
        : size(window),
          shift(by),
          windows(ceil_div(length, window)),
          sources(windows * window, kPadded) {
        const Index period = shifts_first ? length : windows * size;
        for (Index place = 0; place < period; ++place) {
            if (const Index source = (place + shift) % period; source < length)
                sources[place] = source;
        }
    }

    Index real_in(Index window) const {
        const auto first = sources.begin() + window * size;
        return size - std::count(first, first + size, kPadded);
    }
};

class Windows {
  public:
    explicit Windows(const Call& call)
        : down(call.height, call.size_y, call.shift_y, call.shifts_first != 0),
          across(call.width, call.size_x, call.shift_x, call.shifts_first != 0),
          width_(call.width),
          starts_(1, 0) {
        for (Index row = 0; row < down.windows; ++row) {
            const Index real = down.real_in(row);
            for (Index column = 0; column < across.windows; ++column) {
                starts_.push_back(starts_.back() + real * across.real_in(column));
            }
        }
    }

    Index area() const { return down.size * across.size; }
    Index in_image() const { return down.windows * across.windows; }

    // The real tokens in all the windows before this one.
    Index rows_before(Index window) const {
        return window / in_image() * starts_.back() + starts_[window % in_image()];
    }

    // Calls `visit(token)` for each position of a window, with its token in the image or kPadded.
    template <class Visit>
    INLINE void for_positions(Index window, Visit visit) const {
        const Index* ys = &down.sources[window / across.windows % down.windows * down.size];
        const Index* xs = &across.sources[window % across.windows * across.size];
        for (Index y = 0; y < down.size; ++y) {
            for (Index x = 0; x < across.size; ++x) {
                visit(ys[y] == kPadded || xs[x] == kPadded ? kPadded : ys[y] * width_ + xs[x]);
            }
        }
    }

    // Labels each position by its side of the shift's seams. False if the window has no seam.
    bool label_regions(Index window, float* labels) const {
        const Index below =
            window / across.windows % down.windows == down.windows - 1 ? down.shift : 0;
        const Index right = window % across.windows == across.windows - 1 ? across.shift : 0;
        if (below == 0 && right == 0) return false;
        for (Index y = 0; y < down.size; ++y) {
            for (Index x = 0; x < across.size; ++x) {
                *labels++ = (y + below >= down.size ? 2.0F : 0.0F) +
                            (x + right >= across.size ? 1.0F : 0.0F);
            }
        }
        return true;
    }

    const Axis down, across;

  private:
    Index width_;
    std::vector<Index> starts_;
};
