// Layer norm, a row at a time.
#pragma once

#include <cmath>

#include "sums.h"

class Norm {
  public:
    Norm(const Call& call, Index width)
        : width_(width),
          eps_(static_cast<float>(call.eps)),
          inverse_width_(1.0F / static_cast<float>(width)),
          weight_(Floats::padded(call.weights.norm_weight, width)),
          bias_(Floats::padded(call.weights.norm_bias, width)),
          grad_weight_(call.grads.norm_weight, 1, width, call.threads),
          grad_bias_(call.grads.norm_bias, 1, width, call.threads) {}

    explicit operator bool() const { return weight_ != nullptr; }

    void begin(const Member& member) const {
        grad_weight_.clear(member.index);
        grad_bias_.clear(member.index);
    }

    // Calls `put(start, vector, count)` along the result.
    template <class Put>
    INLINE void apply(Row x, Put put) const {
        const Statistics of_x = statistics(x);
        const float *weight = weight_, *bias = bias_;
        for_vectors(width_, [&](Index at, int count) {
            put(at, of_x.unit(x.get(at, count)) * load(weight + at) + load(bias + at), count);
        });
    }

    INLINE void apply(Row x, float* y) const {
        apply(x, [&](Index at, Vec value, int /*count*/) { store(y + at, value); });
    }

    // Calls `put` along the gradient of `x`, and adds to this thread's gradients of the weights.
    template <class Put>
    INLINE void backward(Index thread, const float* grad, Row x, Put put) const {
        const Statistics of_x = statistics(x);
        const float* weight = weight_;
        float *grad_weight = grad_weight_.part(thread), *grad_bias = grad_bias_.part(thread);
        Vec total = {}, along = {};
        for_vectors(width_, [&](Index at, int count) {
            const Vec g = load(grad + at, count), unit = of_x.unit(x.get(at, count));
            if (grad_weight != nullptr) add_to(grad_weight + at, g * unit);
            if (grad_bias != nullptr) add_to(grad_bias + at, g);
            total += g * load(weight + at);
            along += g * load(weight + at) * unit;
        });
        const float mean = sum(total) * inverse_width_, mean_along = sum(along) * inverse_width_;
        for_vectors(width_, [&](Index at, int count) {
            const Vec g = load(grad + at, count) * load(weight + at);
            put(at, (g - mean - of_x.unit(x.get(at, count)) * mean_along) * of_x.inverse_deviation,
                count);
        });
    }

    void end(const Member& member) const {
        grad_weight_.gather(member);
        grad_bias_.gather(member);
    }

  private:
    struct Statistics {
        float mean, inverse_deviation;

        INLINE Vec unit(Vec x) const { return (x - mean) * inverse_deviation; }
    };

    INLINE Statistics statistics(Row x) const {
        Vec total = {}, squares = {};
        for_vectors(width_, [&](Index at, int count) { total += x.get(at, count); });
        const float mean = sum(total) * inverse_width_;
        for_vectors(width_, [&](Index at, int count) {
            const Vec centred = first_lanes(x.get(at, count) - mean, count);
            squares += centred * centred;
        });
        return {mean, 1.0F / std::sqrt(sum(squares) * inverse_width_ + eps_)};
    }

    Index width_;
    float eps_, inverse_width_;
    Floats weight_, bias_;
    Sum grad_weight_, grad_bias_;
};
