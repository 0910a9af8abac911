// The activation functions of a recurrent step, at two accuracies.
#pragma once

#include "common/ptx.cuh"

// For products whose own error is at least 2^-11.
struct FastMath {
    static __device__ float tanh(float x) { return approximate_tanh(x); }
    static __device__ float sigmoid(float x) { return approximate_sigmoid(x); }
};

// Within a few units in the last place, and with no branch, which an exact division has.
struct AccurateMath {
    static __device__ float tanh(float x) { return tanhf(x); }
    static __device__ float sigmoid(float x) { return approximate_reciprocal(1 + expf(-x)); }
};
