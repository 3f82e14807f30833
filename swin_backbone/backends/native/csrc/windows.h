// Padding, shift and partition as arithmetic: see `geometry.py`.
#pragma once

#include <array>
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

    const Index* sources_of(Index window) const { return &sources[window * size]; }

    Index real_in(Index window) const {
        return size - std::count(sources_of(window), sources_of(window) + size, kPadded);
    }

    // The first place in a window that lies beyond the shift's seam; `size` if none does.
    Index seam_in(Index window) const { return window == windows - 1 ? size - shift : size; }
};

class Windows {
  public:
    explicit Windows(const Call& call)
        : call_(call),
          deep_(call.slices, call.size_z, call.shift_z, call.shifts_first != 0),
          down_(call.height, call.size_y, call.shift_y, call.shifts_first != 0),
          across_(call.width, call.size_x, call.shift_x, call.shifts_first != 0),
          starts_(1, 0) {
        for (Index slice = 0; slice < deep_.windows; ++slice) {
            for (Index row = 0; row < down_.windows; ++row) {
                const Index real = deep_.real_in(slice) * down_.real_in(row);
                for (Index column = 0; column < across_.windows; ++column)
                    starts_.push_back(starts_.back() + real * across_.real_in(column));
            }
        }
    }

    Index area() const { return call_.tokens_in_window(); }
    Index in_image() const { return deep_.windows * down_.windows * across_.windows; }

    // The real tokens in all the windows before this one.
    Index rows_before(Index window) const {
        return window / in_image() * starts_.back() + starts_[window % in_image()];
    }

    // Calls `visit(token)` for each position of a window, with its token in the image or kPadded.
    template <class Visit>
    INLINE void for_positions(Index window, Visit visit) const {
        const auto [slice, row, column] = place_of(window);
        const Index *zs = deep_.sources_of(slice), *ys = down_.sources_of(row),
                    *xs = across_.sources_of(column);
        for (Index z = 0; z < deep_.size; ++z) {
            for (Index y = 0; y < down_.size; ++y) {
                const bool is_padded = zs[z] == kPadded || ys[y] == kPadded;
                const Index first = (zs[z] * call_.height + ys[y]) * call_.width;
                for (Index x = 0; x < across_.size; ++x)
                    visit(is_padded || xs[x] == kPadded ? kPadded : first + xs[x]);
            }
        }
    }

    // Labels each position by its side of the shift's seams. False if the window has no seam.
    bool label_regions(Index window, float* labels) const {
        const auto [slice, row, column] = place_of(window);
        const Index behind = deep_.seam_in(slice), below = down_.seam_in(row),
                    right = across_.seam_in(column);
        if (behind * below * right == area()) return false;
        for (Index z = 0; z < deep_.size; ++z) {
            for (Index y = 0; y < down_.size; ++y) {
                const float line = (z >= behind ? 4.0F : 0.0F) + (y >= below ? 2.0F : 0.0F);
                for (Index x = 0; x < across_.size; ++x)
                    *labels++ = line + (x >= right ? 1.0F : 0.0F);
            }
        }
        return true;
    }

  private:
    // A window's index along each axis. Those of a batch are numbered on from image to image.
    std::array<Index, 3> place_of(Index window) const {
        const Index line = window / across_.windows;
        return {line / down_.windows % deep_.windows, line % down_.windows,
                window % across_.windows};
    }

    const Call& call_;
    Axis deep_, down_, across_;
    std::vector<Index> starts_;
};
