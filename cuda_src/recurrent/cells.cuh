// The recurrent cells, for one hidden unit of one row at one step.
//
// forward:   `input` is x @ W + b, and `product` is h_prev @ R with any recurrent bias. h and c come in as the
//            previous states and leave as the new ones. `kept` is what the backward pass needs.
// backward:  h and c are the previous states. dh and dc leave as their gradients, less what flows through
//            h_prev @ R.
#pragma once

#include "common/device.cuh"

struct ExactMath {
    template <typename T>
    static __device__ T tanh(T x) {
        return ::tanh(x);
    }
    template <typename T>
    static __device__ T sigmoid(T x) {
        return ::sigmoid(x);
    }
};

struct Lstm {
    static constexpr int GATES = 4, KEPT = 4;
    static constexpr bool HAS_C = true, USES_PREVIOUS_H = false, HAS_RECURRENT_BIAS = false;

    template <typename Math, typename T>
    static __device__ void forward(const T* input, const T* product, T& h, T& c, T (&kept)[4]) {
        kept[0] = Math::tanh(input[0] + product[0]);
        for (int k = 1; k < 4; ++k) kept[k] = Math::sigmoid(input[k] + product[k]);
        auto [z, i, f, o] = kept;
        c = i * z + f * c;
        h = o * Math::tanh(c);
    }

    template <typename Math, typename T>
    static __device__ void backward(const T (&kept)[4], T, T c, T clip, T& dh, T& dc, T* d_input, T* d_product) {
        auto [z, i, f, o] = kept;
        T tanh_c = Math::tanh(i * z + f * c);  // Under a mask, the stored c is a blend and not this one.
        dc += dh * (o * (1 - tanh_c * tanh_c));
        T slopes[4] = {i * (1 - z * z), z * i * (1 - i), c * f * (1 - f), tanh_c * o * (1 - o)};
        for (int k = 0; k < 4; ++k) d_product[k] = d_input[k] = clamp((k < 3 ? dc : dh) * slopes[k], -clip, clip);
        dc *= f;
        dh = 0;
    }
};

struct Gru {
    static constexpr int GATES = 3, KEPT = 4;
    static constexpr bool HAS_C = false, USES_PREVIOUS_H = true, HAS_RECURRENT_BIAS = true;

    template <typename Math, typename T>
    static __device__ void forward(const T* input, const T* product, T& h, T&, T (&kept)[4]) {
        auto& [r, z, n, u] = kept;
        r = Math::sigmoid(input[0] + product[0]);
        z = Math::sigmoid(input[1] + product[1]);
        u = product[2];
        n = Math::tanh(input[2] + r * u);
        h = n + z * (h - n);
    }

    template <typename Math, typename T>
    static __device__ void backward(const T (&kept)[4], T h, T, T clip, T& dh, T&, T* d_input, T* d_product) {
        auto [r, z, n, u] = kept;
        d_input[2] = clamp(dh * ((1 - z) * (1 - n * n)), -clip, clip);
        d_product[2] = d_input[2] * r;
        d_product[1] = d_input[1] = clamp(dh * ((h - n) * z * (1 - z)), -clip, clip);
        d_product[0] = d_input[0] = clamp(d_input[2] * (u * r * (1 - r)), -clip, clip);
        dh *= z;
    }
};

struct Rnn {
    static constexpr int GATES = 1, KEPT = 1;
    static constexpr bool HAS_C = false, USES_PREVIOUS_H = false, HAS_RECURRENT_BIAS = false;

    template <typename Math, typename T>
    static __device__ void forward(const T* input, const T* product, T& h, T&, T (&kept)[1]) {
        h = kept[0] = Math::tanh(input[0] + product[0]);
    }

    template <typename Math, typename T>
    static __device__ void backward(const T (&kept)[1], T, T, T clip, T& dh, T&, T* d_input, T* d_product) {
        d_product[0] = d_input[0] = clamp(dh * (1 - kept[0] * kept[0]), -clip, clip);
        dh = 0;
    }
};

template <typename Body>
int with_cell(int kind, Body body) {
    return kind == LSTM ? body(Lstm()) : kind == GRU ? body(Gru()) : body(Rnn());
}
