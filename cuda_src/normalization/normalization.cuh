// Batch and layer normalisation: y = W * z + b, where z = (x - mean) * scale.
//
// The variance takes one pass. Its sums are of distances from the first element, in float64, so neither a large mean
// nor a long sum costs it digits. The order of additions depends on the shapes and strides alone.
#pragma once

#include "common/channels.cuh"

namespace normalization {

using namespace channels;

constexpr int DEPTH = 4;  // packs that a thread loads before it uses any
constexpr int WIDEST_GROUP = 512;

struct Sums {
    double first, second;

    __device__ void add(Sums other) { first += other.first, second += other.second; }
};

template <typename T>
struct Statistics {
    T mean, scale;
};

struct Vector {
    void* data;
    int64_t stride;

    Vector(const View& view) : data(view.data), stride(view.strides[0]) {}

    template <typename T>
    __device__ T get(int64_t c, T absent) const {
        return data ? static_cast<const T*>(data)[c * stride] : absent;
    }

    // V is 1 unless the vector is aligned and contiguous.
    template <typename T, int V>
    __device__ Pack<T, V> pack(int64_t c, T absent) const {
        Pack<T, V> values;
        for (T& value : values.at) value = absent;
        if (data) values = *reinterpret_cast<const Pack<T, V>*>(static_cast<const T*>(data) + c * stride);
        return values;
    }

    template <typename T>
    __device__ void blend(int64_t c, double value, double beta) const {
        if (!data) return;
        T& element = static_cast<T*>(data)[c * stride];
        element = T(beta == 0 ? value : value + beta * element);
    }
};

struct Arguments {
    Channels x, dy, out;  // `out` is y or dx.
    Vector W, b, running_mean, running_var, dW, db;
    void* statistics;
    int64_t N, C, S;
    int over;
    double epsilon, momentum, beta_W, beta_b, beta;

    template <typename T>
    __device__ Statistics<T>& statistics_of(int64_t index) const {
        return static_cast<Statistics<T>*>(statistics)[index];
    }
};

struct Moments {
    double mean, variance;
};

// Of `count` values, from the sums of their distances from `origin` and of the squares of those.
__device__ inline Moments moments(Sums sums, double origin, int64_t count) {
    double share = 1.0 / count, offset = sums.first * share, variance = sums.second * share - offset * offset;
    return {origin + offset, variance < 0 ? 0 : variance};
}

// Sums over groups of adjacent threads: a power of two within a warp, or else the whole block.
__device__ inline Sums sum_over(int group, Sums sums) {
    __shared__ Sums of_warp[WIDEST_GROUP / WARP];
    for (int distance = smaller(group, WARP) / 2; distance; distance /= 2) {
        sums.add(
            {__shfl_xor_sync(0xffffffff, sums.first, distance), __shfl_xor_sync(0xffffffff, sums.second, distance)});
    }
    if (group <= WARP) return sums;
    __syncthreads();  // An earlier sum may still be reading.
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = sums;
    __syncthreads();
    sums = of_warp[0];
    for (int warp = 1; warp < group / WARP; ++warp) sums.add(of_warp[warp]);
    return sums;
}

}  // namespace normalization
