// Runs mmcv's CUDA kernels on the CPU, as one thread. It has no other for these two ops.
#include <cfloat>
#include <cmath>
#include <cstdint>

#define __global__
#define __device__
#define __shared__
#define __syncthreads()
#define CUDA_1D_KERNEL_LOOP(i, n) for (int i = 0; i < (n); ++i)
using std::exp, std::log, std::pow;
struct { unsigned x; } threadIdx, blockDim;
float max(float a, float b) { return a > b ? a : b; }
void atomicAdd(float* sum, float term) { *sum += term; }

#include "ms_deform_attn_cuda_kernel.cuh"
#include "sigmoid_focal_loss_cuda_kernel.cuh"

extern "C" {
auto focal_forward = sigmoid_focal_loss_forward_cuda_kernel<float>;
auto focal_backward = sigmoid_focal_loss_backward_cuda_kernel<float>;
auto attention_forward = ms_deformable_im2col_gpu_kernel<float>;
auto attention_backward = ms_deformable_col2im_gpu_kernel_gm<float>;
}
