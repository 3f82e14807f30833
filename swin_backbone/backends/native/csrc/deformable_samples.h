// Where one head of one query samples in deformable attention, and with what weights.
//
// The samples of all levels lie along the lanes. Their places are rounded as torch's `grid_sample`
// and its callers round them, since a new model samples exactly where the gradient jumps.
#pragma once

#include <cmath>
#include <vector>

#include "bordered.h"
#include "functions.h"
#include "memory.h"

// The levels of one head, one after another, each with its border.
struct Levels {
    std::vector<Bordered> maps;
    std::vector<Index> firsts{0};  // each one's first pixel, and at last their number

    explicit Levels(const DeformableAttentionCall& call) {
        for (Index level = 0; level < call.levels; ++level) {
            const Index height = call.sizes[2 * level], width = call.sizes[2 * level + 1];
            maps.push_back(height * width == 0 ? Bordered{} : Bordered{height, width});
            firsts.push_back(firsts.back() + maps.back().pixels());
        }
        if (firsts.back() > INT32_MAX) throw std::bad_alloc();
    }
};

class Samples {
  public:
    Samples(const DeformableAttentionCall& call, const Levels& levels)
        : count(call.levels * call.points), call_(call), vectors_(ceil_div(count, kLanes)) {
        for (Index i = 0; i < count; ++i) {
            const Index level = i / call.points;
            const Bordered& map = levels.maps[level];
            Vector& own = vectors_[i / kLanes];
            own.across[i % kLanes] = static_cast<float>(map.width);
            own.down[i % kLanes] = static_cast<float>(map.height);
            own.pitch[i % kLanes] = static_cast<int>(map.pitch());
            own.border[i % kLanes] = static_cast<int>(levels.firsts[level]);
            own.level[i % kLanes] = static_cast<int>(level);
        }
    }

    struct Vector {
        Vec across, down;  // the level's sides
        Ints pitch, border, level;
        Ints pixel;  // the upper left corner
        Vec weight, right, below;
        Vec step_x, step_y;  // the pixels that a unit of the location moves it by
        Vec shares[4];       // of each corner, row by row
        Vec of_weight;
    };

    INLINE const Vector& operator[](Index index) const { return vectors_[index]; }

    // `row` counts the heads of all queries.
    INLINE void locate(Index query, Index row) {
        read_weights(call_.weights + row * count);
        const float* locations = call_.locations + 2 * row * count;
        for_vectors(count, [&](Index at, int lanes) {
            Vector& v = vectors_[at / kLanes];
            const Vec low = load(locations + 2 * at, lanes_of(Index{2} * lanes));
            const Vec high =
                2 * lanes > kLanes ? load(locations + 2 * at + kLanes, 2 * lanes - kLanes) : Vec{};
            const Vec x = place(v, query, 0, shuffle<EveryOther<0>>(low, high), v.step_x);
            const Vec y = place(v, query, 1, shuffle<EveryOther<1>>(low, high), v.step_y);
            // False for NaN.
            const Ints inside = (x >= -1.0F) & (x < v.across) & (y >= -1.0F) & (y < v.down);
            const Ints left = split(inside != 0 ? x : splat(-1), v.right);
            const Ints top = split(inside != 0 ? y : splat(-2), v.below);
            v.pixel = v.border + (top + 2) * v.pitch + left + 1;
            const Vec lower = v.weight * v.below, upper = v.weight - lower;
            v.shares[1] = upper * v.right;
            v.shares[0] = upper - v.shares[1];
            v.shares[3] = lower * v.right;
            v.shares[2] = lower - v.shares[3];
        });
    }

    // Writes the gradients of the locations and the weights. `products` has, for each of the four
    // corners and each sample, a vector whose sum is that pixel times the result's gradient.
    INLINE void backward(Index row, const float* products) {
        const Index corner = round_up(count, kLanes) * kLanes;
        float* grad_locations = call_.grad_locations + 2 * row * count;
        Vec expected = {};
        for_vectors(count, [&](Index at, int lanes) {
            Vector& v = vectors_[at / kLanes];
            Vec dots[4];
            UNROLL for (Index i = 0; i < 4; ++i) {
                dots[i] = sum_each(products + i * corner + at * kLanes);
            }
            const Vec upper = dots[0] + v.right * (dots[1] - dots[0]);
            const Vec lower = dots[2] + v.right * (dots[3] - dots[2]);
            const Vec along_x = (dots[1] - dots[0]) * (1 - v.below) + (dots[3] - dots[2]) * v.below;
            const Ints inside = v.pixel != v.border;
            const Vec of_x = inside != 0 ? along_x * v.weight * v.step_x : Vec{};
            const Vec of_y = inside != 0 ? (lower - upper) * v.weight * v.step_y : Vec{};
            store(grad_locations + 2 * at, shuffle<Zip<0>>(of_x, of_y), lanes_of(Index{2} * lanes));
            if (2 * lanes > kLanes) {
                store(grad_locations + 2 * at + kLanes, shuffle<Zip<kLanes / 2>>(of_x, of_y),
                      2 * lanes - kLanes);
            }
            v.of_weight = upper + v.below * (lower - upper);
            expected += first_lanes(v.weight * v.of_weight, lanes);
        });
        const float mean = sum(expected);
        for_vectors(count, [&](Index at, int lanes) {
            const Vector& v = vectors_[at / kLanes];
            const Vec grad =
                call_.takes_logits != 0 ? v.weight * (v.of_weight - mean) : v.of_weight;
            store(call_.grad_weights + row * count + at, grad, lanes);
        });
    }

    const Index count;

  private:
    INLINE void read_weights(const float* weights) {
        Vec peak = splat(-INFINITY), total = {};
        for_vectors(count, [&](Index at, int lanes) {
            const Vec given = vectors_[at / kLanes].weight = load(weights + at, lanes);
            peak = larger(first_lanes(given, lanes, peak), peak);
        });
        if (call_.takes_logits == 0) return;
        const float most = largest(peak);
        for_vectors(count, [&](Index at, int lanes) {
            Vec& weight = vectors_[at / kLanes].weight;
            weight = first_lanes(power_of_2((weight - most) * kLog2E), lanes);
            total += weight;
        });
        const float inverse = 1 / sum(total);
        for (Vector& v : vectors_) v.weight *= inverse;
    }

    // One number of each sample's anchor.
    INLINE Vec anchor(const Vector& v, Index query, Index field) const {
        const float* anchors = call_.anchors + query * call_.levels * call_.anchor_width + field;
        Vec values = splat(anchors[v.level[0] * call_.anchor_width]);
        for (int level = v.level[0] + 1; level < call_.levels; ++level)
            values = v.level == level ? splat(anchors[level * call_.anchor_width]) : values;
        return values;
    }

    // From a location along one axis to the place in pixels.
    INLINE Vec place(const Vector& v, Index query, Index axis, Vec location, Vec& step) const {
        const Vec side = axis == 0 ? v.across : v.down;
        step = side;
        if (call_.anchor_width == 2) {
            location = anchor(v, query, axis) + location / side;
            step = splat(1);
        } else if (call_.anchor_width == 4) {
            const Vec box = anchor(v, query, axis + 2);
            const auto points = static_cast<float>(call_.points);
            location = anchor(v, query, axis) + unfused(location / points * box * 0.5F);
            step = side * box * (0.5F / points);
        }
        return (2 * location - 1 + 1) * (side * 0.5F) - 0.5F;
    }

    // Rounds down, and leaves the rest in `fraction`.
    INLINE static Ints split(Vec place, Vec& fraction) {
        Ints whole = __builtin_convertvector(place, Ints);
        whole += place < __builtin_convertvector(whole, Vec);  // true is -1
        fraction = place - __builtin_convertvector(whole, Vec);
        return whole;
    }

    const DeformableAttentionCall& call_;
    std::vector<Vector> vectors_;
};
