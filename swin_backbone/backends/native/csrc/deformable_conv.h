// Modulated deformable convolution: each output pixel's samples are a row, and a linear layer for
// each group multiplies it.
//
// The input is first copied with its channels last. In the backward pass the team takes each strip
// together, and a thread adds only to its own rows of the input's gradient, so sums keep one order.
#pragma once

#include <cmath>
#include <numeric>

#include "bordered.h"
#include "linear.h"
#include "transpose.h"

class DeformableConv {
  public:
    explicit DeformableConv(const DeformableConvCall& call)
        : call_(call),
          map_{call.height, call.width},
          taps_(call.kernel_y * call.kernel_x),
          area_(call.out_height * call.out_width),
          inputs_(call.channels / call.groups),
          outputs_(call.outputs / call.groups),
          run_(std::gcd(inputs_, call.channels / call.offset_groups)),
          plan_(call, {.units = call.batch * area_,
                       .unit_rows = 1,
                       .row_values =
                           (call.is_backward != 0 ? 2 : 1) * taps_ * call.channels + call.outputs,
                       .weights = call.outputs * taps_ * inputs_,
                       .needs_team = call.is_backward != 0}),
          x_(call.batch * map_.pixels() * call.channels),
          grad_x_(call.is_backward != 0 ? call.batch * map_.pixels() * call.channels : 0),
          multipliers_(call.threads),
          buffers_(plan_.is_solo ? call.threads : 1) {
        const Index depth = taps_ * inputs_, rows = plan_.most_rows;
        const auto of_group = [](float* whole, Index start) {
            return whole == nullptr ? nullptr : whole + start;
        };
        for (Index first = 0; first < call.outputs; first += outputs_) {
            layers_.push_back({call,
                               plan_,
                               {.weight = call.weight + first * depth,
                                .bias = of_group(call.bias, first),
                                .grad_weight = of_group(call.grad_weight, first * depth),
                                .grad_bias = of_group(call.grad_bias, first),
                                .inputs = depth,
                                .outputs = outputs_,
                                .is_applied = call.is_backward == 0}});
            for (Buffers& buffers : buffers_) {
                buffers.columns.emplace_back(rows, depth);
                buffers.grad_columns.emplace_back(call.is_backward != 0 ? rows : 0, depth);
                buffers.y.emplace_back(rows, outputs_);
            }
        }
        for (Buffers& buffers : buffers_) buffers.samples.resize(rows * call.offset_groups * taps_);
    }

    void run(const Member& member) {
        for (const Linear& layer : layers_) layer.begin(member);
        const Range pixels = member.share(call_.batch * map_.pixels());
        const Index first = pixels.begin * call_.channels, count = pixels.size() * call_.channels;
        std::fill_n(x_ + first, count, 0.0F);
        if (call_.is_backward != 0) std::fill_n(grad_x_ + first, count, 0.0F);
        member.wait();
        for_lines(member, [&](Index planar, Index bordered) {
            transpose(planes(call_.x + planar), call_.channels, call_.width,
                      {x_ + bordered, call_.channels});
        });
        member.wait();
        for_strips(call_, plan_, member, queue_, [&](const Member& team, Range units) {
            const Strip strip = {.team = team,
                                 .thread = member.index,
                                 .units = units,
                                 .first_row = units.begin,
                                 .rows = units.size()};
            Buffers& buffers = buffers_[plan_.is_solo ? member.index : 0];
            if (call_.is_backward != 0) {
                backward(strip, buffers);
            } else {
                forward(strip, buffers);
            }
        });
        if (call_.is_backward == 0) return;
        for (const Linear& layer : layers_) layer.end(member);
        for_lines(member, [&](Index planar, Index bordered) {
            transpose({grad_x_ + bordered, call_.channels}, call_.width, call_.channels,
                      planes(call_.grad_x + planar));
        });
    }

  private:
    struct Sample {
        Index pixel;  // the upper left corner, in the whole batch
        Index line;   // that pixel's; 0 outside the map
        float right, below, mask;
    };

    struct Buffers {
        std::vector<Matrix> columns, grad_columns, y;  // for each group
        std::vector<Sample> samples;                   // (rows, offset groups, taps)
    };

    Rows planes(const float* first) const { return {first, call_.height * call_.width}; }

    // Calls `visit(offset in the call's map, offset in ours)` for this thread's lines of pixels.
    template <class Visit>
    void for_lines(const Member& member, Visit visit) const {
        const Range own = member.share(call_.batch * call_.height);
        for (Index line = own.begin; line < own.end; ++line) {
            const Index image = line / call_.height, y = line % call_.height;
            visit((image * call_.channels * call_.height + y) * call_.width,
                  (image * map_.pixels() + map_.at(y, 0)) * call_.channels);
        }
    }

    // Calls `visit(rows of the strip, image, first pixel)` for those of `rows` in each image.
    template <class Visit>
    INLINE void for_images(const Strip& strip, Range rows, Visit visit) const {
        for (Index row = rows.begin, count = 0; row < rows.end; row += count) {
            const Index unit = strip.first_row + row;
            count = std::min(rows.end - row, area_ - unit % area_);
            visit(Range{row, row + count}, unit / area_, unit % area_);
        }
    }

    // Calls `visit(sample, row, its plane of the mask, its pixel)` for some rows of the strip.
    // A tap's offsets lie side by side, so the rows are the inner loop.
    template <class Visit>
    INLINE void for_samples(const Strip& strip, Range some, Buffers& buffers, Visit visit) const {
        const Index all_taps = call_.offset_groups * taps_;
        for_images(strip, some, [&](Range rows, Index image, Index first) {
            for (Index tap = 0; tap < all_taps; ++tap) {
                for (Index row = rows.begin; row < rows.end; ++row) {
                    visit(buffers.samples[row * all_taps + tap], row, image * all_taps + tap,
                          first + row - rows.begin);
                }
            }
        });
    }

    // Calls `visit(channel, group, column)` for each run of channels that share a tap's offset.
    template <class Visit>
    INLINE void for_runs(Index offset_group, Index tap, Visit visit) const {
        if (run_ == call_.channels) return visit(0, 0, tap * run_);
        const Range own = part_of(call_.channels, offset_group, call_.offset_groups);
        for (Index channel = own.begin; channel < own.end; channel += run_)
            visit(channel, channel / inputs_, tap * inputs_ + channel % inputs_);
    }

    // Calls `visit(sample, channel, group, column)` for all of a row.
    template <class Visit>
    INLINE void along_row(const Buffers& buffers, Index row, Visit visit) const {
        const Sample* sample = &buffers.samples[row * call_.offset_groups * taps_];
        for (Index offset_group = 0; offset_group < call_.offset_groups; ++offset_group) {
            for (Index tap = 0; tap < taps_; ++tap, ++sample) {
                for_runs(offset_group, tap, [&](Index channel, Index group, Index column) {
                    visit(*sample, channel, group, column);
                });
            }
        }
    }

    void locate(const Strip& strip, Range some, Buffers& buffers) const {
        const Index all_taps = call_.offset_groups * taps_;
        for_images(strip, some, [&](Range rows, Index image, Index first) {
            for (Index tap = 0; tap < all_taps; ++tap) {
                const Index top = tap % taps_ / call_.kernel_x * call_.dilation_y - call_.padding_y;
                const Index left = tap % call_.kernel_x * call_.dilation_x - call_.padding_x;
                const Index plane = image * all_taps + tap;
                const float* offsets = call_.offsets + 2 * plane * area_;
                Index y = first / call_.out_width, x = first % call_.out_width;
                for (Index row = rows.begin, pixel = first; row < rows.end; ++row, ++pixel) {
                    buffers.samples[row * all_taps + tap] = sample_at(
                        image, static_cast<float>(top + y * call_.stride_y) + offsets[pixel],
                        static_cast<float>(left + x * call_.stride_x) + offsets[area_ + pixel],
                        call_.mask == nullptr ? 1.0F : call_.mask[plane * area_ + pixel]);
                    if (++x < call_.out_width) continue;
                    x = 0;
                    ++y;
                }
            }
        });
    }

    INLINE Sample sample_at(Index image, float y, float x, float mask) const {
        const bool inside = y >= -1 && y < static_cast<float>(call_.height) && x >= -1 &&
                            x < static_cast<float>(call_.width);  // false for NaN
        if (!inside) return {.pixel = 0, .line = 0, .right = 0, .below = 0, .mask = mask};
        const float top = std::floor(y), left = std::floor(x);
        const auto line = static_cast<Index>(top);
        return {.pixel = image * map_.pixels() + map_.at(line, static_cast<Index>(left)),
                .line = line + 2,
                .right = x - left,
                .below = y - top,
                .mask = mask};
    }

    void fill_columns(const Strip& strip, Range rows, Buffers& buffers) const {
        locate(strip, rows, buffers);
        const Index next = call_.channels, down = map_.pitch() * next, run = run_;
        for (Index row = rows.begin; row < rows.end; ++row) {
            along_row(buffers, row, [&](const Sample& s, Index channel, Index group, Index column) {
                const float* from = x_ + s.pixel * next + channel;
                float* to = buffers.columns[group][row] + column;
                const float lower = s.mask * s.below, upper = s.mask - lower;
                const float shares[] = {upper * (1 - s.right), upper * s.right,
                                        lower * (1 - s.right), lower * s.right};
                for_vectors(run, [&](Index at, int count) {
                    const Vec value = shares[0] * load(from + at, count) +
                                      shares[1] * load(from + next + at, count) +
                                      shares[2] * load(from + down + at, count) +
                                      shares[3] * load(from + down + next + at, count);
                    store(to + at, value, count);
                });
            });
        }
    }

    // Calls `visit(a group's rows of y, the same in the call's result, how many pixels)`.
    template <class Visit>
    INLINE void for_results(const Strip& strip, Range some, Buffers& buffers, Visit visit) const {
        for_images(strip, some, [&](Range rows, Index image, Index first) {
            for (Index group = 0; group < call_.groups; ++group) {
                const Matrix& y = buffers.y[group];
                float* out = call_.out + (image * call_.outputs + group * outputs_) * area_ + first;
                visit(Rows{y[rows.begin], y.stride}, Rows{out, area_}, rows.size());
            }
        });
    }

    void forward(const Strip& strip, Buffers& buffers) {
        const Range own = strip.team.share(strip.rows);
        fill_columns(strip, own, buffers);
        strip.team.wait();
        for (Index i = 0; i < call_.groups; ++i)
            layers_[i].apply(multipliers_[strip.thread], strip, buffers.columns[i], buffers.y[i]);
        strip.team.wait();
        for_results(strip, own, buffers,
                    [&](Rows y, Rows out, Index pixels) { transpose(y, pixels, outputs_, out); });
    }

    void backward(const Strip& strip, Buffers& buffers) {
        const Range own = strip.team.share(strip.rows);
        fill_columns(strip, own, buffers);
        for_results(strip, own, buffers,
                    [&](Rows y, Rows out, Index pixels) { transpose(out, outputs_, pixels, y); });
        strip.team.wait();
        Multiplier& multiplier = multipliers_[strip.thread];
        for (Index i = 0; i < call_.groups; ++i) {
            layers_[i].add_grads(multiplier, strip, buffers.y[i], buffers.columns[i]);
            layers_[i].input_grad(multiplier, strip, buffers.y[i], buffers.grad_columns[i]);
        }
        strip.team.wait();
        write_sample_grads(strip, own, buffers);
        add_input_grads(strip, buffers);
        strip.team.wait();
    }

    void write_sample_grads(const Strip& strip, Range rows, Buffers& buffers) const {
        const Index next = call_.channels, down = map_.pitch() * next, run = run_;
        for_samples(
            strip, rows, buffers, [&](const Sample& s, Index row, Index plane, Index pixel) {
                Vec dots[4] = {};  // of each corner with the gradient
                const auto add = [&](Index channel, Index group, Index column) {
                    const float* from = x_ + s.pixel * next + channel;
                    const float* grad = buffers.grad_columns[group][row] + column;
                    for_vectors(run, [&](Index at, int count) {
                        UNROLL for (Index i = 0; i < 4; ++i) {
                            dots[i] += load(grad + at, count) *
                                       load(from + i / 2 * down + i % 2 * next + at, count);
                        }
                    });
                };
                for_runs(plane / taps_ % call_.offset_groups, plane % taps_, add);
                const Vec upper = dots[0] + s.right * (dots[1] - dots[0]);
                const Vec lower = dots[2] + s.right * (dots[3] - dots[2]);
                const Vec along_x =
                    (dots[1] - dots[0]) * (1 - s.below) + (dots[3] - dots[2]) * s.below;
                call_.grad_offsets[2 * plane * area_ + pixel] = sum(lower - upper) * s.mask;
                call_.grad_offsets[(2 * plane + 1) * area_ + pixel] = sum(along_x) * s.mask;
                if (call_.grad_mask != nullptr)
                    call_.grad_mask[plane * area_ + pixel] = sum(upper + s.below * (lower - upper));
            });
    }

    void add_input_grads(const Strip& strip, const Buffers& buffers) const {
        const Index next = call_.channels, run = run_;
        const auto members = static_cast<unsigned>(strip.team.count);
        for (Index row = 0; row < strip.rows; ++row) {
            along_row(buffers, row, [&](const Sample& s, Index channel, Index group, Index column) {
                const float* grad = buffers.grad_columns[group][row] + column;
                for (Index below = 0; below < 2 && s.line > 0; ++below) {
                    if (static_cast<unsigned>(s.line + below) % members != strip.team.index)
                        continue;
                    float* left = grad_x_ + (s.pixel + below * map_.pitch()) * next + channel;
                    const float share = s.mask * (below == 0 ? 1 - s.below : s.below);
                    const float shares[] = {share * (1 - s.right), share * s.right};
                    for_vectors(run, [&](Index at, int count) {
                        UNROLL for (Index i = 0; i < 2; ++i) {
                            float* to = left + i * next + at;
                            store(to, load(to, count) + shares[i] * load(grad + at, count), count);
                        }
                    });
                }
            });
        }
    }

    const DeformableConvCall& call_;
    Bordered map_;
    Index taps_, area_;
    Index inputs_, outputs_;  // of one group
    Index run_;               // channels that are in one group of either kind
    Plan plan_;
    Floats x_, grad_x_;  // (batch, bordered pixels, channels)
    std::vector<Linear> layers_;
    std::vector<Multiplier> multipliers_;
    std::vector<Buffers> buffers_;
    Queue queue_;
};
