// The recurrent cells, for one hidden unit of one row at one step.
//
// forward:   `gates` comes in as x @ W + b and leaves as the activations. `product` is h_prev @ R, with any
//            recurrent bias. h and c come in as the previous states and leave as the new ones.
// backward:  `c` is the previous cell state of an LSTM, or what a GRU's forward pass left in c. dh and dc
//            leave as the previous states' gradients, less what flows through h_prev @ R.
#pragma once

#include "common.cuh"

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
    static constexpr int GATES = 4;
    static constexpr bool C_IS_STATE = true, KEEPS_C = true, USES_PREVIOUS_H = false, SPLITS_GRADIENT = false;

    template <typename Math, typename T>
    static __device__ void forward(T (&gates)[4], const T (&product)[4], T& h, T& c) {
        gates[0] = Math::tanh(gates[0] + product[0]);
        for (int k = 1; k < 4; ++k) gates[k] = Math::sigmoid(gates[k] + product[k]);
        auto [z, i, f, o] = gates;
        c = i * z + f * c;
        h = o * Math::tanh(c);
    }

    template <typename Math, typename T>
    static __device__ void backward(const T (&gates)[4], T, T c, T clip, T& dh, T& dc, T (&d_gates)[4], T (&d_product)[4]) {
        auto [z, i, f, o] = gates;
        T tanh_c = Math::tanh(i * z + f * c);  // Under a mask, the stored c is a blend and not this one.
        dc += dh * o * (1 - tanh_c * tanh_c);
        T raw[4] = {dc * i * (1 - z * z), dc * z * i * (1 - i), dc * c * f * (1 - f), dh * tanh_c * o * (1 - o)};
        for (int k = 0; k < 4; ++k) d_product[k] = d_gates[k] = clamp(raw[k], -clip, clip);
        dc *= f;
        dh = 0;
    }
};

struct Gru {
    static constexpr int GATES = 3;
    static constexpr bool C_IS_STATE = false, KEEPS_C = true, USES_PREVIOUS_H = true, SPLITS_GRADIENT = true;

    template <typename Math, typename T>
    static __device__ void forward(T (&gates)[3], const T (&product)[3], T& h, T& c) {
        for (int k = 0; k < 2; ++k) gates[k] = Math::sigmoid(gates[k] + product[k]);
        c = product[2];
        gates[2] = Math::tanh(gates[2] + gates[0] * c);
        h = gates[2] + gates[1] * (h - gates[2]);
    }

    template <typename Math, typename T>
    static __device__ void backward(const T (&gates)[3], T h, T c, T clip, T& dh, T&, T (&d_gates)[3], T (&d_product)[3]) {
        auto [r, z, n] = gates;
        d_gates[2] = clamp(dh * (1 - z) * (1 - n * n), -clip, clip);
        d_product[2] = d_gates[2] * r;
        d_product[1] = d_gates[1] = clamp(dh * (h - n) * z * (1 - z), -clip, clip);
        d_product[0] = d_gates[0] = clamp(d_gates[2] * c * r * (1 - r), -clip, clip);
        dh *= z;
    }
};

struct Rnn {
    static constexpr int GATES = 1;
    static constexpr bool C_IS_STATE = false, KEEPS_C = false, USES_PREVIOUS_H = false, SPLITS_GRADIENT = false;

    template <typename Math, typename T>
    static __device__ void forward(T (&gates)[1], const T (&product)[1], T& h, T&) {
        h = gates[0] = Math::tanh(gates[0] + product[0]);
    }

    template <typename Math, typename T>
    static __device__ void backward(const T (&gates)[1], T, T, T clip, T& dh, T&, T (&d_gates)[1], T (&d_product)[1]) {
        d_product[0] = d_gates[0] = clamp(dh * (1 - gates[0] * gates[0]), -clip, clip);
        dh = 0;
    }
};

// Masks: each state is mask * new + (1 - mask) * previous. At 0 and 1 it is selected, not multiplied,
// since what is left out may be NaN.

template <typename T>
__device__ T mix(T mask, T taken, T passed) {
    return mask == 1 ? taken : mask == 0 ? passed : mask * taken + (1 - mask) * passed;
}

template <typename Cell, typename Math, typename T>
__device__ void masked_forward(T mask, T (&gates)[Cell::GATES], const T (&product)[Cell::GATES], T& h, T& c) {
    T previous_h = h, previous_c = c;
    Cell::template forward<Math>(gates, product, h, c);
    h = mix(mask, h, previous_h);
    if (Cell::C_IS_STATE) c = mix(mask, c, previous_c);
}

template <typename Cell, typename Math, typename T>
__device__ void masked_backward(T mask, const T (&gates)[Cell::GATES], T h, T c, T clip, T& dh, T& dc,
                                T (&d_gates)[Cell::GATES], T (&d_product)[Cell::GATES]) {
    T cell_dh = mask * dh, cell_dc = mask * dc;
    Cell::template backward<Math>(gates, h, c, clip, cell_dh, cell_dc, d_gates, d_product);
    if (mask == 0) {
        for (int k = 0; k < Cell::GATES; ++k) d_gates[k] = d_product[k] = 0;
    } else {
        dh = mask == 1 ? cell_dh : cell_dh + (1 - mask) * dh;
        dc = mask == 1 ? cell_dc : cell_dc + (1 - mask) * dc;
    }
}

template <typename Body>
int with_cell(int kind, Body body) {
    return kind == LSTM ? body(Lstm()) : kind == GRU ? body(Gru()) : body(Rnn());
}
