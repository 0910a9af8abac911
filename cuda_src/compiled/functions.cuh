// What the generated code of users' cells calls. This folder is compiled at run time, and includes nothing from the
// toolkit. The source defines Real, the type of the arithmetic, and FAST_MATH, which trades float's last bits for
// speed. No function has a narrower range for it.
#pragma once

namespace op {

// (steps, rows, columns) with adjacent columns. A program counts the steps of its pass, so where time runs backward,
// `data` is the last step and its stride is negative.
template <typename T>
struct Array {
    T* data;
    int step_stride, row_stride;

    __device__ T* at(long long step, long long row, int column) const {
        return data + (step * step_stride + row * row_stride + column);
    }
};

struct Bfloat16 {
    unsigned short bits;

    Bfloat16() = default;
    __device__ explicit Bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
        unsigned word = __float_as_uint(x);
        bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
    }
    __device__ explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

__device__ inline Real infinity() { return __uint_as_float(0x7f800000); }
__device__ inline Real not_a_number() { return __uint_as_float(0x7fffffff); }

// These pass NaN on, as numpy does.
__device__ inline Real maximum(Real a, Real b) { return (a > b) | (a != a) ? a : b; }
__device__ inline Real minimum(Real a, Real b) { return (a < b) | (a != a) ? a : b; }
__device__ inline Real sign(Real x) { return x > 0 ? 1 : x < 0 ? -1 : x; }

__device__ inline Real absolute(Real x) { return ::fabs(x); }
__device__ inline Real power(Real a, Real b) { return ::pow(a, b); }
__device__ inline Real log(Real x) { return ::log(x); }
__device__ inline Real log1p(Real x) { return ::log1p(x); }
__device__ inline Real sin(Real x) { return ::sin(x); }
__device__ inline Real cos(Real x) { return ::cos(x); }
__device__ inline Real erf(Real x) { return ::erf(x); }

#ifndef ON_HOST  // There on_host.cuh has the rest.

#if FAST_MATH && defined(__CUDA_ARCH__)

__device__ inline float divide(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

__device__ inline float sqrt(float x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// The relative error is at most 2^-11, which is TF32's own.
__device__ inline float tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float exp(float x) {
    x *= 1.44269504f;  // log2(e)
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float sigmoid(float x) {
    x = 1 + exp(-x);
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The fast logarithm's error is absolute, so a small e takes the series of log(1 + e).
__device__ inline float softplus(float x) {
    float e = exp(-absolute(x));
    return maximum(x, 0) + (e < 0x1p-8f ? e - 0.5f * e * e : __logf(1 + e));
}

#else

__device__ inline Real divide(Real a, Real b) { return a / b; }
__device__ inline Real sqrt(Real x) { return ::sqrt(x); }
__device__ inline Real tanh(Real x) { return ::tanh(x); }
__device__ inline Real exp(Real x) { return ::exp(x); }
__device__ inline Real sigmoid(Real x) { return 1 / (1 + exp(-x)); }
__device__ inline Real softplus(Real x) { return maximum(x, 0) + log1p(exp(-absolute(x))); }

#endif

// Adds each of `values` over the block's threads, in a fixed order, and gives the sums to all of them.
template <int COUNT>
__device__ inline void sum_over_block(Real (&values)[COUNT]) {
    __shared__ Real of_warps[COUNT][32];
    __syncthreads();  // An earlier call may still be reading.
    for (int i = 0; i < COUNT; ++i) {
        for (int distance = 16; distance; distance /= 2) values[i] += __shfl_xor_sync(~0u, values[i], distance);
        if (threadIdx.x % 32 == 0) of_warps[i][threadIdx.x / 32] = values[i];
    }
    __syncthreads();
    for (int i = 0; i < COUNT; ++i) {
        values[i] = of_warps[i][0];
        for (int warp = 1; warp < blockDim.x / 32; ++warp) values[i] += of_warps[i][warp];
    }
}

#endif

}  // namespace op
