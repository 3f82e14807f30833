// Multi-scale deformable attention, and its gradients.
//
// A job is one head of one image. It copies that head's values, so that a row of pixels is one run
// of memory, and sums their gradients in a buffer of its own. Where threads outnumber the heads, a
// head's queries are cut into parts, whose sums are added in order.
#pragma once

#include <array>

#include "channels.h"
#include "deformable_samples.h"
#include "team.h"

class DeformableAttention {
  public:
    explicit DeformableAttention(const DeformableAttentionCall& call)
        : call_(call),
          levels_(call),
          stride_(round_up(call.width, 16)),
          heads_(call.batch * call.heads),
          parts_(std::clamp<Index>(call.threads / heads_, 1, ceil_div(call.queries, 256))) {
        const Index values = levels_.firsts.back() * stride_;
        const Index products = 4 * round_up(call.levels * call.points, kLanes) * kLanes;
        for (Index i = 0; i < std::min(call.threads, heads_ * parts_); ++i) {
            workers_.push_back({.samples = {call, levels_},
                                .value = Floats(values),
                                .grad_value = Floats(call.is_backward != 0 ? values : 0),
                                .products = Floats::zeros(products)});
        }
    }

    void run(const Member& member) {
        if (member.index < heads_ * parts_) {
            queue_.drain(heads_ * parts_, [&](Index job) {
                run_job(job, workers_[parts_ > 1 ? job : member.index]);
                if (call_.is_backward != 0 && parts_ == 1) write_grad_value(job, member.index);
            });
        }
        if (call_.is_backward == 0 || parts_ == 1) return;
        member.wait();
        const Range own = member.share(heads_);
        for (Index head = own.begin; head < own.end; ++head) write_grad_value(head, head * parts_);
    }

  private:
    struct Worker {
        Samples samples;
        Floats value, grad_value, products;
    };

    // Calls `visit(offset in the call's value, offset in a worker's)` for each pixel of a head.
    template <class Visit>
    INLINE void for_pixels(Index head, Visit visit) const {
        for (Index level = 0; level < call_.levels; ++level) {
            const Bordered& map = levels_.maps[level];
            Index pixel = head / call_.heads * call_.pixels + call_.starts[level];
            for (Index y = 0; y < map.height; ++y) {
                for (Index x = 0; x < map.width; ++x, ++pixel) {
                    visit((pixel * call_.heads + head % call_.heads) * call_.width,
                          (levels_.firsts[level] + map.at(y, x)) * stride_);
                }
            }
        }
    }

    // Asks for the row that a later turn of a loop will read: a head's rows lie far apart.
    INLINE void look_ahead(const float* row, Index length) const {
        constexpr Index kAhead = 8;
        const auto ahead =
            reinterpret_cast<std::uintptr_t>(row) + 4 * kAhead * call_.heads * length;
        for (Index at = 0; at < length; at += 16)  // NOLINTNEXTLINE(performance-no-int-to-ptr)
            __builtin_prefetch(reinterpret_cast<const void*>(ahead + 4 * at));
    }

    void run_job(Index job, Worker& worker) const {
        const Index head = job / parts_, values = levels_.firsts.back() * stride_;
        std::fill_n(&worker.value[0], values, 0.0F);
        std::fill_n(&worker.grad_value[0], call_.is_backward != 0 ? values : 0, 0.0F);
        for_pixels(head, [&](Index from, Index to) {
            look_ahead(call_.value + from, call_.width);
            copy(call_.value + from, worker.value + to, call_.width);
        });
        const Range own = part_of(call_.queries, job % parts_, parts_);
        const Index first = head / call_.heads * call_.queries, count = worker.samples.count;
        for (Index query = first + own.begin; query < first + own.end; ++query) {
            const Index row = query * call_.heads + head % call_.heads;
            look_ahead(call_.locations + 2 * row * count, 2 * count);
            look_ahead(call_.weights + row * count, count);
            look_ahead(call_.out + row * call_.width, call_.width);
            worker.samples.locate(query, row);
            for (Index at = 0; at < stride_; at += 32) {
                if (at + 32 <= stride_) {
                    take_channels<32 / kLanes>(worker, row, at);
                } else {
                    take_channels<16 / kLanes>(worker, row, at);
                }
            }
            if (call_.is_backward != 0) worker.samples.backward(row, worker.products);
        }
    }

    template <int kVectors>
    INLINE void take_channels(const Worker& worker, Index row, Index first) const {
        float* out = call_.out + row * call_.width + first;
        if (call_.is_backward != 0) {
            spread<kVectors>(worker, first, out);
        } else {
            gather<kVectors>(worker, first, out);
        }
    }

    // Calls `visit(sample, its vector, its lane, the offsets of its four corners)`.
    template <class Visit>
    __attribute__((flatten)) INLINE void for_samples(const Samples& samples, Visit visit) const {
        const Index stride = stride_, count = samples.count;
        for (Index at = 0; at < count; at += kLanes) {
            const Samples::Vector& v = samples[at / kLanes];
            for (Index lane = 0; lane < std::min<Index>(kLanes, count - at); ++lane) {
                const Index upper = read_lane(v.pixel, lane) * stride,
                            lower = upper + read_lane(v.pitch, lane) * stride;
                visit(at + lane, v, lane, std::array{upper, upper + stride, lower, lower + stride});
            }
        }
    }

    template <int kVectors>
    INLINE void gather(const Worker& worker, Index first, float* out) const {
        using Pixel = Channels<Vec, kVectors>;
        const float* value = worker.value + first;
        Pixel totals[2] = {};  // two, so that a sum need not wait for the one before
        for_samples(worker.samples, [&](Index, const auto& v, Index lane, const auto& corners) {
            UNROLL for (Index i = 0; i < 4; ++i) {
                totals[i % 2] = totals[i % 2].plus(read_lane(v.shares[i], lane),
                                                   Pixel::at(value + corners[i], 0));
            }
        });
        UNROLL for (Index i = 0; i < kVectors; ++i) {
            const int lanes = lanes_of(call_.width - first - i * kLanes);
            if (lanes > 0) store(out + i * kLanes, totals[0].parts[i] + totals[1].parts[i], lanes);
        }
    }

    template <int kVectors>
    INLINE void spread(const Worker& worker, Index first, const float* grad_out) const {
        using Pixel = Channels<Vec, kVectors>;
        Pixel grad = {};
        UNROLL for (Index i = 0; i < kVectors; ++i) {
            const int lanes = lanes_of(call_.width - first - i * kLanes);
            if (lanes > 0) grad.parts[i] = load(grad_out + i * kLanes, lanes);
        }
        const float* value = worker.value + first;
        float *grad_value = worker.grad_value + first, *products = worker.products;
        const Index corner = round_up(worker.samples.count, kLanes) * kLanes;
        for_samples(worker.samples, [&](Index at, const auto& v, Index lane, const auto& corners) {
            float* product = products + at * kLanes;
            Vec totals[4];
            UNROLL for (Index i = 0; i < 4; ++i) {
                const Pixel pixel = Pixel::at(value + corners[i], 0);
                Vec total = pixel.parts[0] * grad.parts[0];
                UNROLL for (Index k = 1; k < kVectors; ++k) total += pixel.parts[k] * grad.parts[k];
                totals[i] = total;
            }
            if (first != 0) {
                UNROLL for (Index i = 0; i < 4; ++i) totals[i] += load(product + i * corner);
            }
            UNROLL for (Index i = 0; i < 4; ++i) store(product + i * corner, totals[i]);
            UNROLL for (Index i = 0; i < 4;
                        i += 2) {  // both loads first, so neither awaits a store
                float *left = grad_value + corners[i], *right = grad_value + corners[i + 1];
                const Pixel a = Pixel::at(left, 0), b = Pixel::at(right, 0);
                a.plus(read_lane(v.shares[i], lane), grad).put(left, 0);
                b.plus(read_lane(v.shares[i + 1], lane), grad).put(right, 0);
            }
        });
    }

    // Adds the sums of a head's parts, from the worker `first` on, to the zeros of the gradient.
    void write_grad_value(Index head, Index first) const {
        for (Index part = first; part < first + parts_; ++part) {
            const float* sums = workers_[part].grad_value;
            for_pixels(head, [&](Index to, Index from) {
                float* grad = call_.grad_value + to;
                look_ahead(grad, call_.width);
                for_vectors(call_.width, [&](Index at, int count) {
                    store(grad + at, load(grad + at, count) + load(sums + from + at), count);
                });
            });
        }
    }

    const DeformableAttentionCall& call_;
    Levels levels_;
    Index stride_;         // of a pixel in a worker's buffers
    Index heads_, parts_;  // in the whole batch; of one head's queries
    std::vector<Worker> workers_;
    Queue queue_;
};
