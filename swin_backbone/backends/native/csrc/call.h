// What Python hands over, having checked every size. `library.py` has the same fields, and a test
// compares them one by one.
#pragma once

#include <cstdint>

using Index = std::int64_t;

// The OpenMP runtime that torch has loaded. We link none, so there is never a second pool.
struct Runtime {
    void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
    void (*barrier)();
    int (*thread_index)();
    int (*thread_count)();
};

struct Weights {
    float* norm_weight;
    float* norm_bias;
    float* first_weight;  // (inner, inputs)
    float* first_bias;
    float* second_weight;  // (channels, what the middle makes)
    float* second_bias;
    float* table;        // (offsets, heads)
    float* temperature;  // (heads,)
    float* padding;      // (3 * channels,)
};

enum Kind : Index { kAttention, kBranch, kPatches, kOutputNorm, kRoiAlign };

// A pointer is null where a step has no such tensor, or a gradient is not wanted.
struct Call {
    Index kind;
    void* x;
    void* out;  // in the backward pass, its gradient
    void* grad_x;
    void* hidden;    // saved: what the first product made, in the order of the strips
    void* unnormed;  // saved: what a norm that comes last was given
    float* factors;  // (batch,): drop-path's
    void* boxes;     // (box_count, 5): RoIAlign's
    Weights weights;
    Weights grads;
    Index is_backward;
    Index x_is_bf16, out_is_bf16;
    Index is_bf16;  // what is saved, and the products where the processor has the instructions
    Index batch, slices, height, width, channels;  // an image is a volume of one slice
    Index inner, heads;
    Index size_z, size_y, size_x;     // of a window or a patch, or the bins of a box
    Index table_z, table_y, table_x;  // of the window that the bias table was made for
    Index shift_z, shift_y, shift_x, shifts_first, is_cut;
    Index norm_is_after, channels_last;
    Index stride_batch, stride_y, stride_x, stride_channel;  // of the input of patches
    Index box_count, samples;
    double eps, scale, masked;
    Index threads;
    Runtime runtime;

    Index tokens_in_image() const { return slices * height * width; }
    Index tokens_in_window() const { return size_z * size_y * size_x; }
};
