// Single elements of a View by their indexes, for kernels that take a block or a warp through one example.
#pragma once

#include "common/strided.cuh"

__device__ inline int64_t offset(const View& view, int64_t i, int64_t j = 0, int64_t k = 0) {
    return i * view.strides[0] + j * view.strides[1] + k * view.strides[2];
}

template <typename T>
__device__ T& at(const View& view, int64_t i, int64_t j = 0, int64_t k = 0) {
    return static_cast<T*>(view.data)[offset(view, i, j, k)];
}

// From an array of any dtype.
template <typename T>
__device__ T load(const View& view, int64_t i, int64_t j) {
    return Elements(view.data, view.dtype).load<T>(offset(view, i, j));
}

// An absent mask keeps everything.
__device__ inline bool is_kept(const View& mask, int64_t i, int64_t j) {
    return !mask.data || load<double>(mask, i, j) != 0;
}

// 0 for -inf, which can then be subtracted from -inf.
template <typename T>
__device__ T finite_part(T x) {
    return x == -INFINITY ? 0 : x;
}
