// Half a block: x + factor * second(middle(first(norm(x)))), or with the norm after the layers.
// DETR's feed-forward layer is the same with ReLU, and with the norm after the residual or absent.
#pragma once

#include <optional>

#include "attention.h"
#include "linear.h"
#include "norm.h"

class Branch {
  public:
    explicit Branch(const Call& call)
        : call_(call),
          area_(call.tokens_in_image()),
          width_(call.channels),
          middle_width_(call.heads > 0 ? width_ : call.inner),
          is_before_(call.norm_place == kBeforeLayers && call.weights.norm_weight != nullptr),
          is_after_(call.norm_place != kBeforeLayers),
          images_(kept_images(call)),
          attention_(call.heads > 0
                         ? std::make_optional<Attention>(call, static_cast<Index>(images_.size()))
                         : std::nullopt),
          plan_(call, {.units = static_cast<Index>(images_.size()) *
                                (attention_ ? attention_->windows.in_image() : area_),
                       .unit_rows = attention_ ? attention_->windows.area() : 1,
                       .row_values = (call.is_backward != 0 ? 2 : 1) * (call.inner + width_),
                       .weights = (call.inner + middle_width_) * width_}),
          norm_(call, width_),
          first_(call, plan_,
                 Linear::first_of(call, width_,
                                  /*is_applied=*/call.is_backward == 0 || call.hidden == nullptr)),
          second_(call, plan_,
                  {.weight = call.weights.second_weight,
                   .bias = call.weights.second_bias,
                   .grad_weight = call.grads.second_weight,
                   .grad_bias = call.grads.second_bias,
                   .inputs = middle_width_,
                   .outputs = width_,
                   .is_applied = call.is_backward == 0}),
          x_{{call.x, call.x_is_bf16 != 0}, width_},
          out_{{call.out, call.out_is_bf16 != 0}, width_},
          grad_x_{{call.grad_x, call.x_is_bf16 != 0}, width_},
          saved_hidden_{{call.hidden, call.is_bf16 != 0}, call.inner},
          saved_unnormed_{{call.unnormed, call.is_bf16 != 0}, width_},
          threads_(call.threads) {
        for (Thread& thread : threads_) {
            thread.tokens.resize(plan_.most_rows);
            thread.factors.resize(plan_.most_rows);
            thread.rows.resize(attention_ ? plan_.most_rows : 0);
        }
        for (Index i = 0; i < (plan_.is_solo ? call.threads : 1); ++i) {
            const Index rows = plan_.most_rows, backward_rows = call.is_backward != 0 ? rows : 0;
            buffers_.push_back({.normed = {rows, width_},
                                .hidden = {rows, call.inner},
                                .attended = {attention_ ? rows : 0, width_},
                                .grad_y = {backward_rows, width_},
                                .grad_middle = {backward_rows, middle_width_},
                                .result = {plan_.is_solo ? 0 : rows, width_}});
        }
    }

    void run(const Member& member) {
        norm_.begin(member);
        first_.begin(member);
        second_.begin(member);
        if (attention_) attention_->begin(member);
        pass_dropped_images(member);
        if (plan_.packs_ahead) member.wait();
        for_strips(call_, plan_, member, queue_, [&](const Member& team, Range units) {
            const Strip strip = list_tokens(team, member.index, units);
            const Buffers& buffers = buffers_[plan_.is_solo ? member.index : 0];
            if (call_.is_backward != 0) {
                backward(strip, threads_[member.index], buffers);
            } else {
                forward(strip, threads_[member.index], buffers);
            }
        });
        if (call_.is_backward == 0) return;
        member.wait();
        norm_.end(member);
        first_.end(member);
        second_.end(member);
        if (attention_) attention_->end(member);
    }

  private:
    struct Thread {
        Multiplier multiplier;
        std::vector<Index> tokens;  // for each row of the strip: its token in the batch
        std::vector<float> factors;
        std::vector<Index> rows;  // for each position in its windows: its row, or kPadded
    };

    struct Buffers {
        Matrix normed, hidden, attended, grad_y, grad_middle, result;
    };

    // Where a strip's last product goes. A team's members need not wait for each other before they
    // fill `normed` for the next strip, if it goes elsewhere. A thread by itself saves the cache.
    const Matrix& result_in(const Buffers& buffers) const {
        return plan_.is_solo ? buffers.normed : buffers.result;
    }

    static std::vector<Index> kept_images(const Call& call) {
        std::vector<Index> images;
        for (Index image = 0; image < call.batch; ++image) {
            if (call.factors == nullptr || call.factors[image] != 0) images.push_back(image);
        }
        return images;
    }

    // Copies the images that drop this branch, or their gradients, straight through.
    void pass_dropped_images(const Member& member) const {
        if (call_.factors == nullptr) return;
        const Range own = member.share(area_);
        const Rows &from = call_.is_backward != 0 ? out_ : x_,
                   &to = call_.is_backward != 0 ? grad_x_ : out_;
        for (Index image = 0; image < call_.batch; ++image) {
            const Index first = image * area_ + own.begin;
            if (call_.factors[image] == 0) copy(from[first], to[first], own.size() * width_);
        }
    }

    // Makes a strip of `units`, and fills the lists of the thread `index` for it.
    Strip list_tokens(const Member& team, Index index, Range units) {
        Thread& thread = threads_[index];
        Index rows = 0;
        const auto add = [&](Index image, Index token) {
            thread.factors[rows] = call_.factors == nullptr ? 1.0F : call_.factors[image];
            thread.tokens[rows] = image * area_ + token;
            return rows++;
        };
        if (!attention_) {
            for (Index kept = units.begin / area_; kept * area_ < units.end; ++kept) {
                const Index end = std::min(units.end - kept * area_, area_);
                for (Index token = std::max<Index>(units.begin - kept * area_, 0); token < end;
                     ++token) {
                    add(images_[kept], token);
                }
            }
            return {.team = team,
                    .thread = index,
                    .units = units,
                    .first_row = units.begin,
                    .rows = rows};
        }
        const Windows& windows = attention_->windows;
        Index* position = thread.rows.data();
        for (Index window = units.begin; window < units.end; ++window) {
            const Index image = images_[window / windows.in_image()];
            windows.for_positions(window, [&](Index token) {
                *position++ = token == kPadded ? kPadded : add(image, token);
            });
        }
        return {.team = team,
                .thread = index,
                .units = units,
                .first_row = windows.rows_before(units.begin),
                .rows = rows};
    }

    INLINE void read_input(Index token, float* to) const {
        if (!is_before_) return copy(x_[token], to, width_);
        norm_.apply(x_[token], to);
    }

    // Asks for a row that will be read or written soon: a window's tokens are scattered.
    INLINE void look_ahead(Rows map, const Thread& thread, Index row, Range own) const {
        constexpr Index kAhead = 12;
        if (row + kAhead >= own.end) return;
        prefetch(map[thread.tokens[row + kAhead]], width_);
    }

    INLINE void activate(float* values, Index count) const {
        if (call_.is_relu != 0) {
            for (Index at = 0; at < count; at += kLanes)
                store(values + at, relu(load(values + at)));
            return;
        }
        for (Index at = 0; at < count; at += kLanes)
            store(values + at, load(values + at) * normal_cdf(load(values + at)));
    }

    void forward(const Strip& strip, Thread& thread, const Buffers& buffers) {
        const Member& team = strip.team;
        const Range own = team.share(strip.rows);
        const Matrix &normed = buffers.normed, &hidden = buffers.hidden;
        for (Index row = own.begin; row < own.end; ++row) {
            look_ahead(x_, thread, row, own);
            read_input(thread.tokens[row], normed[row]);
        }
        team.wait();

        first_.apply(thread.multiplier, strip, normed, hidden, [&](Range rows, Range columns) {
            for (Index row = rows.begin; row < rows.end; ++row) {
                float* values = hidden[row] + columns.begin;
                if (saved_hidden_)
                    copy(values, saved_hidden_[strip.first_row + row] + columns.begin,
                         columns.size());
                if (!attention_) activate(values, columns.size());
            }
        });
        team.wait();
        if (attention_) {
            attention_->run(team, strip.thread, strip.units, thread.rows.data(),
                            {.qkv = hidden.rows(),
                             .out = buffers.attended.rows(),
                             .grad_out = {},
                             .grad_qkv = {},
                             .padding = call_.weights.first_bias,
                             .grad_padding = nullptr});
            team.wait();
        }

        const Matrix& y = result_in(buffers);
        const auto add_residual = [&](Index row, Index start) {
            const Row x = x_[thread.tokens[row]] + start, out = out_[thread.tokens[row]] + start;
            const float factor = thread.factors[row];
            return [=](Index at, Vec value, int count) {
                out.set(at, x.get(at, count) + value * factor, count);
            };
        };
        second_.apply(thread.multiplier, strip, attention_ ? buffers.attended : hidden, y,
                      [&](Range rows, Range columns) {
                          if (is_after_) return;
                          for (Index row = rows.begin; row < rows.end; ++row) {
                              if (row + kTileRows < strip.rows)
                                  prefetch(out_[thread.tokens[row + kTileRows]] + columns.begin,
                                           columns.size());
                              const auto put = add_residual(row, columns.begin);
                              const float* values = y[row] + columns.begin;
                              for_vectors(columns.size(), [&](Index at, int count) {
                                  put(at, load(values + at), count);
                              });
                          }
                      });
        if (!is_after_) return;
        team.wait();
        for (Index row = own.begin; row < own.end; ++row) {
            const Row x = x_[thread.tokens[row]], out = out_[thread.tokens[row]];
            if (call_.norm_place == kAfterResidual) {
                for_vectors(width_,
                            [&](Index at, int count) { add_to(y[row] + at, x.get(at, count)); });
            }
            if (saved_unnormed_) copy(y[row], saved_unnormed_[strip.first_row + row], width_);
            if (call_.norm_place == kAfterResidual) {
                norm_.apply(y[row],
                            [&](Index at, Vec value, int count) { out.set(at, value, count); });
            } else {
                norm_.apply(y[row], add_residual(row, 0));
            }
        }
    }

    void backward(const Strip& strip, Thread& thread, const Buffers& buffers) {
        const Member& team = strip.team;
        const Range own = team.share(strip.rows);
        const Matrix &normed = buffers.normed, &grad_y = buffers.grad_y;
        for (Index row = own.begin; row < own.end; ++row) {
            look_ahead(x_, thread, row, own);
            look_ahead(out_, thread, row, own);
            read_input(thread.tokens[row], normed[row]);
            const Row grad = out_[thread.tokens[row]];
            float *to = grad_y[row], factor = thread.factors[row];
            for_vectors(width_,
                        [&](Index at, int count) { store(to + at, grad.get(at, count) * factor); });
            if (is_after_) {
                norm_.backward(strip.thread, to, saved_unnormed_[strip.first_row + row],
                               [&](Index at, Vec value, int /*count*/) { store(to + at, value); });
            }
        }
        team.wait();

        const auto [middle, grad_hidden] = through_middle(strip, thread, buffers);
        second_.add_grads(thread.multiplier, strip, grad_y, *middle);
        first_.add_grads(thread.multiplier, strip, *grad_hidden, normed);
        const Matrix& grad_normed = result_in(buffers);
        first_.input_grad(thread.multiplier, strip, *grad_hidden, grad_normed);
        team.wait();

        for (Index row = own.begin; row < own.end; ++row) {
            look_ahead(grad_x_, thread, row, own);
            const Row grad_x = grad_x_[thread.tokens[row]];
            const Row grad =
                call_.norm_place == kAfterResidual ? Row(grad_y[row]) : out_[thread.tokens[row]];
            const auto put = [&](Index at, Vec value, int count) {
                grad_x.set(at, grad.get(at, count) + value, count);
            };
            if (!is_before_) {
                for_vectors(width_, [&](Index at, int count) {
                    put(at, load(grad_normed[row] + at), count);
                });
            } else {
                norm_.backward(strip.thread, grad_normed[row], x_[thread.tokens[row]], put);
            }
        }
    }

    // Takes `grad_y` back through the second layer and the middle, attention or an activation.
    // Returns what the middle made, and the gradient of what it was given.
    std::pair<const Matrix*, const Matrix*> through_middle(const Strip& strip, Thread& thread,
                                                           const Buffers& buffers) {
        const Matrix &hidden = buffers.hidden, &grad_middle = buffers.grad_middle;
        const Rows given =
            saved_hidden_ ? Rows{saved_hidden_[strip.first_row], call_.inner} : hidden.rows();
        // No wait follows: in an MLP the next product has this one's shape, so each member gets the
        // piece that it has just made.
        if (!saved_hidden_) first_.apply(thread.multiplier, strip, buffers.normed, hidden);
        const auto prefetch_qkv = [&](Range rows, Range columns) {
            for (Index row = rows.begin; row < rows.end; ++row) {
                for (Index part = 0; part < 3; ++part)
                    prefetch(given[row] + (part * width_ + columns.begin), columns.size());
            }
        };
        const auto through_activation = [&](Range rows, Range columns) {
            for (Index row = rows.begin; row < rows.end; ++row) {
                const Row from = given[row] + columns.begin;
                float *active = hidden[row] + columns.begin,
                      *grad = grad_middle[row] + columns.begin;
                if (call_.is_relu != 0) {
                    for_vectors(columns.size(), [&](Index at, int count) {
                        const Vec x = from.get(at, count);
                        store(active + at, relu(x));
                        store(grad + at, x <= 0.0F ? Vec{} : load(grad + at));
                    });
                    continue;
                }
                for_vectors(columns.size(), [&](Index at, int count) {
                    const Vec x = from.get(at, count), cdf = normal_cdf(x);
                    store(active + at, x * cdf);
                    store(grad + at, load(grad + at) * (cdf + x * normal_density(x)));
                });
            }
        };
        second_.input_grad(thread.multiplier, strip, buffers.grad_y, grad_middle,
                           [&](Range rows, Range columns) {
                               if (!attention_) return through_activation(rows, columns);
                               if (saved_hidden_) prefetch_qkv(rows, columns);
                           });
        strip.team.wait();
        if (!attention_) return {&hidden, &grad_middle};

        const Rows attended =
            call_.grads.second_weight != nullptr ? buffers.attended.rows() : Rows{};
        attention_->run(strip.team, strip.thread, strip.units, thread.rows.data(),
                        {.qkv = given,
                         .out = attended,
                         .grad_out = grad_middle.rows(),
                         .grad_qkv = hidden.rows(),
                         .padding = call_.weights.first_bias,
                         .grad_padding = first_.grad_bias(strip.thread)});
        strip.team.wait();
        return {&buffers.attended, &hidden};
    }

    const Call& call_;
    Index area_, width_, middle_width_;
    bool is_before_, is_after_;  // the norm
    std::vector<Index> images_;  // those that drop-path keeps
    std::optional<Attention> attention_;
    Plan plan_;
    Norm norm_;
    Linear first_, second_;
    Rows x_, out_, grad_x_, saved_hidden_, saved_unnormed_;
    std::vector<Thread> threads_;
    std::vector<Buffers> buffers_;
    Queue queue_;
};
