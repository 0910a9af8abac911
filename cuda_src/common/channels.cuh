// Arrays of shape (N, C, S), read V neighbours at a time without a branch, so that loads overlap.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "common/packs.cuh"

namespace channels {

// target = values + beta * target
template <typename T, int V>
__device__ void blend(Pack<T, V>& target, Pack<T, V> values, T beta) {
    if (beta != 0) {
        Pack<T, V> old = target;
        for (int i = 0; i < V; ++i) values.at[i] += beta * old.at[i];
    }
    target = values;
}

struct Channels {
    void* data;
    int64_t strides[3];

    Channels(const View& view) : data(view.data), strides{view.strides[0], view.strides[1], view.strides[2]} {}

    template <typename T, int V>
    __device__ Pack<T, V>& pack(int64_t n, int64_t c, int64_t s) const {
        return *reinterpret_cast<Pack<T, V>*>(static_cast<T*>(data) + n * strides[0] + c * strides[1] + s * strides[2]);
    }
};

// Whether those of the views that are present are aligned packs of V 32-bit numbers along `axis`.
template <int V>
bool has_packs(std::initializer_list<const View*> views, int axis) {
    for (const View* view : views) {
        if (!view->data) continue;
        if (view->dtype != FLOAT32 && view->dtype != INT32) return false;
        if (uintptr_t(view->data) % (4 * V) || view->shape[axis] % V) return false;
        for (int k = 0; k < view->rank; ++k) {
            if (k == axis ? view->strides[k] != 1 : view->shape[k] > 1 && view->strides[k] % V) return false;
        }
    }
    return true;
}

// Calls body(zero, V).
template <typename Body>
int with_pack(int dtype, bool quads, Body body) {
    if (quads && dtype == FLOAT32) return body(float(), std::integral_constant<int, 4>());
    return with_real_type(dtype, [&](auto zero) { return body(zero, std::integral_constant<int, 1>()); });
}

}  // namespace channels
