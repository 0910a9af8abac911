// Counter-based random numbers: SplitMix64 (Steele, Lea and Flood, 2014), bit for bit as on the CPU.
#pragma once

#include "common/strided.cuh"

// Number `n` of the stream that starts at `seed`.
__device__ inline uint64_t split_mix(uint64_t seed, uint64_t n) {
    uint64_t z = seed + n * 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    return z ^ (z >> 31);
}

// In [0, 1), with the 24 bits that float32 holds exactly.
template <typename T>
__device__ T uniform(uint64_t bits) {
    return T(bits >> 40) * T(0x1p-24);
}

// Zeroes the dropped ones of the four elements from `position`, which counts in row-major order.
template <typename T>
__device__ void drop(const Dropout& dropout, int64_t position, Quad<T>& quad) {
    uint64_t seed = split_mix(dropout.key, *dropout.draws);
    for (int i = 0; i < 4; ++i) {
        if (split_mix(seed, position + i) >> 32 < dropout.threshold) quad.at[i] = 0;
    }
}
