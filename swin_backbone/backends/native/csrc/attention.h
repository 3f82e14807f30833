// Attention over some windows of a map, for all heads.
#pragma once

#include "head.h"
#include "sums.h"

// Whole tensors, by row. The backward pass may write `grad_qkv` over `qkv`.
struct AttentionTensors {
    Rows qkv, out, grad_out, grad_qkv;
    const float* padding;
    float* grad_padding;  // this thread's part
};

// A job is one head of one window. A thread that takes jobs needs (keys, queries) matrices of its
// own, which are large for a large window, so no more threads take part than there are jobs.
class Attention {
  public:
    Attention(const Call& call, Index images)
        : windows(call),
          call_(call),
          workers_(std::clamp<Index>(images * windows.in_image() * call.heads, 1, call.threads)),
          table_(call),
          grad_table_(call.grads.table, table_.offsets(), call.heads, workers_),
          grad_temperature_(call.grads.temperature, 1, call.heads, workers_) {
        for (Index i = 0; i < workers_; ++i) {
            heads_.emplace_back(call);
            spares_.emplace_back(table_.offsets() + kLanes);
        }
    }

    void begin(const Member& member) const {
        if (member.index >= workers_) return;
        heads_[member.index].begin();
        grad_table_.clear(member.index);
        grad_temperature_.clear(member.index);
    }

    // Computes this thread's share of the heads of `some` windows. `rows` has, for each of their
    // positions, its row in `all`.
    void run(const Member& team, Index thread, Range some, const Index* rows,
             const AttentionTensors& all) {
        if (thread >= workers_) return;  // only in a team: solo threads have a window each
        Head& head = heads_[thread];
        const Range jobs =
            part_of(call_.heads * some.size(), team.index, std::min(team.count, workers_));
        for (Index job = jobs.begin; job < jobs.end;) {
            const Index index = job / some.size(),
                        end = std::min((index + 1) * some.size(), jobs.end);
            HeadTensors tensors = of_head(all, index);
            table_.expand(index, head.bias);
            if (call_.is_backward != 0) head.clear_grad_bias();
            float grad_scale = 0;
            for (; job < end; ++job) {
                const Index window = job - index * some.size();
                tensors.rows = rows + window * windows.area();
                head.enter(windows, some.begin + window);
                if (call_.is_backward != 0) {
                    grad_scale += head.backward(tensors);
                } else {
                    head.forward(tensors);
                }
            }
            if (grad_temperature_) grad_temperature_.part(thread)[index] += grad_scale;
            if (grad_table_) {
                table_.fold(index, head.grad_bias, spares_[thread], grad_table_.part(thread),
                            grad_table_.stride());
            }
        }
    }

    void end(const Member& member) const {
        grad_table_.gather(member);
        grad_temperature_.gather(member);
    }

    const Windows windows;

  private:
    HeadTensors of_head(const AttentionTensors& all, Index index) const {
        const Index start = index * (call_.channels / call_.heads);
        const auto from = [&](Rows rows) {
            return rows ? Rows{rows.first + start, rows.stride} : rows;
        };
        const float* temperature = call_.weights.temperature;
        return {
            .rows = nullptr,
            .qkv = from(all.qkv),
            .out = from(all.out),
            .grad_out = from(all.grad_out),
            .grad_qkv = from(all.grad_qkv),
            .padding = all.padding == nullptr ? nullptr : all.padding + start,
            .grad_padding = all.grad_padding == nullptr ? nullptr : all.grad_padding + start,
            .scale = temperature == nullptr ? static_cast<float>(call_.scale) : temperature[index]};
    }

    const Call& call_;
    Index workers_;  // the first threads, which take the jobs
    BiasTable table_;
    Sum grad_table_, grad_temperature_;
    std::vector<Head> heads_;
    std::vector<Floats> spares_;
};

// The step of attention alone, on a map or on windows that are cut already.
inline void attention_step(const Call& call) {
    constexpr Index kWindows = 8;  // at a time: enough to repay expanding a head's bias
    Attention attention(call, call.batch);
    const Windows& windows = attention.windows;
    const Index channels = call.channels, area = windows.area(),
                count = call.batch * windows.in_image();
    const Sum grad_padding(call.grads.padding, 1, 3 * channels, call.threads);
    std::vector<Index> lists(call.threads * kWindows * area);
    const Rows qkv = {{call.x, call.x_is_bf16 != 0}, 3 * channels},
               grad_qkv = {{call.grad_x, call.x_is_bf16 != 0}, 3 * channels};
    const Rows out = {{call.out, call.out_is_bf16 != 0}, channels};

    in_parallel(call, [&](const Member& member) {
        attention.begin(member);
        grad_padding.clear(member.index);
        const AttentionTensors tensors = {.qkv = qkv,
                                          .out = call.is_backward != 0 ? Rows{} : out,
                                          .grad_out = out,
                                          .grad_qkv = grad_qkv,
                                          .padding = call.weights.padding,
                                          .grad_padding = grad_padding.part(member.index)};
        const bool by_head = count < kWindows * member.count;
        const Range own = by_head ? Range{0, count} : member.share(count);
        for (Index first = own.begin; first < own.end; first += kWindows) {
            const Range some = {first, std::min(first + kWindows, own.end)};
            Index *rows = &lists[member.index * kWindows * area], listed = 0;
            for (Index window = some.begin; window < some.end; ++window) {
                const Index image = window / windows.in_image() * call.tokens_in_image();
                windows.for_positions(window, [&](Index token) {
                    rows[listed] = call.is_cut != 0   ? first * area + listed
                                   : token == kPadded ? kPadded
                                                      : image + token;
                    ++listed;
                });
            }
            attention.run(by_head ? member : Member{}, member.index, some, rows, tensors);
        }
        if (call.is_backward == 0) return;
        member.wait();
        attention.end(member);
        grad_padding.gather(member);
    });
}
