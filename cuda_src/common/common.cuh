// Launching, and the small pieces that every kernel family uses.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>

#include "kernels.h"

#define RETURN_IF_FAILED(call)                  \
    do {                                        \
        if (int status = (call)) return status; \
    } while (0)

using bfloat16 = __nv_bfloat16;

constexpr int WARP = 32;
constexpr int THREADS = 256;

__host__ __device__ constexpr int64_t ceil_div(int64_t n, int64_t d) { return (n + d - 1) / d; }
__host__ __device__ constexpr int64_t round_up(int64_t n, int64_t multiple) { return ceil_div(n, multiple) * multiple; }

template <typename T>
__host__ __device__ constexpr T smaller(T a, T b) {
    return b < a ? b : a;
}

// Enough blocks for `work` items, at most; kernels stride over the rest.
inline unsigned blocks_for(int64_t work, int per_block = THREADS) {
    return unsigned(std::min<int64_t>(ceil_div(work, per_block), 1 << 20));
}

// An empty grid is no work, not an error.
template <typename... Parameters, typename... Arguments>
int launch_with(cudaLaunchAttribute* attribute, int shared_bytes, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                void* stream, const Arguments&... arguments) {
    if (!grid.x || !grid.y) return cudaSuccess;
    cudaLaunchConfig_t config = {
        grid, block, size_t(shared_bytes), static_cast<cudaStream_t>(stream), attribute, attribute ? 1u : 0u};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename Kernel, typename... Arguments>
int launch(Kernel kernel, dim3 grid, dim3 block, void* stream, const Arguments&... arguments) {
    return launch_with(nullptr, 0, kernel, grid, block, stream, arguments...);
}

inline int reserve(Scratch* scratch, int64_t nbytes) {
    if (scratch->nbytes >= nbytes) return cudaSuccess;
    scratch->nbytes = nbytes;
    return NEEDS_SCRATCH;
}

// Calls `body` with a value of the type that arithmetic on `dtype` is done in.
template <typename Body>
int with_real_type(int dtype, Body body) {
    return dtype == FLOAT64 ? body(double()) : body(float());
}

template <typename Body>
int with_any_type(int dtype, Body body) {
    return dtype >= INT32 ? body(int64_t()) : with_real_type(dtype, body);
}

__device__ inline int64_t global_thread() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int64_t global_threads() { return int64_t(gridDim.x) * blockDim.x; }

// Whether `index` is valid. If not, the host will hear of it, and the caller must touch no memory for it.
__device__ inline bool check_index(int64_t index, int64_t bound, volatile BadIndex* report) {
    if (index >= 0 && index < bound) return true;
    if (!report->raised) {
        report->index = index;
        report->bound = bound;
        __threadfence_system();
        report->raised = 1;
    }
    return false;
}

// Combines the values of a group of adjacent threads, a warp or the whole block, in a fixed order, and
// gives the result to each.
template <int GROUP, typename T, typename Combine>
__device__ T reduce_group(T value, Combine combine) {
    for (int distance = WARP / 2; distance; distance /= 2) {
        value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    if constexpr (GROUP > WARP) {
        __shared__ T of_warp[GROUP / WARP];
        __syncthreads();  // An earlier reduction may still be reading.
        if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        value = of_warp[0];
        for (int warp = 1; warp < GROUP / WARP; ++warp) value = combine(value, of_warp[warp]);
    }
    return value;
}

template <int GROUP, typename T>
__device__ T sum_group(T value) {
    return reduce_group<GROUP>(value, [](T a, T b) { return a + b; });
}

// These pass NaN through, as numpy does.
template <typename T>
__device__ T clamp(T x, T low, T high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

__device__ inline float clamp(float x, float low, float high) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
#else
    return clamp<float>(x, low, high);
#endif
}

// A weight of 0 selects rather than multiplies, so that padding may hold NaN.
template <typename T>
__device__ T weigh(T weight, T x) {
    return weight == 0 ? 0 : weight * x;
}

template <typename T>
__device__ T sigmoid(T x) {
    return 1 / (1 + exp(-x));
}
