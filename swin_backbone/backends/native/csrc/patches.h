// The stem and the merges: each patch is gathered into a row, normalised and multiplied.
#pragma once

#include "linear.h"
#include "norm.h"

class Patches {
  public:
    explicit Patches(const Call& call)
        : call_(call),
          rows_(ceil_div(call.height, call.size_y)),
          columns_(ceil_div(call.width, call.size_x)),
          inputs_(call.size_y * call.size_x * call.channels),
          plan_(call, {.units = call.batch * rows_ * columns_,
                       .unit_rows = 1,
                       .row_values = (call.is_backward != 0 ? 2 : 1) * (inputs_ + call.inner),
                       .weights = inputs_ * call.inner}),
          norm_(call, call.norm_place == kAfterLayers ? call.inner : inputs_),
          is_before_(norm_ && call.norm_place == kBeforeLayers),
          is_after_(norm_ && call.norm_place == kAfterLayers),
          linear_(
              call, plan_,
              Linear::first_of(call, inputs_, /*is_applied=*/call.is_backward == 0 || is_after_)),
          out_{{call.out, call.out_is_bf16 != 0}, call.inner},
          multipliers_(call.threads) {
        for (Index i = 0; i < (plan_.is_solo ? call.threads : 1); ++i) {
            const Index rows = plan_.most_rows, backward_rows = call.is_backward != 0 ? rows : 0;
            buffers_.push_back({.normed = {rows, inputs_},
                                .y = {rows, call.inner},
                                .gathered = {backward_rows, inputs_},
                                .grad_y = {backward_rows, call.inner}});
        }
    }

    void run(const Member& member) {
        norm_.begin(member);
        linear_.begin(member);
        if (plan_.packs_ahead) member.wait();
        for_strips(call_, plan_, member, queue_, [&](const Member& team, Range units) {
            const Strip strip = {.team = team,
                                 .thread = member.index,
                                 .units = units,
                                 .first_row = units.begin,
                                 .rows = units.size()};
            const Buffers& buffers = buffers_[plan_.is_solo ? member.index : 0];
            if (call_.is_backward != 0) {
                backward(strip, multipliers_[member.index], buffers);
            } else {
                forward(strip, multipliers_[member.index], buffers);
            }
        });
        if (call_.is_backward == 0) return;
        member.wait();
        norm_.end(member);
        linear_.end(member);
    }

  private:
    struct Buffers {
        Matrix normed, y, gathered, grad_y;
    };

    // Calls `visit(place in the row, offset in x)` for each value of a patch that is in the map.
    template <class Visit>
    INLINE void for_values(Index patch, Visit visit) const {
        const Index top = patch / columns_ % rows_ * call_.size_y,
                    left = patch % columns_ * call_.size_x;
        const Index down = std::min(call_.size_y, call_.height - top),
                    across = std::min(call_.size_x, call_.width - left);
        const Index first = patch / (rows_ * columns_) * call_.stride_batch,
                    channels = call_.channels;
        const bool is_last = call_.channels_last != 0;
        const Index place_step = is_last ? 1 : call_.size_y * call_.size_x,
                    step = call_.stride_channel;
        for (Index y = 0; y < down; ++y) {
            for (Index x = 0; x < across; ++x) {
                const Index place =
                    is_last ? (x * call_.size_y + y) * channels : y * call_.size_x + x;
                const Index offset =
                    first + (top + y) * call_.stride_y + (left + x) * call_.stride_x;
                for (Index c = 0; c < channels; ++c)
                    visit(place + c * place_step, offset + c * step);
            }
        }
    }

    // Gathers a whole patch of a merge by vectors, with the four pixels' channels interleaved.
    // Returns false for any other patch.
    bool gather_merge(Index patch, float* row) const {
        const Index top = patch / columns_ % rows_ * 2, left = patch % columns_ * 2;
        const bool is_merge = call_.size_y == 2 && call_.size_x == 2 && call_.channels_last == 0 &&
                              call_.stride_channel == 1 && call_.channels % kLanes == 0;
        if (!is_merge || top + 2 > call_.height || left + 2 > call_.width) return false;
        const Index down = call_.stride_y, across = call_.stride_x;
        const Row x =
            Row(call_.x, call_.x_is_bf16 != 0) +
            (patch / (rows_ * columns_) * call_.stride_batch + top * down + left * across);
        using Low = Zip<0>;
        using High = Zip<kLanes / 2>;
        const auto put = [](float* to, Vec lefts, Vec rights) {
            store(to, shuffle<Low>(lefts, rights));
            store(to + kLanes, shuffle<High>(lefts, rights));
        };
        for (Index at = 0; at < call_.channels; at += kLanes) {
            const Vec a = x.get(at, kLanes), b = x.get(at + across, kLanes);
            const Vec c = x.get(at + down, kLanes), d = x.get(at + down + across, kLanes);
            put(row + 4 * at, shuffle<Low>(a, c), shuffle<Low>(b, d));
            put(row + 4 * at + Index{2} * kLanes, shuffle<High>(a, c), shuffle<High>(b, d));
        }
        return true;
    }

    // Gathers a whole patch of an image in fp32, four pixels at a time. False for any other patch.
    bool gather_image(Index patch, float* row) const {
        const Index top = patch / columns_ % rows_ * 4, left = patch % columns_ * 4;
        const bool is_stem = call_.size_y == 4 && call_.size_x == 4 && call_.channels_last == 0 &&
                             call_.stride_x == 1 && call_.x_is_bf16 == 0;
        if (!is_stem || top + 4 > call_.height || left + 4 > call_.width) return false;
        const Index down = call_.stride_y, channels = call_.channels;
        const float* x = static_cast<const float*>(call_.x) +
                         patch / (rows_ * columns_) * call_.stride_batch + top * down + left;
        for (Index c = 0; c < channels; ++c, x += call_.stride_channel) {
            for (Index y = 0; y < 4; ++y, row += 4) std::memcpy(row, x + y * down, 4 * sizeof *x);
        }
        return true;
    }

    void gather(Index patch, float* row) const {
        if (gather_merge(patch, row) || gather_image(patch, row)) return;
        for (Index at = 0; at < inputs_; at += kLanes) store(row + at, Vec{});
        if (call_.x_is_bf16 == 0) {
            const auto* x = static_cast<const float*>(call_.x);
            return for_values(patch, [&](Index place, Index offset) { row[place] = x[offset]; });
        }
        const auto* x = static_cast<const std::uint16_t*>(call_.x);
        for_values(patch, [&](Index place, Index offset) {
            const std::uint32_t bits = std::uint32_t{x[offset]} << 16;
            std::memcpy(row + place, &bits, sizeof bits);
        });
    }

    // Writes a patch's gradient into `grad_x`, which has the strides of `x`.
    void scatter(Index patch, float* row) const {
        if (call_.x_is_bf16 == 0) {
            auto* grad_x = static_cast<float*>(call_.grad_x);
            return for_values(patch,
                              [&](Index place, Index offset) { grad_x[offset] = row[place]; });
        }
        for (Index at = 0; at < inputs_; at += kLanes)
            store(row + at, reinterpret_cast<Vec>(round_to_bf16(load(row + at))));
        auto* grad_x = static_cast<std::uint16_t*>(call_.grad_x);
        for_values(patch, [&](Index place, Index offset) {
            std::uint32_t bits = 0;
            std::memcpy(&bits, row + place, sizeof bits);
            grad_x[offset] = static_cast<std::uint16_t>(bits >> 16);
        });
    }

    void forward(const Strip& strip, Multiplier& multiplier, const Buffers& buffers) const {
        const Range own = strip.team.share(strip.rows);
        const Matrix &normed = buffers.normed, &y = buffers.y;
        for (Index row = own.begin; row < own.end; ++row)
            gather(strip.first_row + row, normed[row]);
        if (is_before_) {
            for (Index row = own.begin; row < own.end; ++row) norm_.apply(normed[row], normed[row]);
        }
        strip.team.wait();
        linear_.apply(multiplier, strip, normed, y);
        strip.team.wait();
        for (Index row = own.begin; row < own.end; ++row) {
            const Row out = out_[strip.first_row + row];
            if (is_after_) {
                norm_.apply(y[row],
                            [&](Index at, Vec value, int count) { out.set(at, value, count); });
            } else {
                copy(y[row], out, call_.inner);
            }
        }
    }

    // The forward pass saves nothing, so a norm that comes last has its input computed again.
    void backward(const Strip& strip, Multiplier& multiplier, const Buffers& buffers) const {
        const Range own = strip.team.share(strip.rows);
        const Matrix &normed = buffers.normed, &grad_y = buffers.grad_y;
        const Matrix& gathered = is_before_ ? buffers.gathered : normed;
        const auto in_place = [](float* row) {
            return [=](Index at, Vec value, int /*count*/) { store(row + at, value); };
        };
        for (Index row = own.begin; row < own.end; ++row) {
            gather(strip.first_row + row, gathered[row]);
            copy(out_[strip.first_row + row], grad_y[row], call_.inner);
        }
        if (is_before_) {
            for (Index row = own.begin; row < own.end; ++row)
                norm_.apply(gathered[row], normed[row]);
        }
        strip.team.wait();
        if (is_after_) {
            linear_.apply(multiplier, strip, normed, buffers.y);
            strip.team.wait();
            for (Index row = own.begin; row < own.end; ++row) {
                norm_.backward(strip.thread, grad_y[row], buffers.y[row], in_place(grad_y[row]));
            }
            strip.team.wait();
        }
        linear_.add_grads(multiplier, strip, grad_y, normed);
        strip.team.wait();
        if (call_.grad_x == nullptr && !is_before_) return;

        linear_.input_grad(multiplier, strip, grad_y, normed);
        strip.team.wait();
        for (Index row = own.begin; row < own.end; ++row) {
            if (is_before_)
                norm_.backward(strip.thread, normed[row], gathered[row], in_place(normed[row]));
            if (call_.grad_x != nullptr) scatter(strip.first_row + row, normed[row]);
        }
        strip.team.wait();
    }

    const Call& call_;
    Index rows_, columns_, inputs_;
    Plan plan_;
    Norm norm_;
    bool is_before_, is_after_;
    Linear linear_;
    Rows out_;
    std::vector<Multiplier> multipliers_;
    std::vector<Buffers> buffers_;
    Queue queue_;
};
