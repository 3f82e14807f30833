// The norm of an output map, and its transposition from (B, H, W, C) to (B, C, H, W), in one pass.
#pragma once

#include "norm.h"
#include "transpose.h"

inline void output_norm_step(const Call& call) {
    constexpr Index kTokens = 256;  // at a time, so that each channel gets a run of cache lines
    const Index width = call.channels, area = call.height * call.width,
                in_image = ceil_div(area, kTokens);
    const Norm norm(call, width);
    const Rows x = {{call.x, call.x_is_bf16 != 0}, width},
               grad_x = {{call.grad_x, call.x_is_bf16 != 0}, width};
    const Row out = {call.out, call.out_is_bf16 != 0};
    std::vector<Matrix> buffers;
    for (Index i = 0; i < call.threads; ++i) buffers.emplace_back(std::min(kTokens, area), width);

    in_parallel(call, [&](const Member& member) {
        norm.begin(member);
        const Matrix& rows = buffers[member.index];
        const Range own = member.share(call.batch * in_image);
        for (Index piece = own.begin; piece < own.end; ++piece) {
            const Index image = piece / in_image, start = piece % in_image * kTokens;
            const Index count = std::min(kTokens, area - start), first = image * area + start;
            const Rows channels = {out + (image * width * area + start), area};
            if (call.is_backward == 0) {
                for (Index row = 0; row < count; ++row) norm.apply(x[first + row], rows[row]);
                transpose(rows.rows(), count, width, channels);
                continue;
            }
            transpose(channels, width, count, rows.rows());
            for (Index row = 0; row < count; ++row) {
                const Row to = grad_x[first + row];
                norm.backward(member.index, rows[row], x[first + row],
                              [&](Index at, Vec value, int lanes) { to.set(at, value, lanes); });
            }
        }
        if (call.is_backward == 0) return;
        member.wait();
        norm.end(member);
    });
}
