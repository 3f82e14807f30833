// Which pixels each bin of RoIAlign averages, and with what weights.
//
// A bin is the mean of a grid of bilinear samples. That is separable: a pixel's weight is that of
// its row times that of its column. A tap is one row or column, with all its samples' weights.
#pragma once

#include <cmath>
#include <vector>

#include "team.h"

// A row of `RoiAlignCall::boxes`, in the map's pixels. A reversed box has a negative side.
struct Box {
    float image, x, y, width, height;
};

struct Tap {
    int pixel;  // along the axis
    float weight;
};

// The taps of a list of bins along one axis of the map.
class Taps {
  public:
    struct Bin {
        const Tap *first, *last;

        const Tap* begin() const { return first; }
        const Tap* end() const { return last; }
    };

    // A bin has `samples` along the axis, or for 0 about one to a pixel.
    Taps(Index length, Index bins, Index samples)
        : length_(length), bins_(bins), samples_(samples), weights_(length) {}

    // Appends the bins of the next box. Returns the pixels that they reach.
    Range add_box(float start, float side) {
        const float step = side / bins_;
        const Index samples = samples_ > 0 ? samples_ : static_cast<Index>(std::ceil(step));
        Range reach = kNothing;
        for (Index bin = 0; bin < bins_; ++bin) {
            reach = hull(reach, add_bin(start + rounded(bin * step), step, samples));
        }
        return reach;
    }

    INLINE Bin at(Index box, Index bin) const {
        const Index* starts = &starts_[box * bins_ + bin];
        return {taps_.data() + starts[0], taps_.data() + starts[1]};
    }

    static constexpr Range kNothing = {INT64_MAX, 0};

    static Range hull(Range a, Range b) {
        return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
    }

  private:
    // Keeps a product from being fused with a sum. Samples then lie where mmcv's do, to the bit.
    static float rounded(float product) {
        const volatile float kept = product;
        return kept;
    }

    Range add_bin(float start, float side, Index samples) {
        Range reach = kNothing;
        for (Index sample = 0; sample < samples; ++sample) {
            const float place = start + (sample + 0.5F) * side / samples;
            if (place < -1 || place > length_) continue;  // it counts as zero
            const float within = std::max(place, 0.0F);
            const Index low = std::min(static_cast<Index>(within), length_ - 1);
            const Index high = std::min(low + 1, length_ - 1);
            const float share = high > low ? within - low : 0;
            weights_[low] += 1 - share;
            weights_[high] += share;
            reach = hull(reach, {low, high + 1});
        }
        for (Index pixel = reach.begin; pixel < reach.end; ++pixel) {
            const double weight = std::exchange(weights_[pixel], 0);
            if (weight == 0) continue;
            taps_.push_back({static_cast<int>(pixel), static_cast<float>(weight / samples)});
        }
        starts_.push_back(static_cast<Index>(taps_.size()));
        return reach;
    }

    Index length_, bins_, samples_;
    std::vector<double> weights_;  // of each pixel, while a bin is added
    std::vector<Tap> taps_;
    std::vector<Index> starts_{0};  // in `taps_`, of each bin
};
