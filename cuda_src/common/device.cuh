// The small pieces that every kernel family uses. NVRTC compiles this too, so it has no host code and needs no
// header of the toolkit there.
#pragma once

#ifdef __CUDACC_RTC__
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

using bfloat16 = __nv_bfloat16;
#endif

constexpr int WARP = 32;
constexpr int THREADS = 256;

__host__ __device__ constexpr int64_t ceil_div(int64_t n, int64_t d) { return (n + d - 1) / d; }
__host__ __device__ constexpr int64_t round_up(int64_t n, int64_t multiple) { return ceil_div(n, multiple) * multiple; }

template <typename T>
__host__ __device__ constexpr T smaller(T a, T b) {
    return b < a ? b : a;
}

__device__ inline int64_t global_thread() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int64_t global_threads() { return int64_t(gridDim.x) * blockDim.x; }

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
