// Packs of neighbours, which move 16 bytes at a time, and each dtype as a type of its own for array expressions.
#pragma once

#include <array>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "common/strided.cuh"

constexpr int PACK_BYTES = 16;

template <typename T, int N>
struct alignas(smaller<size_t>(N * sizeof(T), PACK_BYTES)) Pack {
    T at[N];
};

// Packs move as plain words, since the compiler would split one of booleans into an access for each.
template <int BYTES>
using Words = std::conditional_t<(BYTES >= 4), Pack<uint32_t, (BYTES + 3) / 4>,
                                 std::conditional_t<BYTES == 2, uint16_t, uint8_t>>;

template <int N, typename T>
__device__ Words<N * sizeof(T)> load_words(const T* first) {
    return *reinterpret_cast<const Words<N * sizeof(T)>*>(first);
}

template <typename T, int N>
__device__ Pack<T, N> as_pack(Words<N * sizeof(T)> words) {
    Pack<T, N> pack;
    memcpy(&pack, &words, sizeof(pack));
    return pack;
}

template <int N, typename T>
__device__ Pack<T, N> load_pack(const T* first) {
    return as_pack<T, N>(load_words<N>(first));
}

template <int N, typename T>
__device__ void store_pack(T* first, const Pack<T, N>& pack) {
    Words<N * sizeof(T)> words;
    memcpy(&words, &pack, sizeof(pack));
    *reinterpret_cast<decltype(words)*>(first) = words;
}

// Calls `body` with a value of the very type that `dtype` names.
template <typename Body>
int with_exact_type(int dtype, Body body) {
    switch (dtype) {
        case FLOAT32:
            return body(float());
        case FLOAT64:
            return body(double());
        case INT32:
            return body(int32_t());
        case INT64:
            return body(int64_t());
        case BOOL:
            return body(bool());
    }
    return cudaErrorInvalidValue;
}

// Integers wrap around, as numpy's do. C++ promises that only of unsigned ones.
template <typename T>
using Wrapping = std::conditional_t<std::is_same_v<T, int32_t>, uint32_t,
                                    std::conditional_t<std::is_same_v<T, int64_t>, uint64_t, T>>;

template <typename T>
__device__ T plus(T a, T b) {
    if constexpr (std::is_same_v<T, bool>) {
        return a | b;
    } else {
        return T(Wrapping<T>(a) + Wrapping<T>(b));
    }
}

template <typename T>
__device__ T times(T a, T b) {
    if constexpr (std::is_same_v<T, bool>) {
        return a & b;
    } else {
        return T(Wrapping<T>(a) * Wrapping<T>(b));
    }
}

// These two pass NaN through, as numpy does.
template <typename T>
__device__ T higher(T a, T b) {
    return a > b || a != a ? a : b;
}

template <typename T>
__device__ T lower(T a, T b) {
    return a < b || a != a ? a : b;
}

// How far apart neighbours lie. An axis that repeats one element counts as the outermost.
inline uint64_t distance_of(int64_t stride) { return stride ? std::abs(stride) : UINT64_MAX; }

// The axes of `view` in the order of its memory, the innermost first. Only the first `view.rank` count.
inline std::array<int, MAX_AXES> axes_outwards(const View& view) {
    std::array<int, MAX_AXES> axes = {};
    for (int k = 0; k < view.rank; ++k) axes[k] = view.rank - 1 - k;
    std::stable_sort(axes.begin(), axes.begin() + view.rank,
                     [&](int a, int b) { return distance_of(view.strides[a]) < distance_of(view.strides[b]); });
    return axes;
}

// Whether every stride of array k, from `first_axis` outwards, is a whole number of packs.
template <int N>
bool steps_by_packs(const Walk<N>& walk, int k, int first_axis, int width) {
    return std::all_of(walk.strides + first_axis, walk.strides + std::max(walk.rank, first_axis),
                       [&](const auto& strides) { return strides[k] % width == 0; });
}
