// What Python hands over, having checked every size. `calls.py` has the same fields, and a test
// compares them one by one.
#pragma once

#include <cstdint>

using Index = std::int64_t;

// The OpenMP runtime that torch has loaded. We link none, so there is never a second pool.
struct Runtime {
#if defined(_WIN32)  // Microsoft's entry points
    void (*set_next_count)(int threads);
    void (*fork)(int is_parallel, int argument_count, void (*body)(void*), ...);
#else  // GNU's
    void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
#endif
    void (*barrier)();
    int (*thread_index)();
    int (*thread_count)();
};

// What every call begins with. In the rest, a pointer is null where there is no such tensor, or a
// gradient is not wanted. In a backward pass, `out` is the result's gradient.
struct Pass {
    Runtime runtime;
    Index threads;
    Index is_backward;
    Index is_bf16;  // what is saved, and the products where the processor has the instructions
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

enum Kind : Index { kAttention, kBranch, kPatches, kOutputNorm };

enum NormPlace : Index { kBeforeLayers, kAfterLayers, kAfterResidual };

// One of Swin's steps.
struct Call : Pass {
    Index kind;
    void* x;
    void* out;
    void* grad_x;
    void* hidden;    // saved: what the first product made, in the order of the strips
    void* unnormed;  // saved: what a norm that comes last was given
    float* factors;  // (batch,): drop-path's
    Weights weights;
    Weights grads;
    Index x_is_bf16, out_is_bf16;
    Index batch, slices, height, width, channels;  // an image is a volume of one slice
    Index inner, heads;
    Index size_z, size_y, size_x;     // of a window or a patch
    Index table_z, table_y, table_x;  // of the window that the bias table was made for
    Index shift_z, shift_y, shift_x, shifts_first, is_cut;
    Index norm_place, is_relu, channels_last;
    Index stride_batch, stride_y, stride_x, stride_channel;  // of the input of patches
    double eps, scale, masked;

    Index tokens_in_image() const { return slices * height * width; }
    Index tokens_in_window() const { return size_z * size_y * size_x; }
};

// The operators have the shapes that `steps.py` gives.

struct RoiAlignCall : Pass {
    float* map;  // in the backward pass, its gradient
    float* boxes;
    float* out;
    Index batch, channels, height, width;
    Index box_count, bins_y, bins_x, samples;
};

struct DeformableAttentionCall : Pass {
    float *value, *locations, *weights, *anchors;
    Index *sizes, *starts;
    float *out, *grad_value, *grad_locations, *grad_weights;
    Index batch, pixels, heads, width;
    Index queries, levels, points, anchor_width, takes_logits;
};

struct DeformableConvCall : Pass {
    float *x, *offsets, *mask;
    float* weight;  // (outputs, taps, channels of a group)
    float *bias, *out;
    float *grad_x, *grad_offsets, *grad_mask, *grad_weight, *grad_bias;
    Index batch, channels, height, width;
    Index outputs, out_height, out_width, groups, offset_groups;
    Index kernel_y, kernel_x, stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
};

struct PeakCall : Pass {
    Index multiply_adds;
};
