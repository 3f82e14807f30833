// A linear layer on a strip of tokens: its result, and its three gradients.
#pragma once

#include "product.h"
#include "strips.h"
#include "sums.h"

inline View view_of(const Matrix& matrix) { return {matrix.data, matrix.stride, 1}; }

class Linear {
  public:
    struct Layer {
        const float *weight, *bias;
        float *grad_weight, *grad_bias;
        Index inputs, outputs;
        bool is_applied;  // `apply` is called; a backward pass may need only the gradients
    };

    // The layer that a call names `first`.
    static Layer first_of(const Call& call, Index inputs, bool is_applied) {
        return {.weight = call.weights.first_weight,
                .bias = call.weights.first_bias,
                .grad_weight = call.grads.first_weight,
                .grad_bias = call.grads.first_bias,
                .inputs = inputs,
                .outputs = call.inner,
                .is_applied = is_applied};
    }

    Linear(const Pass& call, const Plan& plan, Layer layer)
        : inputs_(layer.inputs),
          outputs_(layer.outputs),
          pairs_(call.is_bf16 != 0 && has_pairs()),
          is_shared_(!plan.is_solo),
          forward_{.view = {layer.weight, 1, inputs_},
                   .depth = inputs_,
                   .columns = outputs_,
                   .pairs = pairs_},
          backward_{.view = {layer.weight, inputs_, 1},
                    .depth = outputs_,
                    .columns = inputs_,
                    .pairs = pairs_},
          bias_(Floats::padded(layer.bias, outputs_)),
          grad_weight_(layer.grad_weight, outputs_, inputs_, plan.is_solo ? call.threads : 1),
          grad_bias_(layer.grad_bias, 1, outputs_, call.threads) {
        if (plan.packs_ahead && layer.is_applied) forward_.make_room();
        if (plan.packs_ahead && call.is_backward != 0) backward_.make_room();
    }

    void begin(const Member& member) const {
        forward_.pack_ahead(member);
        backward_.pack_ahead(member);
        grad_bias_.clear(member.index);
        if (!is_shared_) grad_weight_.clear(member.index);
    }

    template <class... Finish>
    void apply(Multiplier& multiplier, const Strip& strip, const Matrix& x, const Matrix& y,
               Finish... finish) const {
        multiplier.multiply(strip.team, view_of(x), strip.rows, forward_,
                            {.data = y.data, .stride = y.stride, .start = bias_}, finish...);
    }

    template <class... Finish>
    void input_grad(Multiplier& multiplier, const Strip& strip, const Matrix& grad,
                    const Matrix& grad_x, Finish... finish) const {
        multiplier.multiply(strip.team, view_of(grad), strip.rows, backward_,
                            {grad_x.data, grad_x.stride}, finish...);
    }

    void add_grads(Multiplier& multiplier, const Strip& strip, const Matrix& grad,
                   const Matrix& x) const {
        if (grad_weight_) {
            float* sum = grad_weight_.part(is_shared_ ? 0 : strip.thread);
            const bool is_first = is_shared_ && strip.first_row == 0;
            const Result result = {.data = sum,
                                   .stride = grad_weight_.stride(),
                                   .start = is_first ? nullptr : sum,
                                   .start_stride = grad_weight_.stride()};
            const Right right = {
                .view = view_of(x), .depth = strip.rows, .columns = inputs_, .pairs = pairs_};
            multiplier.multiply(strip.team, view_of(grad).transposed(), outputs_, right, result);
        }
        if (grad_bias_) add_rows(grad, strip.team.share(strip.rows), grad_bias_.part(strip.thread));
    }

    // A thread's part of the bias's gradient, or null.
    float* grad_bias(Index thread) const { return grad_bias_.part(thread); }

    void end(const Member& member) const {
        grad_weight_.gather(member);
        grad_bias_.gather(member);
    }

  private:
    void add_rows(const Matrix& grad, Range rows, float* sum) const {
        constexpr Index kAtOnce = 8;
        for (Index first = rows.begin; first < rows.end; first += kAtOnce) {
            const Index end = std::min(first + kAtOnce, rows.end);
            for_vectors(outputs_, [&](Index at, int count) {
                Vec total = {};
                for (Index row = first; row < end; ++row) total += load(grad[row] + at, count);
                add_to(sum + at, total);
            });
        }
    }

    Index inputs_, outputs_;
    bool pairs_, is_shared_;
    Right forward_, backward_;
    Floats bias_;
    Sum grad_weight_, grad_bias_;
};
