// Attention for one head in one window, forward and backward, within the first cache.
//
// Logits are (keys, queries) with the queries along the lanes, so softmax needs no step across a
// vector. They are in units of ln 2. The backward pass computes them again.
#pragma once

#include <cmath>

#include "bias.h"
#include "tile.h"

// Where a window's tokens are. All of `Rows` start at the head's first channel.
struct HeadTensors {
    const Index* rows;  // for each position: its row in the tensors below, or kPadded
    Rows qkv, out, grad_out, grad_qkv;
    const float* padding;  // null for zeros
    float* grad_padding;
    float scale;
};

class Head {
  public:
    explicit Head(const Call& call)
        : area_(call.tokens_in_window()),
          lanes_(round_up(area_, kLanes)),
          block_(lanes_ <= 64 ? lanes_ : 48),
          channels_(call.channels),
          width_(call.channels / call.heads),
          is_cosine_(call.weights.temperature != nullptr),
          masked_(static_cast<float>(call.masked) * kLog2E),
          labels_(Floats::zeros(lanes_)),
          inverse_totals_(block_),
          inverse_norms_(2 * area_),
          q_(lanes_, width_),
          k_(area_, width_),
          v_(area_, width_),
          mixed_(block_, width_),
          transposed_(round_up(width_, kLanes), block_),
          weights_(area_, block_),
          bias(area_, lanes_ + kLanes) {
        if (call.is_backward == 0) return;
        grad_out_ = Matrix(lanes_, width_);
        grad_k_ = Matrix(area_, width_);
        grad_v_ = Matrix(area_, width_);
        grad_logits_ = Matrix(area_, block_);
        grad_bias = Matrix(area_, lanes_ + kLanes);
    }

    // Zeroes the lanes beyond the last query, which must hold numbers. Its own thread calls this.
    void begin() const {
        for (const Matrix* matrix : {&q_, &grad_out_}) {
            if (matrix->data != nullptr) std::fill((*matrix)[area_], (*matrix)[lanes_], 0.0F);
        }
        std::fill(bias[0], bias[area_], 0.0F);
    }

    void clear_grad_bias() const { std::fill(grad_bias[0], grad_bias[area_], 0.0F); }

    void enter(const Windows& windows, Index window) {
        has_seam_ = windows.label_regions(window, labels_);
    }

    void forward(const HeadTensors& t) const {
        gather(t);
        for (Index first = 0; first < area_; first += block_) {
            const Index queries = std::min(block_, area_ - first);
            softmax(first, queries, t.scale);
            mix(t, first, queries);
        }
    }

    // Writes `t.grad_qkv`, and `t.out` too if that is given. Returns the gradient of the scale.
    float backward(const HeadTensors& t) const {
        gather(t);
        for (Index i = 0; i < area_; ++i) take(t.grad_out, t.rows[i], 0, nullptr, grad_out_[i]);
        float grad_scale = 0;
        for (Index first = 0; first < area_; first += block_) {
            const Index queries = std::min(block_, area_ - first);
            softmax(first, queries, t.scale);
            if (t.out) mix(t, first, queries);
            softmax_backward(first, queries);
            add_product(weights_, grad_out_, first, queries, grad_v_);
            add_product(grad_logits_, q_, first, queries, grad_k_);
            mix_rows(grad_logits_, k_, queries);
            for (Index i = first; i < first + queries; ++i) {
                if (is_cosine_)
                    grad_scale += through_unit(mixed_[i - first], q_[i], inverse_norms_[i]);
                if (t.rows[i] != kPadded) put(t, i, 0, mixed_[i - first], t.scale);
            }
        }
        for (Index i = 0; i < area_; ++i) {
            if (is_cosine_) through_unit(grad_k_[i], k_[i], inverse_norms_[area_ + i]);
            put(t, i, channels_, grad_k_[i], t.scale);
            put(t, i, 2 * channels_, grad_v_[i], 1.0F);
        }
        return grad_scale;
    }

  private:
    static View view(const Matrix& matrix) { return {matrix.data, matrix.stride, 1}; }

    INLINE void take(Rows from, Index row, Index start, const float* padding, float* to) const {
        if (row == kPadded && padding == nullptr) {
            for (Index at = 0; at < width_; at += kLanes) store(to + at, Vec{});
            return;
        }
        const Row source = (row == kPadded ? Row(padding) : from[row]) + start;
        for_vectors(width_, [&](Index at, int count) { store(to + at, source.get(at, count)); });
    }

    INLINE void put(const HeadTensors& t, Index position, Index start, const float* grad,
                    float factor) const {
        if (const Index row = t.rows[position]; row != kPadded) {
            const Row to = t.grad_qkv[row] + start;
            for_vectors(width_,
                        [&](Index at, int count) { to.set(at, load(grad + at) * factor, count); });
        } else if (t.grad_padding != nullptr) {
            float* to = t.grad_padding + start;
            for_vectors(width_, [&](Index at, int count) {
                store(to + at, load(to + at, count) + load(grad + at) * factor, count);
            });
        }
    }

    void gather(const HeadTensors& t) const {
        // In locals, or each store would make the compiler read them again.
        const Index width = width_, channels = channels_, stride = q_.stride;
        const Rows qkv = t.qkv;
        float *q = q_[0], *k = k_[0], *v = v_[0];
        for (Index i = 0; i < area_; ++i, q += stride, k += stride, v += stride) {
            if (t.rows[i] == kPadded) {
                take(qkv, kPadded, 0, nullptr, q);
                take(qkv, kPadded, channels, t.padding, k);
                take(qkv, kPadded, 2 * channels, t.padding, v);
                continue;
            }
            const Row token = qkv[t.rows[i]];
            for_vectors(width, [=](Index at, int count) {
                store(q + at, token.get(at, count));
                store(k + at, token.get(channels + at, count));
                store(v + at, token.get(2 * channels + at, count));
            });
        }
        if (!is_cosine_) return;
        for (Index i = 0; i < area_; ++i) {
            inverse_norms_[i] = make_unit(q_[i]);
            inverse_norms_[area_ + i] = make_unit(k_[i]);
        }
    }

    INLINE float dot(const float* a, const float* b) const {
        Vec total = {};
        for (Index at = 0; at < width_; at += kLanes) total += load(a + at) * load(b + at);
        return sum(total);
    }

    // Scales `x` to length 1, and returns 1 / |x|. That is 0 for a zero vector: see the reference.
    INLINE float make_unit(float* x) const {
        const float squared = dot(x, x);
        const float inverse = squared <= 1e-24F ? 0.0F : 1.0F / std::sqrt(squared);
        for (Index at = 0; at < width_; at += kLanes) store(x + at, load(x + at) * inverse);
        return inverse;
    }

    // Takes `grad` back through `make_unit`. Returns its part along `unit`, which has no effect.
    INLINE float through_unit(float* grad, const float* unit, float inverse_norm) const {
        const float along = dot(grad, unit);
        for (Index at = 0; at < width_; at += kLanes) {
            store(grad + at, (load(grad + at) - load(unit + at) * along) * inverse_norm);
        }
        return along;
    }

    // Writes a block of rows, times `factor`, as the columns of `transposed_`.
    void transpose_block(const Matrix& rows, Index first, Index count, float factor) const {
        for (Index row = 0; row < count; row += kLanes) {
            for (Index at = 0; at < width_; at += kLanes) {
                Vec block[kLanes];
                UNROLL for (int i = 0; i < kLanes; ++i) block[i] =
                    load(rows[first + row + i] + at) * factor;
                transpose(block);
                float* to = transposed_[at] + row;
                const Index stride = transposed_.stride;
                UNROLL for (Index i = 0; i < kLanes; ++i) store(to + i * stride, block[i]);
            }
        }
    }

    // Leaves the exponentials in `weights_`, and 1 over their sums in `inverse_totals_`.
    void softmax(Index first, Index queries, float scale) const {
        transpose_block(q_, first, queries, scale * kLog2E);
        const Index stride = weights_.stride, keys = area_;
        multiply_small({.a = view(k_),
                        .b = transposed_[0],
                        .b_stride = transposed_.stride,
                        .out = weights_[0],
                        .out_stride = stride,
                        .depth = width_,
                        .start = bias[0] + first,
                        .start_stride = bias.stride},
                       keys, queries);
        for (Index at = 0; at < queries; at += kLanes) {
            float* column = weights_[0] + at;
            if (has_seam_) {
                const Vec own = load(labels_ + first + at), masked = splat(masked_);
                for (Index key = 0; key < keys; ++key) {
                    add_to(column + key * stride, own != labels_[key] ? masked : Vec{});
                }
            }
            Vec peak = load(column + (keys - 1) * stride), other = peak, total = {};
            for (Index key = 0; key + 1 < keys; key += 2) {
                peak = larger(peak, load(column + key * stride));
                other = larger(other, load(column + (key + 1) * stride));
            }
            peak = larger(peak, other);
            for (Index key = 0; key < keys; ++key) {
                const Vec weight = power_of_2(load(column + key * stride) - peak);
                store(column + key * stride, weight);
                total += weight;
            }
            store(inverse_totals_ + at, 1.0F / total);
        }
    }

    // Leaves in `mixed_`, for each query, the sum of `rows` weighted by `by_key` (keys, queries).
    INLINE void mix_rows(const Matrix& by_key, const Matrix& rows, Index queries) const {
        multiply_small({.a = view(by_key).transposed(),
                        .b = rows[0],
                        .b_stride = rows.stride,
                        .out = mixed_[0],
                        .out_stride = mixed_.stride,
                        .depth = area_},
                       queries, width_);
    }

    // Writes a block of queries' results to `t.out`.
    void mix(const HeadTensors& t, Index first, Index queries) const {
        mix_rows(weights_, v_, queries);
        for (Index i = 0; i < queries; ++i) {
            if (t.rows[first + i] == kPadded) continue;
            const Row to = t.out[t.rows[first + i]];
            const float *from = mixed_[i], factor = inverse_totals_[i];
            for_vectors(width_,
                        [&](Index at, int count) { to.set(at, load(from + at) * factor, count); });
        }
    }

    // Makes `weights_` sum to 1, fills `grad_logits_`, and adds that to `grad_bias`.
    void softmax_backward(Index first, Index queries) const {
        transpose_block(grad_out_, first, queries, 1.0F);
        const Index stride = weights_.stride, bias_stride = grad_bias.stride, keys = area_;
        multiply_small({.a = view(v_),
                        .b = transposed_[0],
                        .b_stride = transposed_.stride,
                        .out = grad_logits_[0],
                        .out_stride = stride,
                        .depth = width_},
                       keys, queries);
        for (Index at = 0; at < queries; at += kLanes) {
            float *weights = weights_[0] + at, *grads = grad_logits_[0] + at,
                  *sums = grad_bias[0] + first + at;
            const Vec inverse_total = load(inverse_totals_ + at);
            Vec expected = {};
            for (Index key = 0; key < keys; ++key) {
                expected += load(weights + key * stride) * load(grads + key * stride);
            }
            expected *= inverse_total;
            for (Index key = 0; key < keys; ++key) {
                const Vec weight = load(weights + key * stride) * inverse_total;
                const Vec grad = weight * (load(grads + key * stride) - expected);
                store(weights + key * stride, weight);
                store(grads + key * stride, grad);
                add_to(sums + key * bias_stride, grad);
            }
        }
    }

    // total (+)= by_key (keys, queries) x a block of rows.
    void add_product(const Matrix& by_key, const Matrix& rows, Index first, Index queries,
                     const Matrix& total) const {
        const float* start = first == 0 ? nullptr : total[0];
        multiply_small({.a = view(by_key),
                        .b = rows[first],
                        .b_stride = rows.stride,
                        .out = total[0],
                        .out_stride = total.stride,
                        .depth = queries,
                        .start = start,
                        .start_stride = total.stride},
                       area_, width_);
    }

    Index area_, lanes_;
    Index block_;  // queries at a time
    Index channels_, width_;
    bool is_cosine_, has_seam_ = false;
    float masked_;
    Floats labels_, inverse_totals_, inverse_norms_;
    Matrix q_, k_, v_, mixed_, transposed_, weights_;
    Matrix grad_out_, grad_k_, grad_v_, grad_logits_;

  public:
    Matrix bias, grad_bias;  // (keys, queries)
};
